"""Lay a row's documents out in a prompt: which are gold, and where they stand among padding of a given length."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from attnshare.model.tokenizer import Part
from attnshare.questions.wording import Passage, document
from attnshare.readers.rows import Example
from attnshare.tasks.question_task import GOLD, ITEM, PADDING
from attnshare.writing_systems import sentences

LONGEST_PADDING = 600  # characters in a passage that is cut from another row's context


@dataclass(frozen=True, slots=True)
class Item:
    """A document, or a sentence of a row's one context."""

    passage: Passage
    span: str
    lead: str | None = None  # in a context: the white space before it

    @property
    def gold(self) -> bool:
        return self.span.startswith(GOLD)


def marked_golds(example: Example) -> list[int] | None:
    """None where the row marks nothing."""
    marks = next((own for own in (example.marks, example.bearing) if any(own)), example.marks or example.bearing)
    return list(dict.fromkeys([*example.hops, *(i for i, mark in enumerate(marks) if mark)])) if marks else None


def items_of(example: Example, rng: Callable[[], np.random.Generator]) -> list[Item]:
    passages: Sequence[Passage] = example.documents
    leads: Sequence[str | None] = [None] * len(passages)
    if example.one_context:
        text = passages[0].text
        places = sentences(text)
        leads = [text[done:start] for (_, done), (start, _) in zip([(0, 0), *places], places, strict=False)]
        passages = [Passage("", text[start:stop]) for start, stop in places]
    if (golds := marked_golds(example)) is None:
        stated = [answer for answer in example.answers if answer.strip(" .").lower() not in ("yes", "no")]
        golds = [i for i, passage in enumerate(passages) if passage.states(stated)]
        if not golds and example.one_context and example.documents[0].states(stated):  # across a sentence's end
            passages, leads, golds = example.documents, [""], [0]
    names = {i: f"{GOLD}{hop}" for hop, i in enumerate(golds)}
    items = [
        Item(own, names.get(i, f"{ITEM}{i}"), lead) for i, (own, lead) in enumerate(zip(passages, leads, strict=True))
    ]
    return [items[i] for i in rng().permutation(len(items))] if example.shuffle else items


def as_padding(example: Example) -> Iterator[Passage]:
    """A long passage is cut at the ends of its sentences. Of a stretch that has none, the beginning serves."""
    most = 3 * LONGEST_PADDING
    for passage in example.documents:
        if len(passage.text) <= most:
            yield passage
            continue
        start = 0
        for _, stop in sentences(passage.text):
            if stop - start >= LONGEST_PADDING:
                yield Passage(passage.title, passage.text[start:stop].strip()[:most])
                start = stop
        if rest := passage.text[start:].strip():
            yield Passage(passage.title, rest)


def grouped(items: Iterable[Item]) -> list[list[Item]]:
    """By document."""
    documents: list[list[Item]] = []
    for item in items:
        if item.lead is None or not documents or documents[-1][-1].lead is None:
            documents.append([])
        documents[-1].append(item)
    return documents


def rendered(items: Iterable[Item], template: str) -> list[list[Part]]:
    documents = []
    for index, own in enumerate(grouped(items), 1):
        inner: list[Part] = [part for item in own for part in (item.lead or "", (item.passage.text, item.span))][1:]
        documents.append(document(index, own[0].passage, own[0].span if own[0].lead is None else inner, template))
    return documents


def fillers(items: Sequence[Item], padding: Sequence[Passage]) -> Iterator[Item]:
    """The row's own other items, then other rows' passages, round again if they run out."""
    yield from (item for item in items if not item.gold)
    yield from (Item(passage, f"{PADDING}{i}") for i, passage in enumerate(cycle(padding)))


def placed(items: Sequence[Item], chosen: Sequence[Item], depths: Sequence[float]) -> list[Item]:
    """Each document with gold in it goes to its depth among the chosen fillers. A context keeps its order."""
    kept = {item.span for item in chosen}
    own = grouped(item for item in items if item.gold or item.span in kept)
    golden = [document for document in own if any(item.gold for item in document)]
    documents = [document for document in own if document not in golden] + [
        [i] for i in chosen if i.span.startswith(PADDING)
    ]
    n = len(documents)
    for depth, gold in sorted(zip(depths, golden, strict=False), key=lambda pair: -pair[0]):
        documents.insert(round(depth * n), gold)
    return [item for document in documents for item in document]


def spaced(items: Iterable[Item]) -> list[Item]:
    """Sentences out of their context, each after a space."""
    return [item if item.lead is None else replace(item, lead=item.lead or " ") for item in items]
