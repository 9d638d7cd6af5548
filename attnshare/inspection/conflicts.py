"""Find chunks that make the model give different answers. Each is put to it alone, so their order cannot matter.

A chunk bears on the question if it makes the question's own words likelier. Those that do are asked, and a chunk's
answer is the first new words of the reply that stand in the chunk: what the model makes up does not count. Two chunks
conflict if each lacks the other's answer, and both have much of the question's wording or bear strongly on it: a
passage on a nearby subject always has some answer of its own. Between near-copies one side's answer is enough, and
`copies` tries more.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, permutations

import networkx as nx
import numpy as np
from bm25s.stopwords import STOPWORDS_EN_PLUS

from attnshare.inspection import copies
from attnshare.prompt import Prompt
from attnshare.questions.prompts import Asker, Step, together
from attnshare.questions.wording import Passage
from attnshare.readers.chunks import Chunk
from attnshare.writing_systems import WORD, words

# Chosen on the tuning rows of experiments/inspection.
LEAST_RELEVANCE, STRONG_RELEVANCE = 0.5, 2.25  # nats a token of the question
OF_MOST_RELEVANT, ANSWER_WORDS, NEAR_COPY, ON_SUBJECT = 0.65, 3, 0.7, 0.8
CHANGED_ANSWER, AGAINST_REPLIES = -0.5, 1.0  # the score from `copies` that counts; and that outweighs equal replies
MOST_ASKED, BEGUN_TOKENS, FREE_TOKENS = 16, 10, 32
# Words that answer nothing: common ones, and those with which a model talks about our prompt.
EMPTY = {*STOPWORDS_EN_PLUS, "based", "provided", "search", "results", "information", "document", "answer", "question"}
EMPTY |= {"approximately", "given", "relevant", "according", "title", "list"}
EMPTY -= {"on", "off"}


@dataclass(frozen=True)
class Member:
    chunk: Chunk
    opposes: frozenset[str]  # ids; two members may agree with each other and oppose a third
    marked: list[tuple[str, bool]]  # its text in pieces, with a flag on its answer
    answer: str  # the model's, from this chunk alone


@dataclass(frozen=True)
class Conflicts:
    groups: list[list[Member]]
    compared: list[str]  # the ids of the chunks whose answers were compared
    verdict: str  # where there is no conflict


@dataclass(frozen=True)
class Answer:
    said: str
    words: list[str]  # those that count
    vocabulary: set[str]  # of its chunk

    def absent_from(self, other: "Answer") -> list[str]:
        return [word for word in self.words if word not in other.vocabulary]

    def copies(self, other: "Answer") -> bool:
        """Much the same words, with some replaced and not merely added."""
        one, two = self.vocabulary, other.vocabulary
        return 2 * len(one & two) >= NEAR_COPY * (len(one) + len(two)) and not (one <= two or two <= one)

    def opposes(self, other: "Answer") -> bool:
        ours, theirs = self.absent_from(other), other.absent_from(self)
        if ours and theirs and _numeric(ours) == _numeric(theirs):  # a year and a name can both be right
            return True
        return bool(ours or theirs) and self.copies(other)


def find_conflicts(asker: Asker, question: str, chunks: Sequence[Chunk]) -> Step[Conflicts]:
    if len(chunks) < 2:
        return Conflicts([], [], "not checked, as there is only one chunk")
    relevant, n_tokens = yield from _relevant(asker, question, chunks)
    if len(relevant) < 2:
        return Conflicts(
            [], [], f"not checked, as {'only one' if relevant else 'no'} chunk bears clearly on the question"
        )
    answers, graph = yield from _compared(asker, question, [chunk.passage for chunk in chunks], relevant, n_tokens)
    compared = [chunks[i].id for i in relevant if answers[i].words or i in graph]
    if len(compared) < 2:
        return Conflicts([], [], "not checked, as the model takes an answer from fewer than two chunks")

    def member(i: int) -> Member:
        marked = _marked(chunks[i], answers[i], [answers[j] for j in graph[i]])
        return Member(chunks[i], frozenset(chunks[j].id for j in graph[i]), marked, answers[i].said)

    groups = [list(map(member, group)) for group in sorted(map(sorted, nx.connected_components(graph)))]
    return Conflicts(groups, compared, f"none found among the {len(compared)} chunks that give an answer")


def _relevant(asker: Asker, question: str, chunks: Sequence[Chunk]) -> Step[tuple[dict[int, float], int]]:
    """The chunks that bear on the question, with how much; and the question's length in tokens."""
    prompts = [_asking(asker, question, own) for own in (*(chunk.passage for chunk in chunks), Passage("", ""))]
    *readings, unaided = yield prompts
    n_tokens = len(prompts[-1].answers[0])
    relevance = np.array([reading.log_probs[0] - unaided.log_probs[0] for reading in readings]) / n_tokens
    least = max(LEAST_RELEVANCE, OF_MOST_RELEVANT * relevance.max())
    leading = sorted(np.argsort(-relevance)[:MOST_ASKED].tolist())
    return {i: float(relevance[i]) for i in leading if relevance[i] >= least}, n_tokens


