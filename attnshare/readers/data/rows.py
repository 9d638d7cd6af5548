"""Understand one row of a user's data, given its layout. A fault is raised as ValueError, without the row's place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from string import ascii_uppercase
from typing import Any

from attnshare.question import SLOT, Question, WholePrompt
from attnshare.readers.cells import cell_text, is_blank, looks_structured, structured
from attnshare.readers.data import choices
from attnshare.readers.data.layouts import Columns, Layout, field_advice, squashed
from attnshare.readers.messages.reading import (
    CONVERSATION,
    SYSTEM,
    conversation_in,
    parsed_if_possible,
    read_messages,
    read_reply,
)
from attnshare.readers.tables import Record

ABSENT: Any = object()  # in place of a cell that a row lacks
PROMPT_ROW = '{"prompt": "x=7; y=2; x=", "short": "x=7; x=", "answer": "7", "needle": "x=7"}'
LONGEST_LABEL = 300  # characters
NEVER_LABELS = {"question", "answer", "answers", "documents", "context", "prompt", "short", "needle", "ctxs"}


@dataclass
class Row:
    """A row's cells, read through its layout."""

    cells: Record
    layout: Layout
    number: int  # its place in its file, from 0
    where: str
    is_typed: bool  # its format has lists of its own, so text that looks like a list is really text

    @cached_property
    def _by_name(self) -> Record:
        return {squashed(name): value for name, value in self.cells.items()}

    def column(self, columns: Columns) -> str | None:
        """Name the first of these columns that is filled in."""
        return next((column for column in columns if not is_blank(self.raw(column))), None)

    def raw(self, column: str) -> Any:
        """Return a cell as its file gave it, or None if the row lacks it."""
        cell = self.cell(column)
        return None if cell is ABSENT else cell

    def cell(self, column: str) -> Any:
        """Find a cell. A dotted name, such as choices.0.text, reaches into records and lists."""
        name = squashed(column)
        if name in self._by_name or "." not in name:
            return self._by_name.get(name, ABSENT)
        outer, _, key = name.rpartition(".")
        held = structured(self.raw(outer), outer)
        if isinstance(held, list) and key.isdecimal() and int(key) < len(held):
            return held[int(key)]
        return squashed_keys(held).get(key, ABSENT) if isinstance(held, Mapping) else ABSENT

    def value(self, columns: Columns, is_list: bool = False) -> Any:
        """Return the first filled cell among these columns, as the list or record that it spells out if it does."""
        column = self.column(columns)
        if column is None:
            return None
        cell = self.raw(column)
        return structured(cell, column) if is_list or not self.is_typed else cell

    def question(self) -> str:
        column = self.column(self.layout.question)
        cell = self.raw(column) if column else None
        return cell_text(cell[0] if isinstance(cell, list) and len(cell) == 1 else cell)

    def answer_cell(self) -> Any:
        return self.value(self.layout.answer, is_list=(self.column(self.layout.answer) or "").endswith("s"))

    def answers(self) -> tuple[str, ...]:
        """List the answers. They may be one text, a list, or SQuAD's records with `text`."""
        cell = self.answer_cell()
        if isinstance(cell, Mapping) and "spans" in cell:
            return _answers_of_spans(cell["spans"])
        if (self.column(self.layout.answer) or "").endswith("spans"):
            return _answers_of_spans(cell)
        listed = as_list(_text_member(cell)) + as_list(self.value(self.layout.more_answers, is_list=True))
        texts = (cell_text(_text_member(answer)) for answer in listed)
        return tuple(text for text in texts if text.strip())

    def is_unanswerable(self) -> bool:
        """Tell whether the row's data set marks it so, as MuSiQue and SQuAD 2 do."""
        if str(self.raw("answerable")).strip().lower() in ("false", "0", "no"):
            return True
        cell = self.answer_cell()
        is_impossible = str(self.raw("is_impossible")).strip().lower() in ("true", "1", "yes")
        return is_impossible or (isinstance(cell, Mapping) and cell.get("text") == [])

    def has_documents(self) -> bool:
        return self.column((*self.layout.documents, *self.layout.context)) is not None

    def options(self) -> tuple[list[Any], list[str]]:
        """Return the row's options, if it has any, and the columns that hold them."""
        if column := self.column(self.layout.choices):
            return choices.options_in_cell(self.raw(column), column), [column]
        columns = choices.option_columns(self._by_name)
        return choices.without_trailing_blanks([self._by_name[column] for column in columns]), columns

    def has_choices(self, answers: Sequence[str]) -> bool:
        """Tell whether the row has options. Columns named only A, B, ... count unless the answer is none of them."""
        options, columns = self.options()
        if len(options) < 2:
            return False
        names = [*columns, *(str(option).strip().lower() for option in options)]
        return len(columns[0]) > 1 or not answers or answers[0].lower().strip("().:") in names

    def with_choices(self, question: Question) -> Question:
        """Give a question the row's options. Its answer is read later, together with those of all the other rows."""
        options, columns = self.options()
        own_labels = choices.labels_in_cell(self.raw(columns[0]), columns[0]) if len(columns) == 1 else []
        answers = question.answers[:1]
        if answers and answers[0].lower() in own_labels and choices.LETTER in self.readings():
            answers = (ascii_uppercase[own_labels.index(answers[0].lower())],)
        return replace(question, choices=choices.checked_options(options), answers=answers)

    def readings(self) -> tuple[str, ...]:
        """List the ways in which the row's answer may name an option. Under choice1 on, numbers may start at 1."""
        starts_at_1 = choices.option_columns(self._by_name)[:1] in (["choice1"], ["option1"])
        if starts_at_1 and len(self.layout.readings) > 1:
            return choices.LETTER, choices.INDEX, choices.NUMBER, choices.TEXT
        return self.layout.readings

    def as_question(self, answers: Sequence[str]) -> Question:
        reply = read_reply(self.raw(self.layout.reply[0])) if self.layout.reply else None
        return Question(self.question(), answers=tuple(answers), reply=reply, id=self.number, where=self.where)

    def labels(self, taken: Sequence[str] = ()) -> dict[str, Any]:
        """Keep the row's other fields, as long as they are numbers or short texts."""
        read = [column for column in self.layout.columns() if column not in self.layout.choices]
        used = set(map(squashed, (*read, *taken)))
        labels: dict[str, Any] = {}
        for name, value in self.cells.items():
            name = "id" if name == "_id" else name
            if name[:1] in ("", "_") or name in NEVER_LABELS or squashed(name) in used:
                continue
            if not isinstance(value, str | int | float) or not 0 < len(cell_text(value).strip()) <= LONGEST_LABEL:
                continue
            if not isinstance(value, str):
                labels[name] = value
            elif self.is_typed or not (looks_structured(value) or value.strip() == "[]"):
                labels[name] = value.strip()
        return labels

    def require(self, present: Mapping[str, Any], good_row: str) -> None:
        """Refuse the row if any of these fields is empty. If its column is absent altogether, show how to name one."""
        missing = [name for name, value in present.items() if not value]
        if not missing:
            return
        filled = ", ".join(name for name, value in self.cells.items() if not is_blank(value)) or "nothing"
        names = " and ".join(missing).replace("documents", "documents (or context)")
        message = f"it lacks {names} (it has {filled}). A good row is {good_row}"
        if self.layout.kind == "documents":
            sources = {"documents": (*self.layout.documents, *self.layout.context)}
            absent = [name for name in missing if not self.present(sources.get(name) or getattr(self.layout, name))]
            if absent:
                message += f". It was read in the layout of {self.layout.name}. {field_advice(self.cells, absent)}"
        raise ValueError(message)

    def present(self, columns: Columns) -> Columns:
        """Pick out the columns that the row has, whether or not they are filled in."""
        return tuple(column for column in columns if squashed(column) in self._by_name)


