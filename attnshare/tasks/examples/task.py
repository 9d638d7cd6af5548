"""Run a user's own rows or a benchmark's: as given, with the gold alone, closed-book, and padded to any length."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from attnshare.errors import AttnshareError
from attnshare.judging.judge import PUBLISHED, FunctionJudge
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.question import RULER_REPLY_TOKENS, Example, Passage, WholePrompt
from attnshare.questions.padding import Pool
from attnshare.questions.prompts import Questioner, ReplyRule
from attnshare.questions.wording import (
    GOLD,
    LEAD_IN,
    Item,
    Wording,
    as_items,
    right_answers,
    with_options,
)
from attnshare.readers.data.source import answerable
from attnshare.results import migrations as format_1
from attnshare.share import SELECTION_DISTRACTORS
from attnshare.tasks.asking import Case, QuestionTexts, ShortTexts
from attnshare.tasks.examples import arrangement
from attnshare.tasks.examples.cases import CaseWriter
from attnshare.tasks.examples.labels import with_typed_labels
from attnshare.tasks.examples.padded import Padder, pool_of
from attnshare.tasks.examples.settings import SLOT_FILLERS, ExampleSettings
from attnshare.tasks.examples.whole_prompts import ruler_score, whole_prompt_texts
from attnshare.tasks.question_columns import without_gold
from attnshare.tasks.question_task import CLOSED_BOOK, ORACLE, haystack_numbers, surely_fits
from attnshare.tasks.task import Row, Unit, first, haystack_number

log = logging.getLogger(__name__)
REPLY_TOKENS = 100
CHARACTERS_A_TOKEN, MOST_CHARACTERS_A_TOKEN = 4, 8
# Each purpose draws from a generator of its own, seeded by [seed, haystack, purpose]. Head selection has purpose 1.
PADDING_ORDER, SHUFFLE, DEPTHS = 2, 3, 4


@dataclass(frozen=True, slots=True)
class RowToRun:
    """The item of a unit. It refers to the whole pool until it is packed, and then holds only the padding it needs."""

    example: Example
    haystack: int
    pool: Pool | None
    padding: tuple[Passage, ...] = ()

    @property
    def where(self) -> str:
        return self.example.where


class Examples(ExampleSettings):
    def _examples(self) -> list[list[Example]]:
        """Read the rows to run, in one list for each file."""
        files = []
        for examples in self.data.examples(self.fields, may_lack_answers=True):
            if self.judge == PUBLISHED:  # the folders of that rule heeded neither options, offsets nor such marks
                examples = [
                    replace(
                        example,
                        choices=None,
                        answer_start=None,
                        is_unanswerable=example.is_unanswerable and not example.answers,
                    )
                    for example in examples
                ]
            files.append(with_typed_labels(answerable(examples), self.stored_columns()))
        return files

    def units(self) -> list[Unit]:
        files = self._examples()
        every = [example for in_turn in zip_longest(*files) for example in in_turn if example]
        chosen = every[: sum(len(first(examples, self.trials, self.data)) for examples in files)]
        if self.lengths and len(every) == 1 and not every[0].whole:
            raise AttnshareError(f"Padding comes from other rows' passages, and {self.data} has one row.")
        if self.lengths and not every[0].answers:
            raise AttnshareError(f"{self.data} has no answers, so padding could hold them unseen. Drop lengths.")
        pool = pool_of(every)
        rows = [RowToRun(*numbered, pool) for numbered in zip(chosen, haystack_numbers(chosen), strict=True)]
        has_gold = [bool(row.example.whole) or any(item.is_gold for item in self._items(row)) for row in rows]
        if chosen[0].answers:
            _note_gold(chosen, has_gold)
        else:
            log.warning(
                f"{self.data} has no answers, so each question gets a reply, a source and a confidence. "
                "If a column holds them, name it with --field answer=COLUMN."
            )
        return [self._unit(index, row, has_gold[index]) for index, row in enumerate(rows)]

    def _unit(self, index: int, row: RowToRun, has_gold: bool) -> Unit:
        example = row.example
        if example.whole:
            return self._whole_prompt_unit(index, row, example.whole)
        if self.filler in SLOT_FILLERS:
            raise AttnshareError(f"{example.where} is padded with other rows' passages, so filler is random or bm25.")
        size = sum(len(passage.text) for passage in example.documents) // CHARACTERS_A_TOKEN
        lengths = self.lengths if has_gold and self.lengths else ()
        n_baselines = (2 if has_gold else 1) if example.answers else 0
        n_fixable = 1 + len(lengths) if "padded" in self.conditions else 1
        trials = n_baselines + 1 + len(lengths) * len(self.conditions) + n_fixable * len(self.fix)
        tokens = 2 * size + sum(lengths) + 200 + len(self.fix) * (size + sum(lengths)) // 2
        return Unit(0, index, trials, tokens, row, per_group=2, length=max([size, *lengths]))

    def _whole_prompt_unit(self, index: int, row: RowToRun, whole: WholePrompt) -> Unit:
        where, ruler = row.example.where, row.example.ruler
        refusals = {
            "templates do not apply": self.wording != Wording(),
            "lengths do not apply, unless it holds {filler}": self.lengths and (ruler or not whole.has_slots),
            "its filler is words, numbers or sentence": self.filler == "bm25",
            "it has no documents to fix": self.fix,
            "lead_in does not apply. End the prompt with those words": self.lead_in not in ("", LEAD_IN),
        }
        for reason, applies in refusals.items():
            if applies:
                raise AttnshareError(f"{where} is a whole prompt, so {reason}.")
        if ruler and isinstance(self.judge, FunctionJudge):
            raise AttnshareError(f"{where} is a row of RULER, which keeps its own rule. Drop judge.")
        lengths = self.lengths or ()
        size = len(str(whole.prompt)) // CHARACTERS_A_TOKEN
        tokens = size + len(str(whole.short)) // CHARACTERS_A_TOKEN + sum(lengths)
        trials = 1 if ruler else 2 + len(lengths) * len(self.conditions)
        return Unit(0, index, trials, tokens, row, per_group=2, length=max([size, *lengths]))

    def _items(self, row: RowToRun) -> list[Item]:
        items = arrangement.items_of(row.example, self.judge)
        if not row.example.shuffle:
            return items
        return [items[i] for i in np.random.default_rng([self.seed, row.haystack, SHUFFLE]).permutation(len(items))]

    def packed(self, unit: Unit) -> Unit:
        """Choose enough padding for the longest length. It holds neither the row's own passages nor its answer."""
        row, example = unit.item, unit.item.example
        if row.pool is None or example.whole or not example.answers:
            return replace(unit, item=replace(row, pool=None))
        own_passages = {*arrangement.as_padding(example), *example.documents}
        answers = arrangement.sought_answers(example)
        wanted = MOST_CHARACTERS_A_TOKEN * max(self.lengths or [0])
        padding: list[Passage] = []
        seed = None if self.filler == "bm25" else [self.seed, row.haystack, PADDING_ORDER]
        for passage in row.pool.ordered(example.question, seed):
            if wanted <= 0 and len(padding) >= SELECTION_DISTRACTORS:
                break
            if passage not in own_passages and not self.judge.finds(passage.text, answers):
                padding.append(passage)
                wanted -= len(passage.text)
        return replace(unit, item=replace(row, pool=None, padding=tuple(padding)))

    def check(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Sequence[Unit]:
        if self.lengths and tokenizer.window and max(self.lengths) > tokenizer.window:
            raise AttnshareError(
                f"{tokenizer.name} has a {tokenizer.window:,}-token window; "
                f"length {max(self.lengths):,} does not fit. Lower it."
            )
        if tokenizer.window is None:  # with a window, checking each prompt's size finds faults in its spans too
            for unit in units:
                self.unpadded_texts(tokenizer, unit)
        return super().check(tokenizer, units)

    def why_too_long(self, tokenizer: PromptTokenizer, unit: Unit) -> str | None:
        example = unit.item.example
        if example.whole or not tokenizer.window:
            return super().why_too_long(tokenizer, unit)
        # Most rows are far from the limit, which their words show without being laid out.
        words = [
            self.template,
            _question(example) * self.template.count("{question}"),
            *example.answers[:1],
            self.lead_in,
        ]
        if tokenizer.uses_chat(self.chat_template):
            words += [tokenizer.chat.turn.before, tokenizer.chat.turn.after]
        n_titles = self.document_template.count("{title}")
        words += [f"{self.document_template}{p.title * n_titles} {p.text}\n" for p in example.documents]
        if surely_fits(tokenizer, "".join(words), self._reply_rule(example).most_tokens):
            return None
        return super().why_too_long(tokenizer, unit)

    def _reply_rule(self, example: Example) -> ReplyRule:
        most_tokens = self.max_new_tokens or (RULER_REPLY_TOKENS[example.ruler.kind] if example.ruler else REPLY_TOKENS)
        return ReplyRule(most_tokens, skips_blank_lines=self.judge != PUBLISHED)

    def _questioner(self, tokenizer: PromptTokenizer) -> Questioner:
        return Questioner(tokenizer, tokenizer.uses_chat(self.chat_template), self.wording)

    def unpadded_texts(self, tokenizer: PromptTokenizer, unit: Unit) -> QuestionTexts:
        example = unit.item.example
        if example.whole:
            return self.texts(tokenizer, unit)
        questioner = self._questioner(tokenizer)
        given = Case("given", questioner.text(_question(example), as_items(example.documents), self.lead_in))
        return QuestionTexts(questioner, next(iter(right_answers(example)), None), self._reply_rule(example), [given])

    def texts(self, tokenizer: PromptTokenizer, unit: Unit) -> QuestionTexts:
        row, example = unit.item, unit.item.example
        rule = self._reply_rule(example)
        if example.whole:
            return whole_prompt_texts(tokenizer, example, self, rule, haystack_number(self.seed, row.haystack))
        questioner, question = self._questioner(tokenizer), _question(example)
        writer = CaseWriter(questioner, example, question, self)
        items = self._items(row)
        if not example.answers:
            return QuestionTexts(questioner, None, rule, [writer.case("given", items)])
        answer = right_answers(example)[0]
        golds = arrangement.spaced(item for item in items if item.is_gold)
        cases = [writer.case(CLOSED_BOOK.name, []), writer.case("given", items)]
        if not golds:
            return QuestionTexts(questioner, answer, rule, cases)

        gold_alone = writer.case(ORACLE.name, golds)
        cases.append(gold_alone)
        padder = Padder(questioner, question, self.lead_in, items, row.padding, len(tokenizer.alone(answer)))
        selection = padder.for_head_selection(lambda others: self.head_selection(row.haystack, golds, others))
        depths = np.random.default_rng([self.seed, row.haystack, DEPTHS]).uniform(0.1, 0.9, len(items)).tolist()
        for length in self.lengths or ():
            padded = padder.padded_to(length, depths, rule.most_tokens)
            cases += [writer.case(condition, padded, length) for condition in self.conditions]
        return QuestionTexts(questioner, answer, rule, cases, {"": ShortTexts(gold_alone.text, writer.text(selection))})

    def score(self, unit: Unit, reply: str) -> float:
        example = unit.item.example
        if example.ruler:
            return ruler_score(example.ruler, example.answers, reply)
        return float(self.judge.accepts(reply, right_answers(example), example.choices))

    def more_columns(self, unit: Unit, case: Case, shares: Mapping[str, float], row: Row) -> Row:
        example = unit.item.example
        others = without_gold(shares)
        gold_spans = sorted(shares.keys() - others.keys(), key=lambda span: int(span.removeprefix(GOLD)))
        top_span = max(others, key=others.__getitem__, default=None)
        columns = {
            **example.labels,
            "golds": len(gold_spans),
            "share_golds": [shares[span] for span in gold_spans] or None,
            "share_top_document": others[top_span] if top_span else None,
            "top_document": top_span,
            "expected_sha256": f"{haystack_number(example.answers):012x}",
            "most_decoded": self._reply_rule(example).most_tokens,
            "wording": "published" if example.whole else self.wording_label,
            "settings": self.settings_for_replay(),
            "judge": None if example.ruler or self.judge == PUBLISHED else self.judge.name,
            format_1.MARK: False,  # format 1 had no such task
        }
        if not self.is_as_in_older_folders:
            columns |= {"source_traced": self.diagnose, "evidence": None if example.whole else self.evidence}
        if self.keep_outputs:
            columns["top_document"] = case.titles[top_span] if top_span else None
            columns["question_text"] = example.question or None
            columns["expected"] = " | ".join(right_answers(example)) or None
        if example.ruler:
            columns["score"] = self.score(unit, row["output"])
            if "loss" not in row:  # without a needle there is no short prompt, so a perfect reader stands in
                columns |= {"lp_short": 0.0, "loss": -row["lp_long"]}
        return columns


def _question(example: Example) -> str:
    return with_options(example.question, example.choices)


def _note_gold(examples: Sequence[Example], has_gold: Sequence[bool]) -> None:
    """Tell the user how many rows had their gold found by search, and how many have none."""
    n_searched = sum(
        found and not example.whole and example.answer_start is None and arrangement.marked_golds(example) is None
        for example, found in zip(examples, has_gold, strict=True)
    )
    if n_searched:
        log.warning(
            f"{n_searched:,} of {len(examples):,} rows mark no gold, so the passages or sentences that hold the "
            "answer serve."
        )
    if not all(has_gold):
        log.warning(
            f"{list(has_gold).count(False):,} of {len(examples):,} rows have no gold: none is marked, or no passage "
            "holds the answer. They run as given and closed-book, for accuracy alone."
        )