def _compared(
    asker: Asker, question: str, passages: Sequence[Passage], relevant: dict[int, float], n_tokens: int
) -> Step[tuple[dict[int, Answer], nx.Graph]]:
    """Each relevant passage's answer, and an edge for each pair that conflicts."""
    asked = set(words(question))
    spelt = min(n_tokens // max(len(words(question)), 1) // 4, 2)  # some scripts take a token a letter, and more room
    forms = ((True, BEGUN_TOKENS << spelt), (False, FREE_TOKENS << spelt))
    bare = {i: answer_of(question, passages[i], []) for i in relevant}
    alike = [(i, j) for i, j in permutations(relevant, 2) if bare[i].copies(bare[j])]
    phrases = {(i, j): copies.changed(passages[i].text, bare[j].vocabulary | EMPTY | asked) for i, j in alike}
    asking = [asker.answering(asker.text(question, [passages[i]], begun), n) for i in relevant for begun, n in forms]
    said, scores = yield from together([_said(asker, asking), copies.answering(asker, question, passages, phrases)])
    answers = {i: answer_of(question, passages[i], said[2 * n : 2 * n + 2]) for n, i in enumerate(relevant)}
    about = {i: len(_stems(asked - set(STOPWORDS_EN_PLUS)) & _stems(answers[i].vocabulary)) for i in relevant}
    graph = nx.Graph()
    for i, j in combinations(relevant, 2):
        on_subject = min(about[i], about[j]) >= ON_SUBJECT * max(about.values())
        comparable = on_subject or min(relevant[i], relevant[j]) >= STRONG_RELEVANCE or (i, j) in phrases
        changed = max(scores.get(pair, -np.inf) for pair in ((i, j), (j, i)))
        least = AGAINST_REPLIES if answers[i].words and answers[j].words else CHANGED_ANSWER
        if (comparable and answers[i].opposes(answers[j])) or changed >= least:
            graph.add_edge(i, j)
    return answers, graph


def _said(asker: Asker, prompts: list[Prompt]) -> Step[list[str]]:
    return list(map(asker.said, (yield prompts)))


def _stems(found: set[str]) -> set[str]:
    return {word[:4] for word in found}


def _asking(asker: Asker, question: str, passage: Passage) -> Prompt:
    """The question itself, as the answer to score."""
    text = asker.text(question, [passage])
    cut = text.spans["question"][0][0] - 1
    tokens = asker.tokenizer.tokens(
        replace(text, text=text.text[:cut], spans={}, literal=[(text.literal[0][0], cut)]), [f" {question}"]
    )
    return Prompt("The prompt", tokens.ids, answers=tokens.answers)


def answer_of(question: str, passage: Passage, replies: Sequence[str]) -> Answer:
    """What the replies name in the passage: the words that they share, or else the last one's.

    A passage with a single number needs no reply.
    """
    asked, vocabulary = set(words(question)), set(words(f"{passage.title} {passage.text}"))
    stems = {word[:5] for word in asked if not _numeric([word])}
    named = {}
    for reply in replies:
        sentence = re.split(r"(?<=[a-z0-9]{2})\. ", reply)[0]
        new = [word for word in dict.fromkeys(words(sentence)) if word not in EMPTY | asked and word[:5] not in stems]
        found = [word for word in new[:ANSWER_WORDS] if word in vocabulary]
        if found and 2 * len(found) >= len(new[:ANSWER_WORDS]):
            named[reply] = found
    if named:
        reply, found = named.popitem()
        shared = [word for word in found if all(word in own for own in named.values())]
        return Answer(reply, shared or found, vocabulary)
    numbers = [word for word in set(words(passage.text)) - asked if _numeric([word])]
    if len(numbers) == 1:
        return Answer(f"(nothing clear; its one number is {numbers[0]})", numbers, vocabulary)
    return Answer("(nothing that stands in it)", [], vocabulary)


def _numeric(found: Sequence[str]) -> bool:
    return any(word.lstrip("-")[:1].isdigit() for word in found)


def _marked(chunk: Chunk, answer: Answer, others: Sequence[Answer]) -> list[tuple[str, bool]]:
    """Its answer where the others lack it; or, in a near-copy that gave none, the words that differ."""
    wanted = {word for other in others for word in answer.absent_from(other) or answer.vocabulary - other.vocabulary}
    text, pieces, done = chunk.passage.text, [], 0
    for match in WORD.finditer(text):
        if wanted & set(words(match[0])):
            pieces += [(text[done : match.start()], False), (match[0], True)]
            done = match.end()
    return [*pieces, (text[done:], False)]
