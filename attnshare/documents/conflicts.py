"""Find chunks that draw the question's attention and support different answers.

Two chunks may differ in many ways that do not matter. So the words that differ are put to the model
as the answer, with their chunk alone in the prompt. Their support is their log-probability, plus
what they gain over a blank question: high only for words that are likely, and likely because of the question.

One side's support is enough. Chunks that are worded differently must also both draw much attention,
both speak of what is asked, and each lack the other's best-supported answer.
A passage on a nearby subject always has some name or date that the question makes likely. So where
either lacks a word of the question, each answer needs support, and the model must give it of its own accord.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import networkx as nx
import numpy as np

from attnshare.documents.asking import BLANK, Asker
from attnshare.documents.chunks import Chunk
from attnshare.documents.differences import Words, candidates, changes, has_digit, overlap, replacements

# Chosen on the tuning questions of experiments/inspection.
LEADERS = 4
LEADER_SHARE, REWORDED_SHARE = 0.3, 0.4  # of the first chunk's
NEAR_COPY, MOST_COPIES = 0.6, 8
ON_SUBJECT = 0.65  # of the question's words
SUPPORT = -0.5  # nats


class Answer(NamedTuple):
    support: float
    phrase: str

    def is_in(self, text: Words) -> bool:
        return self.phrase.lower() in text.plain


@dataclass(frozen=True)
class Member:
    chunk: Chunk
    opposes: frozenset[str]  # ids; two members may agree with each other and oppose a third
    marked: list[tuple[str, bool]]  # its text in pieces, with a flag on those that differ
    answer: str  # the model's, from this chunk alone

    @property
    def differing(self) -> list[str]:
        return list(dict.fromkeys(text for text, differs in self.marked if differs))


def find_conflicts(asker: Asker, question: str, chunks: Sequence[Chunk], shares: np.ndarray) -> list[list[Member]]:
    asked, words = Words(question), [Words(chunk.passage.text) for chunk in chunks]
    about = [_about(asked, chunk) for chunk in chunks]
    order = np.argsort(-shares, kind="stable").tolist()
    leaders = [i for i in order[:LEADERS] if shares[i] >= LEADER_SHARE * shares.max()]
    copies = {
        (min(i, j), max(i, j))
        for i in leaders
        for j in [j for j in order if j != i and overlap(words[i], words[j]) >= NEAR_COPY][:MOST_COPIES]
        if about[i] == about[j]  # records of one form, on different subjects, agree
    }
    strong = sorted(i for i in leaders if shares[i] >= REWORDED_SHARE * shares.max())
    reworded = [
        (i, j)
        for i, j in combinations(strong, 2)
        if (i, j) not in copies and min(len(about[i]), len(about[j])) >= ON_SUBJECT * len(asked.content)
    ]
    sides = [side for pair in sorted(copies) for side in (pair, pair[::-1])]
    changed = _best(asker, question, chunks, {(i, j): replacements(words[i], words[j], asked) for i, j in sides})
    own = _best(asker, question, chunks, {(i, i): candidates(words[i], asked) for pair in reworded for i in pair})

    certain = [(i, j) for i, j in sides if changed[i, j].support >= SUPPORT]
    possible = [(i, j) for i, j in reworded if _opposed(own[i, i], own[j, j], words[i], words[j])]
    involved = sorted({i for pair in certain + possible for i in pair})
    readings = asker.read([asker.answering(question, [chunks[i].passage]) for i in involved])
    said = dict(zip(involved, map(asker.said, readings), strict=True))
    graph = nx.Graph()
    graph.add_edges_from(certain)
    volunteered = {i for (i, _), best in own.items() if best.support >= SUPPORT and best.is_in(Words(said.get(i, "")))}
    graph.add_edges_from((i, j) for i, j in possible if about[i] == about[j] == asked.content or {i, j} <= volunteered)
    members = {}
    for i in graph:
        differing = {k for j in graph[i] for changed_words, _ in changes(words[i], words[j]) for k in changed_words}
        opposes = frozenset(chunks[j].id for j in graph[i])
        members[i] = Member(chunks[i], opposes, words[i].marked(differing), said[i])
    return [[members[i] for i in group] for group in sorted(map(sorted, nx.connected_components(graph)))]


def _about(asked: Words, chunk: Chunk) -> set[str]:
    """The question's words that the chunk has, in any inflection that keeps their first letters."""
    stems = {word[:4] for word in Words(f"{chunk.passage.title} {chunk.passage.text}").plain}
    return {word for word in asked.content if word[:4] in stems}


def _opposed(one: Answer, other: Answer, one_text: Words, other_text: Words) -> bool:
    return (
        max(one.support, other.support) >= SUPPORT
        and bool(one.phrase and other.phrase)
        and not one.is_in(other_text)
        and not other.is_in(one_text)
        and has_digit(one.phrase) == has_digit(other.phrase)  # a year and a name can both be right
    )


def _best(
    asker: Asker, question: str, chunks: Sequence[Chunk], phrases: dict[tuple[int, int], list[str]]
) -> dict[tuple[int, int], Answer]:
    """For each (i, j): the phrase that chunk i, alone in the prompt, supports most."""
    tried = [(pair, own) for pair, own in phrases.items() if own]
    readings = asker.read(
        [asker.scoring(text, [chunks[i].passage], own) for (i, _), own in tried for text in (question, BLANK)]
    )
    best = dict.fromkeys(phrases, Answer(-np.inf, ""))
    for (pair, own), asked, blank in zip(tried, readings[::2], readings[1::2], strict=True):
        best[pair] = max(map(Answer, 2 * np.array(asked.log_probs) - blank.log_probs, own))
    return best
