"""Understand one row of a user's data, given its layout. A fault is raised as ValueError, without the row's place."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from string import ascii_uppercase
from typing import Any

from attnshare.question import SLOT, Document, Question, WholePrompt
from attnshare.readers.cells import cell_text, flag, is_blank, looks_structured, structured
from attnshare.readers.data import choices
from attnshare.readers.data.layouts import Columns, Layout, field_advice, squashed
from attnshare.readers.documents.prompt_file import without_last_reply
from attnshare.readers.tables import Record

PROMPT_COLUMNS = ("prompt", "messages")
DOCUMENTS_ROW = '{"question": "Who built it?", "answer": "Ada", "documents": ["Ada built it.", "It is red."]}'
PROMPT_ROW = '{"prompt": "x=7; y=2; x=", "short": "x=7; x=", "answer": "7", "needle": "x=7"}'
LONGEST_LABEL = 300  # characters
NEVER_LABELS = {"question", "answer", "answers", "documents", "context", "prompt", "short", "needle", "ctxs"}
TEXT_KEYS = ("text", "pagecontent", "paragraphtext", "content", "contents", "sentences")  # in a document's record
GOLD_KEYS = ("gold", "isgold", "issupporting")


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
        """Return a cell as its file gave it. A dotted name, such as meta.question, reaches into a record."""
        name = squashed(column)
        if name in self._by_name or "." not in name:
            return self._by_name.get(name)
        outer, _, key = name.rpartition(".")
        record = structured(self.raw(outer), outer)
        return _squashed_keys(record).get(key) if isinstance(record, Mapping) else None

    def value(self, columns: Columns, is_list: bool = False) -> Any:
        """Return the first filled cell among these columns, as the list or record that it spells out if it does."""
        column = self.column(columns)
        if column is None:
            return None
        cell = self.raw(column)
        return structured(cell, column) if is_list or not self.is_typed else cell

    def question(self) -> str:
        column = self.column(self.layout.question)
        return cell_text(self.raw(column)) if column else ""

    def answer_cell(self) -> Any:
        return self.value(self.layout.answer, is_list=(self.column(self.layout.answer) or "").endswith("s"))

    def answers(self) -> tuple[str, ...]:
        """List the answers. They may be one text, a list, or SQuAD's records with `text`."""
        cell = self.answer_cell()
        if isinstance(cell, Mapping) and "spans" in cell:
            return _answers_of_spans(cell["spans"])
        if (self.column(self.layout.answer) or "").endswith("spans"):
            return _answers_of_spans(cell)
        listed = _as_list(_text_member(cell)) + _as_list(self.value(self.layout.more_answers, is_list=True))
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
        reply = cell_text(self.raw(self.layout.reply[0])) if self.layout.reply else None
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


def _squashed_keys(record: Mapping[Any, Any]) -> Record:
    return {squashed(str(key)): value for key, value in record.items()}


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [] if is_blank(value) else [value]


def _answers_of_spans(spans: Any) -> tuple[str, ...]:
    """Read DROP's spans, which together are one answer. The Hub's copy repeats them for each person who gave them."""
    distinct: dict[str, str] = {}
    for span in map(cell_text, _as_list(spans)):
        distinct.setdefault(span.strip().lower(), span.strip())
    return (" and ".join(filter(None, distinct.values())),) if any(distinct) else ()


def _text_member(value: Any) -> Any:
    return value["text"] if isinstance(value, Mapping) and "text" in value else value


def whole_prompt_question(row: Row) -> Question:
    answers = row.answers()
    prompt = _content(row.raw(row.column(PROMPT_COLUMNS) or ""))
    short = _content(row.raw("short")) if row.column(("short",)) else None
    if isinstance(prompt, list) and not row.present(("short", "needle")):  # a log, whose gold is to be found
        question = row.as_question([answer.strip() for answer in answers])
        messages, reply = without_last_reply(prompt)
        reply = reply if question.reply is None else question.reply
        return replace(question, whole=WholePrompt(messages, None, []), reply=reply, labels=row.labels(PROMPT_COLUMNS))
    row.require(
        {"answer": answers, "short": short or SLOT in str(prompt), "needle": row.column(("needle",))}, PROMPT_ROW
    )
    needles = _as_list(_parsed_if_possible(row.raw("needle")))
    if len(needles) > 1 and all(isinstance(number, int) for number in needles):  # one (start, stop)
        needles = [needles]
    needles = [needle if isinstance(needle, list) else cell_text(needle) for needle in needles]
    whole = WholePrompt(prompt, short or prompt, needles)
    return replace(row.as_question(answers), whole=whole, labels=row.labels())


def _parsed_if_possible(cell: Any) -> Any:
    """Read a cell as a list if it is one. Prompts and needles may be code or JSON, so any other text stays text."""
    try:
        parsed = structured(cell, "")
    except ValueError:
        return cell
    return parsed if isinstance(parsed, list) else cell


def _content(cell: Any) -> Any:
    """Read a prompt's cell as chat messages if it holds those, and otherwise as text."""
    messages = _parsed_if_possible(cell)
    if isinstance(messages, list) and messages and isinstance(messages[0], dict):
        return messages
    return cell_text(cell)