def squashed_keys(record: Mapping[Any, Any]) -> Record:
    return {squashed(str(key)): value for key, value in record.items()}


def as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [] if is_blank(value) else [value]


def _answers_of_spans(spans: Any) -> tuple[str, ...]:
    """Read DROP's spans, which together are one answer. The Hub's copy repeats them for each person who gave them."""
    distinct: dict[str, str] = {}
    for span in map(cell_text, as_list(spans)):
        distinct.setdefault(span.strip().lower(), span.strip())
    return (" and ".join(filter(None, distinct.values())),) if any(distinct) else ()


def _text_member(value: Any) -> Any:
    return value["text"] if isinstance(value, Mapping) and "text" in value else value


def logged_question(row: Row) -> Question:
    """Read a chat log. Its question and its gold are found later, among its messages."""
    log = read_messages(row.cells)
    question = row.as_question([answer.strip() for answer in row.answers()])
    reply = log.reply if question.reply is None else question.reply
    labels = row.labels((*CONVERSATION, *SYSTEM))
    return replace(question, text="", whole=WholePrompt(log.prompt, None, []), reply=reply, labels=labels)


def whole_prompt_question(row: Row) -> Question:
    if conversation_in(row.cells) and not row.column(("short", "needle")):
        return logged_question(row)
    answers = row.answers()
    prompt = _content(row, row.column(CONVERSATION) or "prompt")
    short = _content(row, "short") if row.column(("short",)) else None
    row.require(
        {"answer": answers, "short": short or SLOT in str(prompt), "needle": row.column(("needle",))}, PROMPT_ROW
    )
    needles = as_list(parsed_if_possible(row.raw("needle")))
    if len(needles) > 1 and all(isinstance(number, int) for number in needles):  # one (start, stop)
        needles = [needles]
    needles = [needle if isinstance(needle, list) else cell_text(needle) for needle in needles]
    whole = WholePrompt(prompt, short or prompt, needles)
    return replace(row.as_question(answers), whole=whole, labels=row.labels())


def _content(row: Row, column: str) -> Any:
    """Read a prompt's cell as chat messages if it holds those, and otherwise as text."""
    messages = {"messages": row.raw(column)}
    if conversation_in(messages):
        return read_messages(row.cells | messages, ends_with_reply=False).prompt
    return cell_text(row.raw(column))
