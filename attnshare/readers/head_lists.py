"""A fixed list of heads, best first: from our own table, or from Retrieval_Head's or QRHead's files."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from attnshare.errors import AttnshareError
from attnshare.readers.files import TABLES, column_name, kind, read_text, records
from attnshare.share import Head, parse_heads

FORMS = (
    'a table with layer and head, as `fit --table heads` prints; {"8-21": [scores], ...}; [["8-21", score], ...]; '
    "or YAML with attn_head_set"
)


@dataclass(frozen=True)
class HeadList:
    name: str
    by_model: Mapping[str | None, tuple[Head, ...]]

    @property
    def most(self) -> int:
        return min(map(len, self.by_model.values()))

    def indices(self, model: str, heads: np.ndarray) -> np.ndarray:
        """Where the listed heads are among a model's."""
        if len(self.by_model) > 1 and model not in self.by_model:
            raise AttnshareError(f"{self.name} lists heads for several models, and none for {model}.")
        listed = self.by_model.get(model) or next(iter(self.by_model.values()))
        places = {(layer, head): i for i, (layer, head) in enumerate(heads.tolist())}
        if absent := [head for head in listed if head not in places]:
            raise AttnshareError(
                "{} lists the head {}.{}, and the last of {} is {}.{}. Is it a list for another model?".format(
                    self.name, *absent[0], model, *heads[-1]
                )
            )
        return np.array([places[head] for head in listed])


def read_head_list(source: Any) -> HeadList:
    name = Path(source).name if isinstance(source, str | PathLike) else "the list"
    try:
        content = _content(Path(source)) if isinstance(source, str | PathLike) else source
        by_model = _ranked(content.to_dict("records") if isinstance(content, pd.DataFrame) else content)
    except AttnshareError as error:
        raise AttnshareError(f"{name}: {error}" if name not in str(error) else str(error)) from None
    except (ValueError, TypeError, KeyError, IndexError):
        by_model = {}
    if not by_model or not all(by_model.values()):
        raise AttnshareError(f"{name} is not a list of heads. Give {FORMS}.")
    return HeadList(name, by_model)


def _content(path: Path) -> Any:
    if kind(path) in TABLES and kind(path) != ".json":
        return [row for _, row in records(path, ("layer", "head"))]
    text = read_text(path).strip()
    if found := re.search(r"^\s*attn_head_set\s*:\s*[\"'\[]?([\d\s,\"'-]*)", text, re.MULTILINE):
        return re.findall(r"\d+-\d+", found[1])
    return json.JSONDecoder().raw_decode(text)[0] if text[:1] in "[{" else text.replace(",", " ").split()


def _ranked(content: Any) -> dict[str | None, tuple[Head, ...]]:
    if isinstance(content, Mapping):  # Retrieval_Head ranks by the mean of a head's scores
        return {None: parse_heads(sorted(content, key=lambda head: -np.mean(content[head] or [0])))}
    if not isinstance((content := list(content))[0], Mapping):
        return {
            None: parse_heads(
                [own[0] if isinstance(own, list | tuple) and "-" in str(own[0]) else own for own in content]
            )
        }
    rows = [{column_name(key): value for key, value in row.items()} for row in content]
    rows.sort(key=lambda row: -_chosen(row.get("chosen", 0)))
    models = dict.fromkeys(row.get("model") for row in rows)
    pairs = [
        (row.get("model"), [str(row[key]).strip().removesuffix(".0") for key in ("layer", "head")]) for row in rows
    ]
    return {model: parse_heads([pair for own, pair in pairs if own == model]) for model in models}


def _chosen(value: object) -> float:
    if not re.fullmatch(r"\d*[.,]?\d+(e-\d+)? ?%?", text := str(value).strip()):
        raise AttnshareError(f"chosen is {text[:40]!r}; expected a number.")
    return float(text.replace(",", ".").rstrip("%"))
