"""Benchmarks' own rows, recognised by their fields and given ours. Fields that begin with _ say how to run the row."""

import re
from dataclasses import dataclass
from pathlib import Path

from attnshare.readers.files import Record, listed
from attnshare.writing_systems import sentences

RULER_TOKENS = {"niah": 128, "vt": 30, "cwe": 120, "fwe": 50, "qa": 32}  # that a reply may have
# Where a file is not in a folder named for its task, the task's own instruction tells.
RULER_WORDS = {
    "niah": "special magic",
    "vt": "variable assignment",
    "cwe": "most common words",
    "fwe": "coded text",
    "qa": "",
}


@dataclass(frozen=True, slots=True)
class Ruler:
    task: str
    length: int

    @property
    def kind(self) -> str:
        return self.task.split("_")[0]

    def score(self, outputs: tuple[str, ...], reply: str) -> float:
        found = [output.lower() in reply.lower() for output in outputs]
        return float(any(found)) if self.kind == "qa" else sum(found) / len(found)


def in_our_shape(row: Record, path: Path | None) -> Record:
    row = {"id" if name == "_id" else name: value for name, value in row.items() if name == "_id" or name[:1] != "_"}
    try:
        if "supporting_facts" in row and "context" in row:
            return _hotpot(row)
        if "paragraphs" in row:
            return _musique(row)
        if "gold_answers" in row and "documents" in row:
            return _ramdocs(row)
        if "outputs" in row and "input" in row:
            return _ruler(row, path)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else "a field has another shape"
        raise ValueError(f"it has a benchmark's fields, but {cause}") from None
    if "ctxs" in row:  # Lost in the Middle, and HELMET
        return row | {"documents": row["ctxs"]}
    if "input" in row and "question" not in row:  # LongBench
        return row | {"question": row["input"], "input": None}
    return row


def _hotpot(row: Record) -> Record:
    """And 2Wiki. The Hub's layout has a list a field, where the authors' has a pair a passage."""
    context, facts = (listed(row[name]) for name in ("context", "supporting_facts"))
    pairs = list(zip(context["title"], context["sentences"], strict=True)) if isinstance(context, dict) else context
    supporting = list(dict.fromkeys(facts["title"] if isinstance(facts, dict) else [title for title, _ in facts]))
    documents = [
        # HotpotQA's sentences bring their own leading space, and 2Wiki's do not.
        {
            "title": title,
            "text": "".join(s if s[:1].isspace() else f" {s}" for s in own).strip(),
            "gold": title in supporting,
        }
        for title, own in pairs
        if "".join(own).strip()
    ]
    hops = [i for title in supporting for i, document in enumerate(documents) if document["title"] == title]
    hops.sort(key=lambda i: str(row.get("answer")) in documents[i]["text"])  # the bridge comes before the answer
    return row | {"documents": documents, "context": None, "_hops": hops}


def _musique(row: Record) -> Record:
    paragraphs = listed(row["paragraphs"])
    documents = [{"title": p["title"], "text": p["paragraph_text"], "gold": p.get("is_supporting")} for p in paragraphs]
    numbers = {paragraph.get("idx", i): i for i, paragraph in enumerate(paragraphs)}
    steps = [step.get("paragraph_support_idx") for step in listed(row.get("question_decomposition")) or ()]
    answers = [row.get("answer"), *(listed(row.get("answer_aliases")) or ())]
    hops = list(dict.fromkeys(numbers[step] for step in steps if step in numbers))
    return row | {"documents": documents, "answers": answers, "_hops": hops, "paragraphs": None}


def _ramdocs(row: Record) -> Record:
    """Its files list the correct documents first."""
    documents = [{"text": own["text"], "gold": own["type"] == "correct"} for own in listed(row["documents"])]
    return row | {"documents": documents, "answers": row["gold_answers"], "_shuffle": True}


def _ruler(row: Record, path: Path | None) -> Record:
    text, outputs = row["input"], [str(output) for output in listed(row["outputs"])]
    length, task = (path.resolve().parents[1].name, path.resolve().parent.name) if path else ("", "")
    if task.split("_")[0] not in RULER_TOKENS:
        task = next(kind for kind, words in RULER_WORDS.items() if words in text[:300] or words in text[-300:])
    # A row's own length counts the reply too, and falls a little short of the one that it was made for.
    made_for = (
        int(length) if length.isdecimal() else int(row.get("max_length") or 1 << (int(row["length"]) - 1).bit_length())
    )
    ruler = Ruler(task, made_for)

    # The haystack lies between the instruction, which a worked example repeats, and the question on the last line.
    instruction, last = text.partition("\n")[0], text.rstrip().rfind("\n")
    start = text.rfind(instruction, 0, last) + len(instruction)
    needles = []
    if ruler.kind not in ("cwe", "fwe") and 0 <= start < last:
        wanted = re.compile(
            "|".join(rf"(?<!\w){re.escape(own)}(?!\w)" for own in outputs if own not in ("yes", "no")) or "$^"
        )
        needles = [
            [start + a, start + b] for a, b in sentences(text[start:last]) if wanted.search(text[start + a : start + b])
        ]
    short = "\n".join([text[:start], *(text[a:b] for a, b in needles)]) + text[last:] if needles else None
    lead_in = row.get("answer_prefix") or row.get("gen_prefix") or ""
    lead_in = f" {lead_in}" if lead_in[:1].strip() and not text[-1].isspace() else lead_in
    question = text[last:].strip()
    return {
        "prompt": text,
        "short": short,
        "needle": needles,
        "answers": outputs,
        "question": question,
        "_lead_in": lead_in,
        "_ruler": ruler,
    }
