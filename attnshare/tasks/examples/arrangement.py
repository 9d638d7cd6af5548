"""Arrange a row's documents for a prompt: find which are gold, and place them among padding."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle

from attnshare.judging.judge import Judge
from attnshare.question import Example, Passage
from attnshare.questions.wording import GOLD, OTHER, PADDING, Item, by_document
from attnshare.writing_systems import sentences

PADDING_CHARACTERS = 600  # in a passage that is cut from another row's long context


def marked_golds(example: Example) -> list[int] | None:
    """List the documents that a row marks as gold, in the order of its hops. Return None if it marks nothing."""
    marks = example.is_gold if any(example.is_gold) or not example.has_answer else example.has_answer
    if not marks:
        return None
    return list(dict.fromkeys([*example.hops, *(index for index, mark in enumerate(marks) if mark)]))


def sought_answers(example: Example) -> tuple[str, ...]:
    """Give the words by which a passage holds a row's answer. With choices, those are the right option's."""
    return (example.choices.options[example.choices.right],) if example.choices else example.answers


def items_of(example: Example, judge: Judge) -> list[Item]:
    """Make an item of each of a row's documents, or of each sentence of its one context, and mark the gold ones."""
    if example.is_one_context:
        items, golds = _sentences_of(example, judge)
    else:
        items = [Item(passage, "") for passage in example.documents]
        marked = marked_golds(example)
        golds = _holding_answer(items, example, judge) if marked is None else marked
    names = {index: f"{GOLD}{hop}" for hop, index in enumerate(golds)}
    return [replace(item, span=names.get(index, f"{OTHER}{index}")) for index, item in enumerate(items)]


def _holding_answer(items: Sequence[Item], example: Example, judge: Judge) -> list[int]:
    answers = sought_answers(example)
    return [index for index, item in enumerate(items) if judge.finds(item.passage.text, answers)]


def _sentences_of(example: Example, judge: Judge) -> tuple[list[Item], list[int]]:
    """Cut a row's one context into sentences, and find those that hold the answer."""
    (context,) = example.documents
    places = sentences(context.text)
    items = []
    done = 0
    for start, stop in places:
        items.append(Item(Passage("", context.text[start:stop]), "", space_before=context.text[done:start]))
        done = stop

    if not example.answers:
        return items, []
    first, answer = example.answer_start, example.answers[0]
    if first is not None and context.text.startswith(answer, first):
        return items, [i for i, (start, stop) in enumerate(places) if start < first + len(answer) and first < stop]
    golds = _holding_answer(items, example, judge)
    if not golds and judge.finds(context.text, sought_answers(example)):  # it runs across the end of a sentence
        return [Item(context, "", space_before="")], [0]
    return items, golds


def as_padding(example: Example) -> Iterator[Passage]:
    """Yield a row's passages as padding for other rows. A long one is cut at the ends of its sentences."""
    most = 3 * PADDING_CHARACTERS
    for passage in example.documents:
        if len(passage.text) <= most:
            yield passage
            continue
        start = 0
        for _, stop in sentences(passage.text):
            if stop - start >= PADDING_CHARACTERS:
                yield Passage(passage.title, passage.text[start:stop].strip()[:most])
                start = stop
        if rest := passage.text[start:].strip():
            yield Passage(passage.title, rest)


def fillers(items: Sequence[Item], padding: Sequence[Passage]) -> Iterator[Item]:
    """Yield a row's own items that are not gold, and then the padding, again and again if it runs out."""
    yield from (item for item in items if not item.is_gold)
    yield from (Item(passage, f"{PADDING}{number}") for number, passage in enumerate(cycle(padding)))


def placed(items: Sequence[Item], chosen: Sequence[Item], depths: Sequence[float]) -> list[Item]:
    """Put each document that has gold in it at its depth among the chosen fillers. A context keeps its own order."""
    kept = {item.span for item in chosen}
    of_row = by_document(item for item in items if item.is_gold or item.span in kept)
    with_gold = [document for document in of_row if any(item.is_gold for item in document)]
    documents = [document for document in of_row if document not in with_gold]
    documents += [[item] for item in chosen if item.span.startswith(PADDING)]
    n_fillers = len(documents)
    # The deepest goes in first, so that each index still counts fillers alone.
    for depth, gold in sorted(zip(depths, with_gold, strict=False), key=lambda pair: -pair[0]):
        documents.insert(round(depth * n_fillers), gold)
    return [item for document in documents for item in document]


def spaced(items: Iterable[Item]) -> list[Item]:
    """Put a space before each sentence that has none, for sentences that are taken out of their context."""
    return [replace(item, space_before=" ") if item.space_before == "" else item for item in items]


def depth_of_gold(items: Sequence[Item]) -> float | None:
    """Give the mean place of the gold among the items, from 0 for the first to 1 for the last."""
    places = [index for index, item in enumerate(items) if item.is_gold]
    if not places or len(items) == 1:
        return None
    return sum(places) / len(places) / (len(items) - 1)
