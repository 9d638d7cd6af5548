"""A user's rows, in the two shapes that tasks take: a question with documents, or a whole prompt with its short one."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from attnshare.errors import AttnshareError
from attnshare.questions.wording import Passage
from attnshare.readers import layouts as benchmarks
from attnshare.readers.files import Record, cell_text, column_name, listed, numbered, records
from attnshare.tasks.task import haystack_number

FIELDS = ("question", "answer", "answers", "documents", "context", "prompt", "short", "needle", "ctxs")
DOCUMENTS_ROW = '{"question": "Who built it?", "answer": "Ada", "documents": ["Ada built it.", "It is red."]}'
PROMPT_ROW = '{"prompt": "x=7; y=2; x=", "short": "x=7; x=", "answer": "7", "needle": "x=7"}'
LONGEST_LABEL = 300  # characters
TRUE, FALSE = ("true", "yes", "1", "1.0"), ("false", "no", "0", "0.0", "")


@dataclass(frozen=True, slots=True)
class WholePrompt:
    prompt: Any  # text, or chat messages
    short: Any
    needle: list[Any]
    lead_in: str = ""  # opens the model's own turn


@dataclass(frozen=True, slots=True)
class Example:
    where: str
    question: str
    answers: tuple[str, ...]
    documents: tuple[Passage, ...] = ()
    marks: tuple[bool | None, ...] = ()  # whether each is gold, if the row says
    bearing: tuple[bool | None, ...] = ()  # whether each holds an answer, if the row says
    hops: tuple[int, ...] = ()  # the gold documents in the order of reasoning, if the row says
    one_context: bool = False
    whole: WholePrompt | None = None
    labels: Mapping[str, Any] = field(default_factory=dict)
    ruler: benchmarks.Ruler | None = None
    shuffle: bool = False


@dataclass(frozen=True, eq=False)
class Data:
    """A file, a folder of RULER's files, or rows in memory."""

    source: Path | list[Any]

    @classmethod
    def of(cls, value: Any, folder: Path | None) -> "Data":
        if isinstance(value, Data):
            return value
        if isinstance(value, str | Path):
            if not (path := (folder or Path()) / Path(value).expanduser()).exists():
                raise ValueError(f"there is no file {path}")
            return cls(path)
        if hasattr(value, "columns") and hasattr(value, "to_dict"):
            return cls(value.to_dict("records"))
        if isinstance(value, Iterable) and not isinstance(value, Mapping):
            return cls(list(value))
        raise ValueError("expected a file, a DataFrame or a list of dicts")

    def __str__(self) -> str:
        return str(self.source) if isinstance(self.source, Path) else "the data"

    def files(self) -> list[Path]:
        if not isinstance(self.source, Path) or not self.source.is_dir():
            return [self.source] if isinstance(self.source, Path) else []
        if not (found := sorted(self.source.glob("**/*.jsonl"))):
            raise AttnshareError(
                f"{self} is a folder without RULER's files, LENGTH/TASK/validation.jsonl. Name a file."
            )
        return found

    def digest(self) -> str:
        if isinstance(self.source, list):
            return f"sha256:{hashlib.sha256(json.dumps(_plain(self.source), default=str).encode()).hexdigest()}"
        digests = []
        for path in self.files():
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        if self.source.is_dir():
            named = [(path.parts[-3:-1], digest) for path, digest in zip(self.files(), digests, strict=True)]
            return f"sha256:{hashlib.sha256(repr(named).encode()).hexdigest()}"
        return f"sha256:{digests[0]}"

    def examples(self) -> list[list[Example]]:
        """One list a file."""
        passages: dict[Passage, Passage] = {}  # benchmarks repeat their passages, and each is kept once

        def read(rows: Iterable[tuple[str, Record]], path: Path | None) -> Iterator[Example]:
            for place, row in rows:
                where = f"{path or 'The data'}, {place}"
                try:
                    yield _example(where, benchmarks.in_our_shape(row, path), lambda p: passages.setdefault(p, p))
                except ValueError as error:
                    good = PROMPT_ROW if "prompt" in row and "question" not in row else DOCUMENTS_ROW
                    raise AttnshareError(f"{where}: {error}. A good row is {good}") from None

        if isinstance(self.source, list):
            return [list(read(numbered(map(_plain, self.source), column_name, "The data"), None))]
        return [list(read(records(path, (*FIELDS, "input")), path)) for path in self.files()]


# A run's record holds the data by digest, so moving a file changes nothing and editing it does.
InputData = Annotated[
    Data, PlainValidator(lambda value, info: Data.of(value, info.context)), PlainSerializer(Data.digest)
]


