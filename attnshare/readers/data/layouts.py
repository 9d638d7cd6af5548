"""A layout says which columns of a row hold its question, its answer and its documents.

The layouts of known data sets are presets, listed in `LAYOUTS`. `--field NAME=COLUMN` changes a preset, or stands in
for one. Column names are compared without their case and their underscores, so `expectedOutput` is `expected_output`.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from attnshare.errors import AttnshareError, suggest
from attnshare.readers.data.choices import INDEX, LETTER, READINGS, TEXT
from attnshare.readers.files import column_name

FIELDS = ("question", "answer", "documents", "context", "choices", "reply")
Columns = tuple[str, ...]  # of several, the first that is filled in serves


@dataclass(frozen=True)
class Layout:
    name: str
    signs: tuple[Columns, ...]  # a row has this layout if it has every column of one of these
    question: Columns = ("question",)
    answer: Columns = ("answers", "answer")
    documents: Columns = ("documents",)
    context: Columns = ("context",)
    choices: Columns = ("choices", "options")  # or a column for each choice, such as choice_A
    reply: Columns = ()  # logged replies are read only where the user names their column
    usual_reply: Columns = ("reply", "response", "prediction", "completion", "output")
    more_answers: Columns = ()
    gold_titles: Columns = ()  # lists the titles of the gold documents
    hop_order: Columns = ()  # lists the gold documents' numbers in the order of reasoning
    gold_type: str | None = None  # the `type` that marks a document as gold
    shuffle: bool = False
    list_separator: str | None = None  # what joins a list that is saved as one text
    readings: tuple[str, ...] = (LETTER, INDEX, TEXT)  # the ways in which its answers may name an option
    kind: str = "documents"  # or "prompt" or "ruler", whose rows are whole prompts

    def columns(self) -> Columns:
        """List every column that this layout may read."""
        mapped = (getattr(self, name) for name in (*FIELDS, "more_answers", "gold_titles", "hop_order"))
        return tuple(column for columns in mapped for column in columns)


OURS = Layout("attnshare", signs=(("question",),))
WHOLE_PROMPT = Layout("whole prompt", signs=(("prompt",),), kind="prompt")
CHAT_LOG = Layout(
    "chat logs",
    signs=(("messages",), ("gen_ai.input.messages",)),
    answer=("answers", "answer", "reference", "ideal", "expected_output"),
    kind="prompt",
)
LAYOUTS = (
    Layout("RULER", signs=(("input", "outputs"),), question=("input",), answer=("outputs",), kind="ruler"),
    Layout("kvpress's RULER", signs=(("context", "question", "answer_prefix", "answer", "task"),), kind="ruler"),
    Layout(
        "HotpotQA",
        signs=(("supporting_facts", "context"),),
        documents=("context",),
        gold_titles=("supporting_facts",),
    ),
    Layout(
        "MuSiQue",
        signs=(("paragraphs",),),
        answer=("answer",),
        documents=("paragraphs",),
        more_answers=("answer_aliases",),
        hop_order=("question_decomposition",),
    ),
    # Its files list the correct documents first.
    Layout("RAMDocs", (("gold_answers", "documents"),), answer=("gold_answers",), gold_type="correct", shuffle=True),
    Layout(
        "FlashRAG",
        signs=(("question", "golden_answers"),),
        answer=("golden_answers",),
        documents=("output.retrieval_result", "retrieval_result", "documents"),
        usual_reply=("output.pred", "pred"),
    ),
    Layout("Lost in the Middle or HELMET", signs=(("ctxs",),), documents=("ctxs",)),
    # Its `answer` and `response` are the reply of the system under test.
    Layout(
        "RAGAS",
        signs=(
            ("question", "ground_truth"),
            ("question", "ground_truths"),
            ("question", "contexts"),
            ("user_input",),
        ),
        question=("user_input", "question"),
        answer=("reference", "ground_truth", "ground_truths"),
        documents=("retrieved_contexts", "contexts", "documents", "reference_contexts"),
        usual_reply=("response", "answer"),
    ),
    Layout(
        "DeepEval",
        signs=(("input", "expected_output"), ("input", "retrieval_context"), ("input", "actual_output")),
        question=("input",),
        answer=("expected_output",),
        documents=("retrieval_context", "context"),
        usual_reply=("actual_output",),
        list_separator="|",
    ),
    Layout("Lost in the Middle's key-value files", signs=(("ordered_kv_records",),), question=("key",)),
    Layout("DROP", signs=(("passage", "answers_spans"),), answer=("answers_spans",), context=("passage",)),
    Layout("BABILong", signs=(("input", "question", "target"),), answer=("target",), context=("input",)),
    Layout("LongBench v2", signs=(("question", "context", "choice_a", "sub_domain"),), readings=(LETTER,)),
    Layout("InfiniteBench", signs=(("input", "context", "options"),), question=("input",), readings=(TEXT,)),
    Layout("SQuAD", signs=(("question", "context", "answers", "title"),)),
    OURS,
    Layout("LongBench", signs=(("input", "context"), ("input", "documents")), question=("input",)),
    WHOLE_PROMPT,
    CHAT_LOG,
)
# For a file that matches no layout: the names by which other people call each field.
USUAL_NAMES = {
    "question": ("question", "query", "q", "input", "prompt"),
    "answer": ("answer", "a", "gold", "target", "label", "expected", "reference", "truth", "output"),
    "reply": ("reply", "response", "prediction", "completion", "output", "generated"),
    "documents": ("documents", "docs", "passages", "chunks", "contexts", "sources", "text", "body", "article"),
}


@lru_cache(maxsize=4096)
def squashed(column: str) -> str:
    """Give the spelling under which a column's name is compared."""
    return column_name(column).replace("_", "")


