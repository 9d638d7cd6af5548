"""Find chunks that draw the question's attention and support different answers.

Two chunks may differ in many ways that do not matter. So the words that differ are put to the model
as the answer, with their chunk alone in the prompt. Their support is their log-probability, plus
what they gain over a blank question: high only for words that are likely, and likely because of the question.

Between near-copies, one side's support is enough. Chunks that are worded differently must both draw
much attention, both speak of what is asked, and both support an answer that the other lacks.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import networkx as nx
import numpy as np

from attnshare.documents.asking import BLANK, Asker
from attnshare.documents.chunks import Chunk
from attnshare.documents.differences import Words, changes, overlap, replacements

# Chosen on the tuning questions of experiments/inspection.
LEADERS = 4
LEADER_SHARE, REWORDED_SHARE = 0.3, 0.5  # of the first chunk's
NEAR_COPY, MOST_COPIES = 0.6, 8
COPY_SUPPORT, REWORDED_SUPPORT = -2.0, 2.0  # nats
BRIEF_TOKENS = 10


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
    order = np.argsort(-shares, kind="stable").tolist()
    leaders = [i for i in order[:LEADERS] if shares[i] >= LEADER_SHARE * shares.max()]
    copies = {
        (min(i, j), max(i, j))
        for i in leaders
        for j in [j for j in order if j != i and overlap(words[i], words[j]) >= NEAR_COPY][:MOST_COPIES]
        if _about(asked, chunks[i]) == _about(asked, chunks[j])  # records of one form, on different subjects, agree
    }
    strong = sorted(i for i in leaders if shares[i] >= REWORDED_SHARE * shares.max())
    reworded = [
        (i, j)
        for i, j in combinations(strong, 2)
        if (i, j) not in copies and min(len(_about(asked, chunks[k])) for k in (i, j)) >= 0.75 * len(asked.content)
    ]
    phrases = {
        (i, j): replacements(words[i], words[j], asked) for pair in sorted(copies) for i, j in (pair, pair[::-1])
    }
    phrases |= dict(_rival_answers(asker, asked, chunks, words, reworded))
    support = _support(asker, question, chunks, phrases)

    graph = nx.Graph()
    graph.add_edges_from((i, j) for i, j in copies if max(support[i, j], support[j, i]) >= COPY_SUPPORT)
    graph.add_edges_from((i, j) for i, j in reworded if min(support[i, j], support[j, i]) >= REWORDED_SUPPORT)
    readings = asker.read([asker.answering(question, [chunks[i].passage]) for i in graph])
    members = {}
    for i, reading in zip(graph, readings, strict=True):
        differing = {k for j in graph[i] for own, _ in changes(words[i], words[j]) for k in own}
        opposes = frozenset(chunks[j].id for j in graph[i])
        members[i] = Member(chunks[i], opposes, words[i].marked(differing), asker.said(reading))
    return [[members[i] for i in group] for group in sorted(map(sorted, nx.connected_components(graph)))]


def _about(asked: Words, chunk: Chunk) -> set[str]:
    """The question's words that the chunk has, in any inflection that keeps their first letters."""
    stems = {word[:4] for word in Words(f"{chunk.passage.title} {chunk.passage.text}").plain}
    return {word for word in asked.content if word[:4] in stems}


def _rival_answers(
    asker: Asker, asked: Words, chunks: Sequence[Chunk], words: Sequence[Words], pairs: Sequence[tuple[int, int]]
) -> Iterator[tuple[tuple[int, int], list[str]]]:
    """Each side's own brief answer, where it comes from that chunk and is of a kind with the other's."""
    involved = sorted({i for pair in pairs for i in pair})
    readings = asker.read([asker.briefly(asked.text, chunks[i].passage, BRIEF_TOKENS) for i in involved])
    answers = {}
    for i, reading in zip(involved, readings, strict=True):
        said = Words(asker.said(reading))
        answers[i] = next((m[0] for m in said.found if m[0].lower() in words[i].content - asked.content), "")
    for pair in pairs:
        alike = len({bool(re.search(r"\d", answers[i])) for i in pair}) == 1
        for i, j in (pair, pair[::-1]):
            yield (i, j), [answers[i]] if alike and answers[i] and answers[i].lower() not in words[j].plain else []


def _support(
    asker: Asker, question: str, chunks: Sequence[Chunk], phrases: dict[tuple[int, int], list[str]]
) -> dict[tuple[int, int], float]:
    """For each (i, j): the best support that chunk i gives to one of its phrases."""
    tried = [(pair, own) for pair, own in phrases.items() if own]
    readings = asker.read(
        [asker.briefly(text, chunks[i].passage, answers=own) for (i, _), own in tried for text in (question, BLANK)]
    )
    support = dict.fromkeys(phrases, -np.inf)
    for (pair, _), asked, blank in zip(tried, readings[::2], readings[1::2], strict=True):
        support[pair] = max(2 * a - b for a, b in zip(asked.log_probs, blank.log_probs, strict=True))
    return support
