"""Read a row that has a question with its documents. A fault is raised as ValueError, without the row's place."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from attnshare.question import Document, Question
from attnshare.readers.cells import cell_text, flag, is_blank, structured
from attnshare.readers.data.layouts import Layout
from attnshare.readers.data.rows import Row, as_list, squashed_keys
from attnshare.readers.tables import Record

TABLE_RULE = re.compile(r"-{3}:? ?\||\| ?:?-{3}")  # the line under the header of a Markdown table
DOCUMENTS_ROW = '{"question": "Who built it?", "answer": "Ada", "documents": ["Ada built it.", "It is red."]}'
TEXT_KEYS = ("text", "pagecontent", "paragraphtext", "content", "contents", "sentences")  # in a document's record
GOLD_KEYS = ("gold", "isgold", "issupporting")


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
        "documents": records or _found_nothing(row),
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


def _found_nothing(row: Row) -> bool:
    """Tell whether the row says that it has no documents, as against saying nothing of them."""
    cells = {column: row.raw(column) for column in row.layout.documents}
    is_joined = row.layout.list_separator is not None
    return any(structured(cell, column) == [] or (is_joined and cell == "") for column, cell in cells.items())


def _split(joined: str, separator: str) -> list[str]:
    documents = joined.split(separator)
    if TABLE_RULE.search(joined) or any(map(is_blank, documents)):
        raise ValueError(
            f"its documents are joined by {separator}, which stands inside them too, as in a Markdown table. "
            "Save them as a JSON list"
        )
    return documents


def _document_records(row: Row) -> tuple[dict[int, Record], bool]:
    """Return each of the row's documents by its place, and whether they come from one text named as the context."""
    documents = row.value(row.layout.documents, is_list=True)
    is_one_context = False
    if is_blank(documents):
        documents = row.value(row.layout.context)
        is_one_context = not is_blank(documents) and not isinstance(documents, list | Mapping)
    elif isinstance(documents, str) and row.layout.list_separator:
        documents = _split(documents, row.layout.list_separator)
    if isinstance(documents, Mapping) and all(isinstance(column, list) for column in documents.values()):
        # The Hub stores a list of records as one record of lists.
        documents = [dict(zip(documents, values, strict=True)) for values in zip(*documents.values(), strict=True)]
    records = enumerate(map(_document_record, as_list(documents)))
    # HotpotQA has a few passages without a sentence.
    return {place: one for place, one in records if "sentences" not in one or _text_of(one)}, is_one_context


def _document_record(document: Any) -> Record:
    match document:
        case Mapping():
            record = squashed_keys(document)
            for wrapper in ("kwargs", "node"):  # LangChain's and LlamaIndex's exports put a document inside these
                if isinstance(record.get(wrapper), Mapping):
                    record |= squashed_keys(record[wrapper])
            if is_blank(record.get("title")) and isinstance(record.get("metadata"), Mapping):
                record["title"] = squashed_keys(record["metadata"]).get("title")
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
