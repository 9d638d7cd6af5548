"""Find chunks that give different answers. Each is read alone, so their order cannot matter.

1. A reranker picks the chunks that bear on the question, and a reader takes each one's answer out of it.
2. Two chunks conflict if their answers differ by the judge's rules, and each chunk lacks the other's. Where the reader
   or the reranker is less sure, the conflict is merely possible.
3. Near-copies also conflict if the words in which they differ are the answer (see `copies`). The reader knows only
   English, and this rule holds in any language.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations

import networkx as nx
import numpy as np

from attnshare.errors import AttnshareError
from attnshare.inspection import copies, reader
from attnshare.inspection.reader import Extract
from attnshare.judging.judge import JUDGES, OTHER_SCRIPT
from attnshare.judging.matching import states
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.question import Document, Question
from attnshare.questions import reranking
from attnshare.questions.pool import Pool
from attnshare.questions.style import Style
from attnshare.rounds import Step
from attnshare.writing_systems import WORD, words

# The thresholds were chosen on the tuning rows of experiments/inspection. The first two pairs are for a conflict, and
# then for a possible one.
SURE, LIKELY = 6.0, 4.0  # the reader's log-odds of an answer
CLOSE, NEAR = 4.0, 6.0  # how far the reranker's score may lie below the best
CHANGED_ANSWER, CHANGED_UNREAD = 1.5, -0.5  # the score from `copies` that counts, in English and in other scripts
MOST_READ = 24


@dataclass(frozen=True)
class Member:
    """One chunk of a conflict."""

    chunk: Document
    opposes: frozenset[str]  # ids; two members may agree with each other and oppose a third
    marked: list[tuple[str, bool]]  # its text in pieces, with a flag on those that are its answer
    answer: str  # what it says in answer to the question

    @property
    def id(self) -> str:
        return str(self.chunk.id)


@dataclass(frozen=True)
class Conflicts:
    groups: list[list[Member]]
    compared: list[str]  # the ids of the chunks whose answers were compared
    verdict: str  # what to say if there is no conflict
    possible: Sequence[list[Member]] = ()  # groups for which the evidence is weaker


def find_conflicts(question: Question, tokenizer: PromptTokenizer) -> Step[Conflicts]:
    chunks = question.documents
    question = Question(question.text_with_options, chunks)
    if len(chunks) < 2:
        return Conflicts([], [], "not checked, as there is only one chunk")
    behind, answers = _read(question, tokenizer)

    graph = nx.Graph()
    agreeing = set()
    for one, other in combinations(answers, 2):
        if _agree(question.text, answers[one].text, answers[other].text):
            agreeing |= {(one, other), (other, one)}
        elif not states(chunks[one].text, [answers[other].text]) and not states(
            chunks[other].text, [answers[one].text]
        ):
            is_sure = min(answers[one].score, answers[other].score) >= SURE
            graph.add_edge(one, other, is_clear=is_sure and max(behind[one], behind[other]) <= CLOSE)

    pairs = [pair for pair in permutations(behind, 2) if pair not in agreeing]
    changes = {pair: copies.changes_between(question.text, *(chunks[index] for index in pair)) for pair in pairs}
    scores = yield from copies.scores_as_answer(question, Style(tokenizer, tokenizer.uses_chat(None)), changes)
    is_unread = OTHER_SCRIPT.search(question.text)
    for pair, score in scores.items():
        if score >= (CHANGED_UNREAD if is_unread else CHANGED_ANSWER) and max(behind[index] for index in pair) <= CLOSE:
            graph.add_edge(*pair, is_clear=True)
        elif not graph.has_edge(*pair) and is_unread:
            graph.add_edge(*pair, is_clear=False)
    return _grouped(graph, chunks, answers)


def _read(question: Question, tokenizer: PromptTokenizer) -> tuple[dict[int, float], dict[int, Extract]]:
    """Give, for each chunk that bears on the question, how far it lies behind the best one. Give the answers too."""
    chunks = question.documents
    by_words = Pool(chunks).scores(question.text)
    places = sorted(sorted(range(len(chunks)), key=lambda index: (-by_words[index], chunks[index].text))[:MOST_READ])
    if OTHER_SCRIPT.search(question.text):
        return dict.fromkeys(places, 0.0), {}
    try:
        scores = reranking.rerank_scores(question.with_documents(chunks[index] for index in places))
        behind = {index: gap for index, gap in zip(places, np.max(scores) - scores, strict=True) if gap <= NEAR}
        found = reader.extracts(question.text, [chunks[index] for index in behind])
    except AttnshareError as error:
        tokenizer.warn_once(f"Only near-copies are checked for conflicts. {error}")
        return dict.fromkeys(places, 0.0), {}
    return behind, {index: extract for index, extract in zip(behind, found, strict=True) if extract.score >= LIKELY}


def _agree(question: str, one: str, other: str) -> bool:
    cases = [(Question(question, answers=(answer,)), reply) for answer, reply in ((one, other), (other, one))]
    return any(JUDGES["words"].verdicts(cases))


def _grouped(graph: nx.Graph, chunks: Sequence[Document], answers: Mapping[int, Extract]) -> Conflicts:
    compared = [str(chunks[index].id) for index in sorted({*answers, *graph})]
    if len(compared) < 2:
        return Conflicts([], [], "not checked, as fewer than two chunks give a clear answer")

    def member(index: int, opponents: list[int]) -> Member:
        theirs = [set(words(chunks[other].text)) for other in opponents]
        own = set(words(answers[index].text if index in answers else chunks[index].text))
        marked = _marked(chunks[index].text, own - set.intersection(*theirs) or own)
        said = answers[index].text if index in answers else " ".join(text for text, is_marked in marked if is_marked)
        return Member(chunks[index], frozenset(str(chunks[other].id) for other in opponents), marked, said)

    def groups_of(edges: nx.Graph) -> list[list[Member]]:
        components = sorted(map(sorted, nx.connected_components(edges)))
        return [[member(index, list(edges[index])) for index in component] for component in components]

    clear = nx.Graph([(one, other) for one, other, is_clear in graph.edges(data="is_clear") if is_clear])
    joined = {pair for component in nx.connected_components(clear) for pair in permutations(component, 2)}
    weaker = nx.Graph([pair for pair in graph.edges if pair not in joined])
    verdict = f"none {'clear' if weaker else 'found'} among the {len(compared)} chunks that give an answer"
    return Conflicts(groups_of(clear), compared, verdict, groups_of(weaker))


def _marked(text: str, wanted: set[str]) -> list[tuple[str, bool]]:
    """Cut a chunk's text into pieces, and flag these words."""
    pieces = []
    done = 0
    for match in WORD.finditer(text):
        if wanted & set(words(match[0])):
            pieces += [(text[done : match.start()], False), (match[0], True)]
            done = match.end()
    return [*pieces, (text[done:], False)]
