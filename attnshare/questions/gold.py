"""Find a question's gold: the documents that its answer needs, and the answer's own words in them."""

from collections.abc import Sequence
from dataclasses import replace

from attnshare.judging.judge import BY_WORDS
from attnshare.question import Document, Question
from attnshare.text import Characters
from attnshare.writing_systems import sentences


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
    """List the places of the documents that hold the answer."""
    return [place for place, one in enumerate(documents) if BY_WORDS.finds(one.text, question.answers_in_words)]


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
        last = first + len(question.answers[0])
        return _marked(
            question, documents, [i for i, (start, stop) in enumerate(places) if start < last and first < stop]
        )
    golds = _supporting(question, documents)
    if not golds and _supporting(question, [context]):  # the answer runs across the end of a sentence
        return _marked(question, [replace(context, space_before="")], [0])
    return _marked(question, documents, golds)


def evidence_in(document: Document, question: Question) -> tuple[list[Characters], list[Characters]]:
    """Find the answer's own words in a gold document, and the sentences that hold them.

    A whole passage draws attention for many reasons, most of which have nothing to do with the answer. So by default
    only those sentences are the needle.
    """
    words = [place for answer in question.answers_in_words for place in BY_WORDS.places(document.text, answer)]
    holding = [
        (first, last)
        for first, last in sentences(document.text)
        if any(start < last and first < stop for start, stop in words)
    ]
    return words, holding
