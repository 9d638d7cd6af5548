"""Read a fixed list of heads, best first: from our own table, or from Retrieval_Head's or QRHead's files."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from attnshare.errors import AttnshareError
from attnshare.readers.files import column_name, read_text, suffix_of
from attnshare.readers.tables import TABLES, records
from attnshare.share import Head, parse_heads

FORMS = (
    'a table with layer and head, as `fit --table heads` prints; {"8-21": [scores], ...}; [["8-21", score], ...]; '
    "or YAML with attn_head_set"
)
SCORE_COLUMNS = ("chosen", "chosen,_%", "score", "mean_score", "retrieval_score", "mass")  # the highest is the best


@dataclass(frozen=True)
class HeadList:
    name: str
    by_model: Mapping[str | None, tuple[Head, ...]]  # the key is None where the list names no model

    @property
    def shortest(self) -> int:
        """The number of heads that the list has for every one of its models."""
        return min(map(len, self.by_model.values()))

    def of_model(self, model: str, available: Sequence[Head]) -> tuple[Head, ...]:
        """Return the heads that are listed for a model, after checking that it has them all."""
        if len(self.by_model) > 1 and model not in self.by_model:
            raise AttnshareError(f"{self.name} lists heads for several models, and none for {model}.")
        listed = self.by_model.get(model) or next(iter(self.by_model.values()))
        if absent := sorted(set(listed) - set(available), key=listed.index):
            (layer, head), (last_layer, last_head) = absent[0], available[-1]
            raise AttnshareError(
                f"{self.name} lists the head {layer}.{head}, and the last of {model} is {last_layer}.{last_head}. "
                "Is it a list for another model?"
            )
        return listed


def read_head_list(source: Any) -> HeadList:
    """Read heads from a file, a DataFrame, or a list of pairs or names."""
    is_file = isinstance(source, str | PathLike)
    name = Path(source).name if is_file else "the list"
    try:
        content = _content(Path(source)) if is_file else source
        by_model = _ranked(content.to_dict("records") if hasattr(content, "columns") else content)
    except AttnshareError as error:
        raise AttnshareError(str(error) if name in str(error) else f"{name}: {error}") from None
    except (ValueError, TypeError, KeyError, IndexError, yaml.YAMLError):
        by_model = {}
    if not by_model or not all(by_model.values()):
        raise AttnshareError(f"{name} is not a list of heads. Give {FORMS}.")
    return HeadList(name, by_model)


def _content(path: Path) -> Any:
    if suffix_of(path) in TABLES and suffix_of(path) != ".json":
        return [row for _, row in records(path, ("layer", "head"))]
    text = read_text(path).strip()
    if text[:1] in "[{" and suffix_of(path) not in (".yaml", ".yml"):
        return json.JSONDecoder().raw_decode(text)[0]  # Retrieval_Head's files have a line for each of its runs
    content = yaml.load(text, yaml.BaseLoader)  # this loader makes only strings, so 3.10 stays apart from 3.1
    content = _member(content, "attn_head_set") or content
    return content.replace(",", " ").split() if isinstance(content, str) else content


def _member(content: Any, key: str) -> Any:
    """Find the value of a key at any depth of nested mappings."""
    if not isinstance(content, Mapping):
        return None
    return content.get(key) or next(filter(None, (_member(value, key) for value in content.values())), None)


def _ranked(content: Any) -> dict[str | None, tuple[Head, ...]]:
    if isinstance(content, Mapping):  # Retrieval_Head ranks a head by the mean of its scores
        means = {head: np.mean(np.array(scores or [0], dtype=float)) for head, scores in content.items()}
        return {None: parse_heads(sorted(means, key=lambda head: -means[head]))}
    entries = list(content)
    if isinstance(entries[0], Mapping):
        return _ranked_rows([{column_name(key): value for key, value in row.items()} for row in entries])
    if isinstance(entries[0], list | tuple) and "-" in str(entries[0][0]):  # QRHead's pairs of a name and a score
        entries = [name for name, _ in sorted(entries, key=lambda pair: -float(pair[1]))]
    return {None: parse_heads(entries)}


def _ranked_rows(rows: list[dict[str, Any]]) -> dict[str | None, tuple[Head, ...]]:
    if column := next((column for column in SCORE_COLUMNS if column in rows[0]), None):
        rows.sort(key=lambda row: -_score(row[column], column))
    elif "rank" in rows[0]:
        rows.sort(key=lambda row: _score(row["rank"], "rank"))
    pairs: dict[str | None, list[list[str]]] = {}
    for row in rows:
        pair = [str(row[key]).strip().removesuffix(".0") for key in ("layer", "head")]
        pairs.setdefault(row.get("model"), []).append(pair)
    return {model: parse_heads(heads) for model, heads in pairs.items()}


def _score(value: object, column: str) -> float:
    text = str(value).strip()
    if not re.fullmatch(r"-?\d*[.,]?\d+(e[-+]?\d+)? ?%?", text, re.IGNORECASE):
        raise AttnshareError(f"{column} is {text[:40]!r}; expected a number.")
    return float(text.replace(",", ".").rstrip("%"))
