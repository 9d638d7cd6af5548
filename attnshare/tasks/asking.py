"""Ask one question in each of its ways: read its short prompts, get each reply, trace it, and try the fixes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from attnshare.prompt import Prompt, Reading
from attnshare.question import Passage
from attnshare.questions.fixes import Fix
from attnshare.questions.prompts import Questioner, ReplyRule, document_spans, sharpened
from attnshare.questions.relevance import relevance
from attnshare.questions.rounds import Step, together
from attnshare.questions.source import Support, find_support
from attnshare.questions.wording import PADDING
from attnshare.share import REPLY_HEADS, TOP_K, Head
from attnshare.text import Text, Tokens


@dataclass(frozen=True)
class Documents:
    """What a fix works on: a case's documents, and the means to write the case again with others."""

    question: str
    passages: Sequence[Passage]  # in the order of the prompt
    rewritten: Callable[[Sequence[int | str]], "Case"]  # it takes what `Fix.choose` returns


@dataclass(frozen=True)
class Case:
    """One way of asking a question, which gives one trial."""

    condition: str
    text: Text
    columns: Mapping[str, Any] = field(default_factory=dict)  # they are added to the trial's row
    masks_padding: bool = False
    wording: str = ""  # cases that are worded alike share their short prompts
    is_stored: bool = True
    titles: Mapping[str, str] = field(default_factory=dict)  # what to call each document, by its span
    documents: Documents | None = None  # without them, no fix is tried on this case
    to_trace: Text | None = None  # the text with a span for each possible source, where `text` lacks some


class ShortTexts(NamedTuple):
    gold_alone: Text
    head_selection: Text


@dataclass(frozen=True)
class QuestionTexts:
    """Every prompt of one question, while it is still text."""

    questioner: Questioner
    answer: str | None  # the one whose log-probability is taken
    reply_rule: ReplyRule
    cases: Sequence[Case]
    shorts: Mapping[str, ShortTexts] = field(default_factory=dict)  # by wording; a question without gold has none

    def prompts(self, case: Case, name: str) -> list[Prompt]:
        """Make a case's prompts: the one that scores the answer, if there is an answer, and the one that replies."""
        prompts = [self.questioner.reply_prompt(case.text, self.reply_rule, name, case.masks_padding)]
        if self.answer is not None:
            prompts.insert(0, self.questioner.scoring_prompt(case.text, [self.answer], name, case.masks_padding))
        if length := case.columns.get("length"):
            return [replace(prompt, nominal_length=length) for prompt in prompts]
        return prompts


@dataclass(frozen=True)
class Trace:
    """Where a reply came from."""

    tokens: Tokens  # of the prompt, with a span for each document
    candidates: Sequence[str]  # the spans of the documents that the model could see
    source: str | None  # one of those
    support: Support


@dataclass(frozen=True)
class Outcome:
    """What the model did in one case."""

    case: Case
    scoring: Prompt | None
    scored: Reading | None
    replying: Prompt
    replied: Reading
    trace: Trace | None
    fix: Fix | None = None
    kept: Sequence[int | str] = ()  # the documents that the fix chose
    tokens_before: int = 0  # those that the fix ran to score the documents


class Asking:
    """One question on its way through the model. All prompts that can be known in advance are built at once."""

    def __init__(
        self, texts: QuestionTexts, index: int, traces: bool, fixes: Sequence[Fix], seed: Sequence[int]
    ) -> None:
        """`traces` says whether each reply's source is sought, and `seed` is for a fix that draws at random."""
        self.texts, self.traces, self.fixes, self.seed = texts, traces, fixes, seed
        self.name = f"question {index}"
        self._prompts = [texts.prompts(case, f"{self.name} ({case.condition})") for case in texts.cases]
        self._shorts = {
            wording: [
                texts.questioner.scoring_prompt(text, [texts.answer or ""], f"the short prompt of {self.name}")
                for text in pair
            ]
            for wording, pair in texts.shorts.items()
        }

    def run(self, heads: tuple[Head, ...]) -> Step[tuple[dict[str, list[Reading]], list[Outcome]]]:
        """Return the readings of each wording's ShortTexts, and the outcomes, of which the plain ones come first."""
        cases = self.texts.cases
        steps: list[Step[Any]] = [_read(prompts) for prompts in self._shorts.values()]
        steps += [self._ask(case, prompts, heads) for case, prompts in zip(cases, self._prompts, strict=True)]
        steps += [self._ask_with(fix, case, heads) for fix in self.fixes for case in cases if case.documents]
        results = yield from together(steps)
        return dict(zip(self._shorts, results, strict=False)), results[len(self._shorts) :]

    def _ask(self, case: Case, prompts: Sequence[Prompt], heads: tuple[Head, ...]) -> Step[Outcome]:
        *scoring, replying = prompts
        if self.traces:
            replying = replace(replying, watched=heads[:REPLY_HEADS])
        *scored, replied = yield [*scoring, replying]
        trace = None
        if self.traces:
            trace = yield from self._trace(case, replying, replied)
        return Outcome(case, next(iter(scoring), None), next(iter(scored), None), replying, replied, trace)

    def _trace(self, case: Case, replying: Prompt, replied: Reading) -> Step[Trace]:
        tokens = self.texts.questioner.tokenizer.tokens(case.to_trace or case.text)
        names = document_spans(tokens.spans)
        if case.masks_padding:
            names = [name for name in names if not name.startswith(PADDING)]
        spans = [tokens.spans[name] for name in names]
        support = yield from find_support(self.texts.questioner, replying, replied, spans)
        return Trace(tokens, names, None if support.source is None else names[support.source], support)

    def _ask_with(self, fix: Fix, case: Case, heads: tuple[Head, ...]) -> Step[Outcome]:
        """Ask a case again with a fix. All fixes score with the same prompts, which share the plain case's prefill."""
        questioner, documents = self.texts.questioner, case.documents
        assert documents
        scores = None
        tokens_before = 0
        if fix.needs_scores:
            scores = yield from relevance(questioner, case.text, heads[:TOP_K])
            tokens_before = questioner.tokenizer.count(case.text)
        kept = fix.choose(documents.question, documents.passages, scores, self.seed)
        fixed = documents.rewritten(kept)
        prompts = self.texts.prompts(fixed, f"{self.name} ({case.condition}, {fix.name})")
        if fix.sharpens_by:
            prompts = [sharpened(prompt, questioner, fixed.text, fix.sharpens_by) for prompt in prompts]
        outcome = yield from self._ask(fixed, prompts, heads)
        return replace(outcome, fix=fix, kept=kept, tokens_before=tokens_before)


def _read(prompts: list[Prompt]) -> Step[list[Reading]]:
    return (yield prompts)
