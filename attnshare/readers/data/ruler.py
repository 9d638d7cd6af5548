"""Read RULER's rows. They mark no needle, so the needle is every sentence of the haystack that holds an output."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from attnshare.errors import AttnshareError
from attnshare.question import RULER_REPLY_TOKENS, Question, RulerTask, WholePrompt
from attnshare.readers.cells import cell_text
from attnshare.readers.data.rows import Row
from attnshare.sentences import sentences

# Where a file is not in a folder named for its task, these words of the task's instruction tell which it is.
INSTRUCTIONS = {
    "niah": "special magic",
    "vt": "variable assignment",
    "cwe": "most common words",
    "fwe": "coded text",
    "qa": "",
}
WITHOUT_NEEDLE = ("cwe", "fwe")  # these count words


def ruler_files(folder: Path) -> list[Path]:
    """List the data files under a folder. RULER's own scripts save a model's predictions beside them, in `pred`."""
    files = [path for path in sorted(folder.glob("**/*.jsonl")) if "pred" not in path.relative_to(folder).parts[:-1]]
    if not files:
        raise AttnshareError(f"{folder} is a folder without RULER's files, LENGTH/TASK/validation.jsonl. Name a file.")
    return files


def ruler_question(row: Row, path: Path | None) -> Question:
    is_in_parts = bool(row.present(("context",)))  # kvpress stores the haystack and the question apart
    text = cell_text(row.raw("context")) + row.question() if is_in_parts else row.question()
    outputs = tuple(map(cell_text, _listed(row.value(row.layout.answer, is_list=True))))
    if not text.strip() or not outputs:
        raise ValueError("it has RULER's columns, but its input or its outputs are empty")
    task = RulerTask(cell_text(row.raw("task")) if is_in_parts else _task_name(text, path), _stated_length(row, path))
    if task.kind not in RULER_REPLY_TOKENS:
        raise ValueError(f"it has RULER's columns, and {task.name!r} is none of RULER's tasks")
    start, stop = _haystack(text)
    needles = [] if task.kind in WITHOUT_NEEDLE else _needles(text, start, stop, outputs, task)

    short, short_needles = text[:start], []
    for first, last in needles:
        short_needles.append([len(short) + 1, len(short) + 1 + last - first])
        short += "\n" + text[first:last]
    short += text[stop:]

    lead_in = cell_text(row.raw("answer_prefix") or row.raw("gen_prefix"))
    if lead_in[:1].strip() and not text[-1].isspace():
        lead_in = f" {lead_in}"
    whole = WholePrompt(text, short if needles else None, needles, short_needles, lead_in)
    question = text[text.rstrip().rfind("\n") :].strip()
    labels = {} if task.length or not row.column(("length",)) else {"length": int(float(row.raw("length")))}
    return replace(row.as_question(outputs), text=question, whole=whole, ruler=task, labels=labels)


def _listed(outputs: object) -> list[object]:
    return outputs if isinstance(outputs, list) else [outputs] if outputs else []


def with_one_length(questions: Sequence[Question]) -> list[Question]:
    """Give the RULER rows of a file the length that it was made for, where neither they nor its folder state it.

    Each row's own `length` falls a little short of that, so the longest is rounded up.
    """
    own_lengths = [
        question.labels["length"] for question in questions if question.ruler and "length" in question.labels
    ]
    if not own_lengths:
        return list(questions)
    longest = max(own_lengths)
    length = 1 << (longest - 1).bit_length()
    if 1000 < longest < 0.9 * length:
        length = -(-longest // 1000) * 1000
    return [
        replace(question, ruler=replace(question.ruler, length=length), labels={})
        if question.ruler and not question.ruler.length
        else question
        for question in questions
    ]


def _task_name(text: str, path: Path | None) -> str:
    if path and path.resolve().parent.name.split("_")[0] in RULER_REPLY_TOKENS:
        return path.resolve().parent.name
    return next(kind for kind, words in INSTRUCTIONS.items() if words in text[:300] or words in text[-300:])


def _stated_length(row: Row, path: Path | None) -> int:
    """Take the length from a path such as LENGTH/TASK/ or LENGTH/data/TASK/, or from the row. 0 means unknown."""
    folders = [folder.name for folder in path.resolve().parents][1:3] if path else []
    if folders[:1] == ["data"]:
        folders = folders[1:]
    if folders and folders[0].isdecimal():
        return int(folders[0])
    return int(float(row.raw("max_length") or 0))


def _haystack(text: str) -> tuple[int, int]:
    """Find the text between the instruction on the first line and the question on the last.

    A worked example repeats the instruction before the haystack, and the `qa` tasks repeat it after the haystack.
    """
    instruction = text.partition("\n")[0]
    stop = text.rstrip().rfind("\n")
    before_question = text[: max(stop, 0)].rstrip()
    if before_question.endswith(f"\n{instruction}"):
        stop = len(before_question.removesuffix(instruction).rstrip())
    return text.rfind(instruction, 0, stop) + len(instruction), stop


def _needles(text: str, start: int, stop: int, outputs: Sequence[str], task: RulerTask) -> list[list[int]]:
    patterns = [rf"(?<!\w){re.escape(output)}(?!\w)" for output in outputs if output not in ("yes", "no")]
    if not patterns or not 0 <= start < stop:
        return []
    wanted = re.compile("|".join(patterns), re.IGNORECASE if task.kind == "qa" else 0)
    places = ([start + first, start + last] for first, last in sentences(text[start:stop]))
    return [place for place in places if wanted.search(text[place[0] : place[1]])]
