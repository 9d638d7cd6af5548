"""Bring a question to a length: put its gold among its other documents, and then among other rows' passages."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle

from attnshare.judging.support import answer_places
from attnshare.question import Document, Question, passages
from attnshare.questions.pool import Pool
from attnshare.questions.style import Style, passage_parts
from attnshare.sentences import sentences
from attnshare.share import SELECTION_DISTRACTORS
from attnshare.text import text_of

MOST_POOLED = 20_000  # passages, from the top of the file, so that a question costs the same in a file of any size
PADDING_CHARACTERS = 600  # in a passage that is cut from another row's long context
MOST_CHARACTERS_A_TOKEN = 8


def pool_of(questions: Sequence[Question]) -> Pool:
    """Gather the distinct passages of these rows, from which each row's padding is drawn."""
    pooled: dict[Document, None] = {}
    for passage in chain.from_iterable(map(_as_padding, questions)):
        if len(pooled) == MOST_POOLED:
            break
        pooled[passage] = None
    return Pool(pooled)


def _as_padding(question: Question) -> Iterator[Document]:
    """Yield a row's passages as padding for other rows. A long one is cut at the ends of its sentences."""
    most = 3 * PADDING_CHARACTERS
    for document in question.documents:
        if len(document.text) <= most:
            yield document.from_elsewhere()
            continue
        start = 0
        for _, stop in sentences(document.text):
            if stop - start >= PADDING_CHARACTERS:
                yield Document(None, document.title, document.text[start:stop].strip()[:most])
                start = stop
        if rest := document.text[start:].strip():
            yield Document(None, document.title, rest)


def padding_for(question: Question, pool: Pool, length: int, seed: Sequence[int] | None) -> tuple[Document, ...]:
    """Draw enough padding for so many tokens. It holds neither the row's own passages nor its answer.

    Without a seed, the passages that are most like the question come first.
    """
    own = {*_as_padding(question), *(document.from_elsewhere() for document in question.documents)}
    characters_wanted = MOST_CHARACTERS_A_TOKEN * length
    padding: list[Document] = []
    for passage in pool.ordered(question.text, seed):
        if characters_wanted <= 0 and len(padding) >= SELECTION_DISTRACTORS:
            break
        if passage not in own and not answer_places(passage.text, question):
            padding.append(passage)
            characters_wanted -= len(passage.text)
    return tuple(padding)


def fillers(question: Question, padding: Sequence[Document]) -> Iterator[Document]:
    """Yield a row's own documents that are not gold, and then the padding, again and again if it runs out."""
    yield from (document for document in question.documents if not document.is_gold)
    yield from (replace(passage, role="padding", number=number) for number, passage in enumerate(cycle(padding)))


def padded_to(
    length: int, question: Question, style: Style, padding: Sequence[Document], depths: Sequence[float]
) -> Question:
    """Add as many whole fillers as the length has room for. All lengths take the same ones, and share a prefix."""
    chosen: list[Document] = []
    room = length - style.count(_placed(question, [], depths))
    for filler in fillers(question, padding):
        room -= _estimated_tokens(filler, style)
        if room < 0:
            break
        chosen.append(filler)
    while chosen and style.count(_placed(question, chosen, depths)) > length:
        chosen.pop()

    note = style.tokenizer.warn_once
    n_own = len(question.documents) - len(question.golds)
    if room >= 0:
        note(f"At length {length:,}, some rows find no padding. The n_tokens column has the true size.")
    elif len(chosen) < n_own:
        note(
            f"At length {length:,}, some rows are longer as given, and keep the gold and the other documents "
            "that fit. The n_tokens column has the true size."
        )
    if len(chosen) > n_own + len(padding):
        note(f"The other rows have too little text for length {length:,}, so the padding repeats.")
    return _placed(question, chosen, depths)


def with_padding_hidden(question: Question) -> Question:
    """Hide a question's padding from attention. This is the masked condition."""
    return question.with_documents(replace(one, is_hidden=one.role == "padding") for one in question.documents)


def _estimated_tokens(filler: Document, style: Style) -> int:
    text = filler.text if filler.is_sentence else text_of(passage_parts(style.document_template, 1, [filler]))
    return len(style.tokenizer.piece((filler.space_before or style.separator) + text))


def _placed(question: Question, chosen: Sequence[Document], depths: Sequence[float]) -> Question:
    """Put each passage that has gold in it at its depth among the chosen fillers. A context keeps its own order."""
    kept = set(chosen)
    of_row = passages(document for document in question.documents if document.is_gold or document in kept)
    with_gold = [passage for passage in of_row if any(document.is_gold for document in passage)]
    ordered = [passage for passage in of_row if passage not in with_gold]
    ordered += [[document] for document in chosen if document.role == "padding"]
    n_fillers = len(ordered)
    # The deepest goes in first, so that each index still counts fillers alone.
    for depth, gold in sorted(zip(depths, with_gold, strict=False), key=lambda pair: -pair[0]):
        ordered.insert(round(depth * n_fillers), gold)
    return question.with_documents(chain.from_iterable(ordered))
