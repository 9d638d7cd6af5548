"""Find chunks that make the model give different answers. Each is put to it alone, so their order cannot matter.

1. A chunk bears on the question if it makes the question's own words likelier.
2. The question is asked with each such chunk, which gives the chunk's answer (see `answers`).
3. Two chunks conflict if each lacks the other's answer, and both bear strongly on the question. If they only have much
   of its wording, the conflict is merely possible, because a passage on a nearby subject has some answer of its own.
4. Near-copies also conflict if the words in which they differ are the answer (see `copies`).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, permutations

import networkx as nx
import numpy as np

from attnshare.inspection import copies
from attnshare.inspection.answers import EMPTY_WORDS, STOP_WORDS, ChunkAnswer, answer_of
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Prompt
from attnshare.question import Document, Question
from attnshare.questions.ask import ask
from attnshare.questions.rounds import Step, together
from attnshare.questions.style import LEAD_IN, Style
from attnshare.writing_systems import WORD, words

# The thresholds were chosen on the tuning rows of experiments/inspection.
LEAST_BEARING, STRONG_BEARING = 0.5, 2.25  # nats for each token of the question
OF_STRONGEST = 0.65  # a chunk must bear on the question this much, relative to the one that bears most
ON_SUBJECT = 0.8  # and have this much of the question's wording, relative to the one that has most
CHANGED_ANSWER = -0.5  # the score from `copies` at which a changed phrase counts as the answer
AGAINST_REPLIES = 1.0  # the score that it needs where both chunks gave an answer
MOST_ASKED = 16
NO_PASSAGE = Document(None, "", "")
LED_IN_TOKENS, FREE_TOKENS = 10, 32  # of a reply with a lead-in, and of one without


@dataclass(frozen=True)
class Member:
    """One chunk of a conflict."""

    chunk: Document
    opposes: frozenset[str]  # ids; two members may agree with each other and oppose a third
    marked: list[tuple[str, bool]]  # its text in pieces, with a flag on those that are its answer
    answer: str  # the model's reply with this chunk alone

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
    """Look for conflicts among a question's documents. The thresholds hold for one style, so that is always used."""
    chunks = question.documents
    question = Question(question.text_with_options, chunks)
    style = Style(tokenizer, tokenizer.uses_chat(None), lead_in="", stop=("\n",))
    if len(chunks) < 2:
        return Conflicts([], [], "not checked, as there is only one chunk")
    bearing = yield from _bearing(question, style)
    if len(bearing) < 2:
        how_many = "only one" if bearing else "no"
        return Conflicts([], [], f"not checked, as {how_many} chunk bears clearly on the question")
    answers, graph = yield from _compare(question, style, bearing)
    compared = [str(chunks[index].id) for index in bearing if answers[index].words or index in graph]
    if len(compared) < 2:
        return Conflicts([], [], "not checked, as the model takes an answer from fewer than two chunks")

    def member(index: int, opponents: list[int]) -> Member:
        marked = _marked(chunks[index].text, answers[index], [answers[other] for other in opponents])
        opposes = frozenset(str(chunks[other].id) for other in opponents)
        return Member(chunks[index], opposes, marked, answers[index].reply)

    def groups_of(edges: nx.Graph) -> list[list[Member]]:
        components = sorted(map(sorted, nx.connected_components(edges)))
        return [[member(index, list(edges[index])) for index in component] for component in components]

    clear = nx.Graph([(one, other) for one, other, is_clear in graph.edges(data="is_clear") if is_clear])
    joined = {pair for component in nx.connected_components(clear) for pair in permutations(component, 2)}
    weaker = nx.Graph([pair for pair in graph.edges if pair not in joined])
    verdict = f"none {'clear' if weaker else 'found'} among the {len(compared)} chunks that give an answer"
    return Conflicts(groups_of(clear), compared, verdict, groups_of(weaker))


def _question_prompt(question: str, style: Style, passage: Document) -> Prompt:
    """Make the prompt that scores the question itself, as the words that follow a passage."""
    text = style.write(Question(question, (passage,)))
    cut = text.spans["question"][0][0] - 1
    before = replace(text, text=text.text[:cut], spans={}, literal=[(text.literal[0][0], cut)])
    tokens = style.tokenizer.tokens(before, [f" {question}"])
    return Prompt("The prompt", tokens.ids, answers=tokens.answers)


