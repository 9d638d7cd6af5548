"""Find a question's gold: the documents that its answer needs, and the answer's own words in them."""

from collections.abc import Sequence
from dataclasses import replace

from attnshare.judging.support import answer_places, supporting
from attnshare.question import Document, Question
from attnshare.sentences import is_table_row, sentences
from attnshare.text import Characters


def with_gold(question: Question) -> Question:
    """Settle which documents are gold, where the row does not say. One context is first cut into its sentences."""
    if question.is_one_context:
        return _with_gold_sentences(question)
    documents = question.documents
    if question.golds:
        return question
    if question.marks_gold:
        return _marked(question, documents, [place for place, one in enumerate(documents) if one.has_answer])
    return _marked(question, documents, _supporting(question, documents))


def _marked(question: Question, documents: Sequence[Document], gold_places: Sequence[int]) -> Question:
    marked = list(documents)
    for number, place in enumerate(gold_places):
        marked[place] = replace(marked[place], role="gold", number=number)
    return question.with_documents(marked)


def _supporting(question: Question, documents: Sequence[Document]) -> list[int]:
    return supporting([one.text for one in documents], question, [one.title for one in documents])


def _with_gold_sentences(question: Question) -> Question:
    (context,) = question.documents
    places = sentences(context.text)
    documents = []
    done = 0
    for number, (start, stop) in enumerate(places):
        documents.append(Document(number, "", context.text[start:stop], space_before=context.text[done:start]))
        done = stop

    first = question.answer_start
    if first is not None and question.answers and context.text.startswith(question.answers[0], first):
        golds = _overlapping(places, [(first, first + len(question.answers[0]))])
    else:  # an answer may run across the end of a sentence, or be spread over several
        golds = _supporting(question, documents) or _overlapping(places, answer_places(context.text, question))
    if not golds and _supporting(question, [context]):
        return _marked(question, [replace(context, space_before="")], [0])
    headers = [place for gold in golds for place in _header_of(documents, gold)]
    return _marked(question, documents, list(dict.fromkeys(golds + headers)))


def _overlapping(places: Sequence[Characters], wanted: Sequence[Characters]) -> list[int]:
    def overlaps(start: int, stop: int) -> bool:
        return any(start < last and first < stop for first, last in wanted)

    return [number for number, place in enumerate(places) if overlaps(*place)]


def _header_of(documents: Sequence[Document], row: int) -> range:
    """Find the two lines that head a row of a Markdown table. Any other sentence has none."""
    top = row
    while top > 0 and is_table_row(documents[top - 1].text) and (documents[top].space_before or "").count("\n") == 1:
        top -= 1
    return range(top, min(top + 2, row) if is_table_row(documents[row].text) else top)


def evidence_in(document: Document, question: Question) -> tuple[list[Characters], list[Characters]]:
    """Find the answer's own words in a gold document, and the sentences that hold them.

    A whole passage draws attention for many reasons, most of which have nothing to do with the answer. So by default
    only those sentences are the needle.
    """
    words = answer_places(document.text, question)
    places = sentences(document.text)
    holding = _overlapping(places, words) or supporting([document.text[start:stop] for start, stop in places], question)
    return words, [places[number] for number in holding]