def checked_fields(fields: object) -> dict[str, str]:
    """Check a user's mapping from our fields to their columns."""
    if not isinstance(fields, Mapping) or not all(isinstance(column, str) for column in fields.values()):
        raise AttnshareError("fields maps our names to your columns, as in {'question': 'query'}.")
    mapping = {}
    for given, column in fields.items():
        name = column_name(str(given))
        name = "answer" if name == "answers" else name
        if name not in (*FIELDS, *READINGS):
            raise AttnshareError(f"There is no field named {given!r}. {suggest(name, [*FIELDS, *READINGS])}")
        if not column.strip():
            raise AttnshareError(f"The column of the field {name} is empty. Give it as --field {name}=COLUMN.")
        mapping[name] = column_name(column)
    if "documents" in mapping and "context" in mapping:
        raise AttnshareError("Name a column for documents or for context, not for both.")
    if len(mapping.keys() & {"answer", *READINGS}) > 1:
        raise AttnshareError("Name one column for the answer, in one way.")
    return dict(sorted(mapping.items()))


def header_names(fields: Mapping[str, str]) -> list[str]:
    """List the column names by which the header row of a CSV file is found."""
    known = [column for layout in (OURS, *LAYOUTS) for column in (*layout.columns(), *layout.signs[0])]
    names = [*(column.split(".")[0] for column in fields.values()), *known, "short", "needle"]
    return list(dict.fromkeys(spelling for name in names for spelling in (name, squashed(name))))


def layout_of(columns: Iterable[str], fields: Mapping[str, str], has_logs: bool = False) -> Layout:
    """Find the layout of a file that has these columns, with the user's `fields` applied. Ours stands in for none."""
    names = set(map(squashed, columns))
    fitting = (layout for layout in LAYOUTS if any(names >= set(map(squashed, sign)) for sign in layout.signs))
    layout = CHAT_LOG if has_logs else next(fitting, OURS)
    if not fields:
        return layout
    keeps_prompt = fields.keys() <= {"answer", "reply"}
    if not (layout.kind == "documents" or keeps_prompt):
        layout = OURS
    changes: dict[str, Any] = {name: (column,) for name, column in fields.items()}
    for reading in changes.keys() & READINGS.keys():
        column = changes.pop(reading)
        changes |= {"answer": column, "readings": (reading,)}
    if changes.keys() & {"documents", "context"}:
        changes = {"documents": (), "context": ()} | changes
    if "answer" in changes:
        changes["more_answers"] = ()
    changes["name"] = "your fields" if layout is OURS else f"{layout.name} with your fields"
    return replace(layout, **changes)


def field_advice(columns: Collection[str], missing: Iterable[str]) -> str:
    """Write the sentences that list a file's columns, and show the flags that would name the missing fields."""
    flags = []
    unused = list(columns)
    for name in missing:
        alike = (get_close_matches(usual, unused, n=1, cutoff=0.75) for usual in USUAL_NAMES[name])
        (guess,) = next(filter(None, alike), ["COLUMN"])
        unused = [column for column in unused if column != guess]
        flags.append(f"--field {name}={guess}")
    shown = ", ".join(list(columns)[:40]) or "none"
    return f"Its columns are: {shown}. Say which is which, as in {' '.join(flags)} (in Python, fields=)"