def _bearing(question: Question, style: Style) -> Step[dict[int, float]]:
    """Find the passages that bear on the question, with the nats that each adds to a token of it."""
    prompts = [_question_prompt(question.text, style, passage) for passage in (*question.documents, NO_PASSAGE)]
    *readings, unaided = yield prompts
    gains = np.array([reading.log_probs[0] - unaided.log_probs[0] for reading in readings])
    gains /= len(prompts[-1].answers[0])
    least = max(LEAST_BEARING, OF_STRONGEST * gains.max())
    strongest = sorted(np.argsort(-gains)[:MOST_ASKED].tolist())
    return {index: float(gains[index]) for index in strongest if gains[index] >= least}


def _replies(question: str, style: Style, passage: Document) -> Step[list[str]]:
    """Ask the question with one passage, once with a lead-in and once without."""
    n_tokens = len(_question_prompt(question, style, NO_PASSAGE).answers[0])
    # Some scripts take a token for each letter, and their replies need more room.
    room = 2 ** min(n_tokens // max(len(words(question)), 1) // 4, 2)
    led_in = replace(style, lead_in=LEAD_IN, max_new_tokens=room * LED_IN_TOKENS)
    free = replace(style, max_new_tokens=room * FREE_TOKENS)
    answers = yield from together([ask(Question(question, (passage,)), one) for one in (led_in, free)])
    return [answer.reply.strip() for answer in answers]


def _compare(
    question: Question, style: Style, bearing: dict[int, float]
) -> Step[tuple[dict[int, ChunkAnswer], nx.Graph]]:
    """Get the answer of each passage that bears on the question, and a graph with an edge for each conflict."""
    asked, passages = set(words(question.text)), question.documents
    unasked = {index: answer_of(question.text, passages[index], []) for index in bearing}
    changes = {
        (one, other): copies.changed_phrases(passages[one].text, unasked[other].vocabulary | EMPTY_WORDS | asked)
        for one, other in permutations(bearing, 2)
        if unasked[one].is_near_copy_of(unasked[other])
    }
    asking = [_replies(question.text, style, passages[index]) for index in bearing]
    *replies, scores = yield from together([*asking, copies.scores_as_answer(question, style, changes)])
    answers = {
        index: answer_of(question.text, passages[index], two) for index, two in zip(bearing, replies, strict=True)
    }

    wording = {index: len(_stems(asked - STOP_WORDS) & _stems(answers[index].vocabulary)) for index in bearing}
    graph = nx.Graph()
    for one, other in combinations(bearing, 2):
        are_opposed = answers[one].opposes(answers[other])
        both_bear_strongly = min(bearing[one], bearing[other]) >= STRONG_BEARING
        are_on_subject = min(wording[one], wording[other]) >= ON_SUBJECT * max(wording.values())
        change_score = max(scores.get((one, other), -np.inf), scores.get((other, one), -np.inf))
        least_score = AGAINST_REPLIES if answers[one].words and answers[other].words else CHANGED_ANSWER
        if (are_opposed and both_bear_strongly) or change_score >= least_score:
            graph.add_edge(one, other, is_clear=True)
        elif are_opposed and (are_on_subject or (one, other) in changes):
            graph.add_edge(one, other, is_clear=False)
    return answers, graph


def _stems(some_words: set[str]) -> set[str]:
    return {word[:4] for word in some_words}


def _marked(text: str, answer: ChunkAnswer, opponents: Sequence[ChunkAnswer]) -> list[tuple[str, bool]]:
    """Cut a chunk's text into pieces, and flag its answer.

    In a near-copy that gave none, flag the words that differ.
    """
    wanted: set[str] = set()
    for other in opponents:
        wanted.update(answer.absent_from(other) or answer.vocabulary - other.vocabulary)
    pieces = []
    done = 0
    for match in WORD.finditer(text):
        if wanted & set(words(match[0])):
            pieces += [(text[done : match.start()], False), (match[0], True)]
            done = match.end()
    return [*pieces, (text[done:], False)]
