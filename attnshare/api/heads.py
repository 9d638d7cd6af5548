"""The public function that finds which heads must keep their cache, and writes them for other people's tools."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from attnshare import defaults
from attnshare.cache_policy import FIRST_TOKENS, HEADS, LAST_TOKENS, CachePolicy
from attnshare.errors import AttnshareError
from attnshare.options import LoadOptions, as_recorded
from attnshare.output import write_file, writing

FILES = ("heads.json", "full_attention_heads.tsv", "config.json")


def heads(
    model: Any = defaults.MODEL,
    *,
    out: str | Path | None = None,
    config: Mapping[str, Any] | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> pd.DataFrame:
    """Score how much each head needs its cache, and return layer, head, kv_head and score, the best first.

    `out` is a folder. It gets heads.json in Retrieval_Head's form, full_attention_heads.tsv and config.json in
    DuoAttention's, and a map.
    """
    options = LoadOptions(device, dtype, device_map, trust_remote_code, revision, tokenizer, as_recorded(config))
    if out is not None:
        _require_own_folder(Path(out))
    from attnshare.engine.eviction import by_kv_head, require_compressible
    from attnshare.engine.traits import kv_heads
    from attnshare.model.model import open_model

    opened = open_model(model, options)
    require_compressible(opened.name, opened.checkpoint.config, CachePolicy(HEADS, HEADS, 1))
    scores, n_kv_heads = np.array(opened.head_scores), kv_heads(opened.checkpoint.config)
    layers = sorted({layer for layer, _ in opened.checkpoint.attention_heads()})
    index, head = np.indices(scores.shape).reshape(2, -1)
    columns = {"layer": np.array(layers)[index], "head": head, "kv_head": head * n_kv_heads // scores.shape[1]}
    table = pd.DataFrame(columns | {"score": scores.ravel()})
    if out is not None:
        _write_files(table, by_kv_head(scores, n_kv_heads), opened.name, Path(out))
        _write_map(scores, layers, opened.name, Path(out))
    return table.sort_values("score", ascending=False, kind="stable", ignore_index=True)


def _require_own_folder(out: Path) -> None:
    """A model's own config.json must never be overwritten."""
    if (out / "config.json").exists() and not all((out / name).exists() for name in FILES):
        raise AttnshareError(f"{out} has a config.json already, which would be overwritten. Choose another --out.")
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)


def _write_files(table: pd.DataFrame, of_kv_heads: np.ndarray, model: str, out: Path) -> None:
    # HeadKV goes by the order of the keys, so they stand layer by layer.
    write_file(
        out / FILES[0], json.dumps({f"{row.layer}-{row.head}": [row.score] for row in table.itertuples()}) + "\n"
    )
    write_file(out / FILES[1], "".join("\t".join(f"{score:.6e}" for score in row) + "\n" for row in of_kv_heads))
    settings = {"model_name": model, "sink_size": FIRST_TOKENS, "recent_size": LAST_TOKENS}
    write_file(out / FILES[2], json.dumps(settings, indent=2) + "\n")


def _write_map(scores: np.ndarray, layers: Sequence[int], model: str, out: Path) -> None:
    from attnshare.analysis.plots import maps
    from attnshare.analysis.plots.layout import canvas, finished, save_figures
    from attnshare.analysis.plots.style import paper_style

    with paper_style():
        figure, (ax,) = canvas(1, 2.2)
        maps.heads(scores, layers, "Need of the cache", ax)
        save_figures({"heads": finished(figure, Path(model).name)}, out)