def documents_question(row: Row, shared: Callable[[str], str], needs_answer: bool = True) -> Question:
    """Read a question with its documents. `shared` returns one object for equal texts, which saves memory."""
    # Only after a whole prompt does a space before the answer count.
    answers = tuple(answer.strip() for answer in row.answers())
    has_empty_list = any(structured(row.raw(column), column) == [] for column in row.layout.answer if not answers)
    is_unanswerable = row.is_unanswerable() or has_empty_list
    records, is_one_context = _document_records(row)
    present = {
        "answer": answers or is_unanswerable or not needs_answer,
        "question": row.question().strip(),
        "documents": records,
    }
    row.require(present, DOCUMENTS_ROW)

    documents = [_document(record, place, shared) for place, record in records.items()]
    marks = {place: _gold_mark(record, row.layout) for place, record in records.items()}
    hops = []
    if row.column(row.layout.gold_titles):
        hops = _with_gold_titles(documents, answers, row.value(row.layout.gold_titles, is_list=True))
        marks = {place: place in hops for place in records}
    if row.column(row.layout.hop_order):
        hops = _hops(records, row.value(row.layout.hop_order, is_list=True))
    golds = list(dict.fromkeys([*hops, *(place for place, mark in marks.items() if mark)]))
    question = replace(
        row.as_question(answers),
        documents=tuple(
            replace(one, role="gold", number=golds.index(one.id)) if one.id in golds else one for one in documents
        ),
        labels=row.labels(),
        marks_gold=any(mark is not None for mark in (*marks.values(), *(one.has_answer for one in documents))),
        is_one_context=is_one_context,
        answer_start=_answer_start(row.answer_cell()) if is_one_context else None,
        shuffle=row.layout.shuffle,
        is_unanswerable=is_unanswerable,
    )
    if row.has_choices(answers):
        question = replace(row.with_choices(question), labels=row.labels(taken=row.options()[1]))
    return question


def _document_records(row: Row) -> tuple[dict[int, Record], bool]:
    """Return each of the row's documents by its place, and whether they come from one text named as the context."""
    documents = row.value(row.layout.documents, is_list=True)
    is_one_context = False
    if is_blank(documents):
        documents = row.value(row.layout.context)
        is_one_context = not isinstance(documents, list | Mapping)
    elif isinstance(documents, str) and row.layout.list_separator:
        documents = documents.split(row.layout.list_separator)
    if isinstance(documents, Mapping) and all(isinstance(column, list) for column in documents.values()):
        # The Hub stores a list of records as one record of lists.
        documents = [dict(zip(documents, values, strict=True)) for values in zip(*documents.values(), strict=True)]
    records = enumerate(map(_document_record, _as_list(documents)))
    # HotpotQA has a few passages without a sentence.
    return {place: one for place, one in records if "sentences" not in one or _text_of(one)}, is_one_context


def _document_record(document: Any) -> Record:
    match document:
        case Mapping():
            record = _squashed_keys(document)
            for wrapper in ("kwargs", "node"):  # LangChain's and LlamaIndex's exports put a document inside these
                if isinstance(record.get(wrapper), Mapping):
                    record |= _squashed_keys(record[wrapper])
            if is_blank(record.get("title")) and isinstance(record.get("metadata"), Mapping):
                record["title"] = _squashed_keys(record["metadata"]).get("title")
            return record
        case [str(title), list(sentences)]:
            return {"title": title, "sentences": sentences}
    return {"text": document}


def _text_of(record: Record) -> str:
    text = next((record[key] for key in TEXT_KEYS if record.get(key) is not None), None)
    if "sentences" in record and isinstance(text, list):
        # HotpotQA's sentences bring their own leading space, and 2Wiki's do not.
        sentences = map(cell_text, text)
        return "".join(sentence if sentence[:1].isspace() else f" {sentence}" for sentence in sentences).strip()
    return cell_text(text)


def _document(record: Record, place: int, shared: Callable[[str], str]) -> Document:
    text = _text_of(record)
    if not text.strip():
        raise ValueError(f"document {place + 1} has no text. A good row is {DOCUMENTS_ROW}")
    has_answer = flag(record.get("hasanswer"), "a document's mark")
    return Document(place, cell_text(record.get("title")), shared(text), has_answer=has_answer)


def _gold_mark(record: Record, layout: Layout) -> bool | None:
    if layout.gold_type:
        return record.get("type") == layout.gold_type
    return flag(next((record[key] for key in GOLD_KEYS if key in record), None), "a document's mark")


def _answer_start(cell: Any) -> int | None:
    """Find where SQuAD says that the first answer starts, in the authors' layout or the Hub's."""
    first = cell[0] if isinstance(cell, list) and cell else cell
    start = first.get("answer_start") if isinstance(first, Mapping) else None
    start = next(iter(start), None) if isinstance(start, list) else start
    return start if isinstance(start, int) and start >= 0 else None


def _with_gold_titles(documents: Sequence[Document], answers: Sequence[str], facts: Any) -> list[Any]:
    """List the ids of the documents that HotpotQA's supporting facts name. One that holds the answer comes last."""
    titles = dict.fromkeys(facts["title"] if isinstance(facts, Mapping) else [title for title, _ in facts])
    named = [document for title in titles for document in documents if document.title == title]
    named.sort(key=lambda document: any(answer in document.text for answer in answers[:1]))
    return [document.id for document in named]


def _hops(records: Mapping[int, Record], steps: Sequence[Record]) -> list[int]:
    """Order the gold documents as the steps of MuSiQue's decomposition name them."""
    place_of = {record.get("idx", place): place for place, record in records.items()}
    named = (step.get("paragraph_support_idx") for step in steps)
    return [place_of[number] for number in named if number in place_of]