def haystacks(examples: Iterable[Example]) -> Iterator[int]:
    """One for each question. A question that is asked again, of other documents, is another."""
    first: dict[str, Example] = {}
    for own in examples:
        if own.whole:
            yield haystack_number(own.whole.prompt)
        elif first.setdefault(own.question, own).documents == own.documents:
            yield haystack_number(own.question)
        else:
            yield haystack_number(own.question, [(passage.title, passage.text) for passage in own.documents])


def _plain(value: Any) -> Any:
    """A DataFrame holds arrays for lists, and NaN for nothing."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    missing = (isinstance(value, float) and math.isnan(value)) or type(value).__name__ in ("NAType", "NaTType")
    return None if missing else value


def _flag(value: object) -> bool | None:
    if value is None or isinstance(value, bool):
        return value
    if str(value).strip().lower() not in TRUE + FALSE:
        raise ValueError(f"a document's mark is {value!r}; expected true or false")
    return str(value).strip().lower() in TRUE


def _several(value: Any) -> list[Any]:
    return own if isinstance(own := listed(value), list) else [] if own in (None, "") else [own]


def _example(where: str, row: Record, kept: Callable[[Passage], Passage]) -> Example:
    given = row.get("answers") if row.get("answers") not in (None, "", []) else row.get("answer")
    given = given.get("text") if isinstance(given, dict) else given  # as SQuAD has them
    several = given is not row.get("answer") or isinstance(given, list)
    answers = tuple(text for text in map(cell_text, _several(given) if several else [given]) if text.strip())
    is_prompt = row.get("prompt") not in (None, "") and not (row.get("documents") or row.get("context"))
    present: dict[str, Any] = {"answer": answers}
    if is_prompt:
        present |= {} if "_ruler" in row else {name: row.get(name) for name in ("short", "needle")}
    else:
        present |= {
            "question": cell_text(row.get("question")).strip(),
            "documents (or context)": _several(row.get("documents")) or row.get("context"),
        }
    if missing := [name for name, value in present.items() if not value]:
        has = ", ".join(name for name, value in row.items() if value not in (None, "", []) and name[:1] != "_")
        raise ValueError(f"it lacks {' and '.join(missing)} (it has {has or 'nothing'})")
    labels = {
        name: value.strip() if isinstance(value, str) else value
        for name, value in row.items()
        if name[:1] not in ("", "_") and name not in FIELDS and isinstance(value, str | int | float)
        if 0 < len(cell_text(_plain(value)).strip()) <= LONGEST_LABEL
    }
    if is_prompt:
        needle = _several(row.get("needle"))
        needle = [needle] if needle and all(isinstance(own, int) for own in needle) and len(needle) > 1 else needle
        needle = [own if isinstance(own, list) else cell_text(own) for own in needle]
        prompt, short = (_content(row.get(name)) for name in ("prompt", "short"))
        whole = WholePrompt(prompt, short, needle, row.get("_lead_in", ""))
        return Example(
            where, cell_text(row.get("question")), answers, whole=whole, labels=labels, ruler=row.get("_ruler")
        )

    answers = tuple(answer.strip() for answer in answers)  # only after a whole prompt does a leading space count
    listing = _several(row.get("documents")) or _several(
        row["context"] if isinstance(row["context"], list) else [row["context"]]
    )
    one_context = not _several(row.get("documents")) and not isinstance(row["context"], list)
    documents, marks, bearing = [], [], []
    for number, own in enumerate(listing, 1):
        own = {column_name(k).replace("_", ""): v for k, v in own.items()} if isinstance(own, dict) else {"text": own}
        if not (text := cell_text(own.get("text", own.get("pagecontent")))).strip():
            raise ValueError(f"document {number} has no text")
        documents.append(kept(Passage(cell_text(own.get("title")), text)))
        marks.append(_flag(own.get("gold", own.get("isgold"))))
        bearing.append(_flag(own.get("hasanswer")))
    flags = [tuple(own) if any(flag is not None for flag in own) else () for own in (marks, bearing)]
    more = {"hops": tuple(row.get("_hops", ())), "shuffle": row.get("_shuffle", False), "labels": labels}
    return Example(
        where,
        cell_text(row["question"]),
        answers,
        tuple(documents),
        flags[0],
        flags[1],
        one_context=one_context,
        **more,
    )


def _content(value: Any) -> Any:
    messages = listed(value)
    return messages if isinstance(messages, list) and messages and isinstance(messages[0], dict) else cell_text(value)
