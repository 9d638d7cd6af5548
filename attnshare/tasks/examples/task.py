"""Run a user's own rows or a benchmark's: as given, with the gold alone, closed-book, and padded to any length."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, zip_longest

import numpy as np

from attnshare.errors import AttnshareError, suggest
from attnshare.judging.diagnosis import diagnose
from attnshare.judging.judge import FunctionJudge
from attnshare.judging.published_rule import ruler_score
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.question import RULER_REPLY_TOKENS, Question, WholePrompt, passages, spaced
from attnshare.questions.ask import Answer, scored_answer
from attnshare.questions.gold import with_gold
from attnshare.questions.padding import fillers, padded_to, padding_for, pool_of, with_padding_hidden
from attnshare.questions.pool import Pool
from attnshare.questions.style import LEAD_IN, REPLY_TOKENS, Style, words_of
from attnshare.readers.data.source import answerable
from attnshare.results.task_designs import CLOSED_BOOK, ORACLE
from attnshare.share import SELECTION_DISTRACTORS
from attnshare.tasks.examples import whole_prompts
from attnshare.tasks.examples.labels import with_typed_labels
from attnshare.tasks.examples.settings import SLOT_FILLERS, ExampleSettings
from attnshare.tasks.question_columns import document_columns, source_columns
from attnshare.tasks.question_task import (
    DEPTHS,
    PADDING_ORDER,
    SHUFFLE,
    Posed,
    haystack_numbers,
    seed_of,
    surely_fits,
)
from attnshare.tasks.task import Row, Unit, first, haystack_number

log = logging.getLogger(__name__)
CHARACTERS_A_TOKEN = 4


class Examples(ExampleSettings):
    def _read(self) -> tuple[list[Question], int]:
        """Read every row, and count those that are to run. The files of a folder take turns."""
        files = list(map(answerable, self.data.questions(self.fields, may_lack_answers=True)))
        every = [question for in_turn in zip_longest(*files) for question in in_turn if question]
        if len(files) > 1:
            every = [replace(question, id=number) for number, question in enumerate(every)]
        known = {name for question in every for name in question.labels}
        for name in self.keep_labels or ():
            if name not in known:
                raise AttnshareError(f"{self.data} has no label named {name!r} to keep. {suggest(name, known)}")
        n_to_run = sum(len(first(questions, self.trials, self.data)) for questions in files)
        return with_typed_labels(every, self.stored_columns()), n_to_run

    def units(self) -> list[Unit]:
        every, n_to_run = self._read()
        if self.lengths and len(every) == 1 and not every[0].whole:
            raise AttnshareError(f"Padding comes from other rows' passages, and {self.data} has one row.")
        if self.lengths and not every[0].answers:
            raise AttnshareError(f"{self.data} has no answers, so padding could hold them unseen. Drop lengths.")
        pool = pool_of(every) if self.lengths else ()  # without lengths, a row's results depend on that row alone
        chosen = every[:n_to_run]
        self._require_fit_for_logs(chosen)
        rows = [
            Posed(question, haystack, seed_of(question), pool)
            for question, haystack in zip(chosen, haystack_numbers(chosen, every), strict=True)
        ]
        has_gold = [bool(question.whole or with_gold(question).golds) for question in chosen]
        if chosen[0].answers:
            _note_gold(chosen, has_gold)
        else:
            log.warning(
                f"{self.data} has no answers, so each question gets a reply, a source and a confidence. "
                "If a column holds them, name it with --field answer=COLUMN."
            )
        return [self._unit(index, posed, has_gold[index]) for index, posed in enumerate(rows)]

    def _require_fit_for_logs(self, questions: Sequence[Question]) -> None:
        """Refuse whatever would put logged replies beside this model's own, as if one model had written them all."""
        unlogged = [question for question in questions if question.reply is None]
        if len(unlogged) == len(questions):
            return
        if unlogged:
            raise AttnshareError(f"{unlogged[0].where} has no logged reply, and other rows do. Run them apart.")
        if self.lengths or self.fix:
            raise AttnshareError(
                "lengths and fix get new replies from this model, which cannot be compared with logged ones. "
                "Run them without the logged replies."
            )

    def _unit(self, index: int, posed: Posed, has_gold: bool) -> Unit:
        question = posed.question
        if question.whole:
            return self._whole_prompt_unit(index, posed, question.whole)
        if self.filler in SLOT_FILLERS:
            raise AttnshareError(f"{question.where} is padded with other rows' passages, so filler is random or bm25.")
        size = sum(len(document.text) for document in question.documents) // CHARACTERS_A_TOKEN
        lengths = self.lengths if has_gold and self.lengths else ()
        n_baselines = (2 if has_gold else 1) if question.answers and question.reply is None else 0
        n_fixable = 1 + len(lengths) if "padded" in self.conditions else 1
        trials = n_baselines + 1 + len(lengths) * len(self.conditions) + n_fixable * len(self.fix)
        tokens = 2 * size + sum(lengths) + 200 + len(self.fix) * (size + sum(lengths)) // 2
        return Unit(0, index, trials, tokens, posed, per_group=2, length=max([size, *lengths]))

    def _whole_prompt_unit(self, index: int, posed: Posed, whole: WholePrompt) -> Unit:
        where, ruler = posed.question.where, posed.question.ruler
        refusals = {
            "templates do not apply": self.has_own_templates,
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
        trials = (
            1
            if ruler or posed.question.reply is not None or not posed.question.answers
            else 2 + len(lengths) * len(self.conditions)
        )
        return Unit(0, index, trials, tokens, posed, per_group=2, length=max([size, *lengths]))

    def with_padding(self, unit: Unit) -> Unit:
        posed = unit.item
        if not isinstance(posed.others, Pool):
            return unit
        seed = None if self.filler == "bm25" else [self.seed, posed.seed, PADDING_ORDER]
        longest = max(self.lengths or [0])
        padding = () if posed.question.whole else padding_for(posed.question, posed.others, longest, seed)
        return replace(unit, item=posed._replace(others=padding))

    def check(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Sequence[Unit]:
        if self.lengths and tokenizer.window and max(self.lengths) > tokenizer.window:
            raise AttnshareError(
                f"{tokenizer.name} has a {tokenizer.window:,}-token window; "
                f"length {max(self.lengths):,} does not fit. Lower it."
            )
        if tokenizer.think and units[0].item.question.reply is not None:
            raise AttnshareError("A logged reply was written without this model's thought, so think must be 0.")
        if any(unit.item.question.answers and not unit.item.question.ruler for unit in units):
            self.judge.prepare()
        return super().check(tokenizer, units)

    def why_too_long(self, tokenizer: PromptTokenizer, posed: Posed) -> str | None:
        question = posed.question
        if question.whole:  # writing its prompts finds any fault in its spans too
            return super().why_too_long(tokenizer, posed)
        # Most rows are far from the limit, which their words show without being laid out.
        style = self.style(tokenizer, question)
        template = words_of(self.template)
        asked = question.text_with_options * template.count("{question}")
        words = [template, self.system, asked, *question.answers[:1], self.lead_in]
        if style.chat:
            n_messages = 1 if isinstance(self.template, str) else len(self.template)
            words += [tokenizer.chat.turn.before, tokenizer.chat.turn.after * (n_messages + bool(self.system))]
        n_titles = self.document_template.count("{title}")
        words += [f"{self.document_template}{one.title * n_titles} {one.text}\n" for one in question.documents]
        if surely_fits(tokenizer, "".join(words), style.max_new_tokens):
            return None
        return self.why_versions_too_long(tokenizer, [question])

    def _reply_tokens(self, question: Question) -> int:
        return self.max_new_tokens or (RULER_REPLY_TOKENS[question.ruler.kind] if question.ruler else REPLY_TOKENS)

    def style(self, tokenizer: PromptTokenizer, question: Question) -> Style:
        reply_tokens = (
            self._reply_tokens(question) if question.reply is None else len(tokenizer.alone(question.reply)) + 2
        )
        if question.whole:
            return whole_prompts.style_of(question, tokenizer, self.chat_template, reply_tokens)
        return Style(
            tokenizer,
            tokenizer.uses_chat(self.chat_template),
            self.template,
            self.document_template,
            system=self.system,
            lead_in=self.lead_in if question.reply is None else "",
            max_new_tokens=reply_tokens,
            evidence=self.evidence,
        )

    def first_prompt(self, tokenizer: PromptTokenizer) -> str:
        """Write the first question as the model will see it."""
        posed = self.units()[0].item._replace(others=())
        versions = self.model_copy(update={"lengths": None}).in_each_condition(tokenizer, posed)
        given = next(one for one in versions if one.labels["condition"] != CLOSED_BOOK.name)
        return tokenizer.decode(tokenizer.tokens(self.style(tokenizer, given).write(given)).ids, specials=True)

    def _as_given(self, posed: Posed) -> Question:
        question = with_gold(posed.question)
        if not question.shuffle:
            return question
        order = np.random.default_rng([self.seed, posed.seed, SHUFFLE]).permutation(len(question.documents))
        return question.with_documents(question.documents[place] for place in order)

    def in_each_condition(self, tokenizer: PromptTokenizer, posed: Posed) -> list[Question]:
        style = self.style(tokenizer, posed.question)
        if posed.question.whole:
            given, alone = whole_prompts.given_and_short(posed.question, style)
            ruler = given.ruler
            versions = [
                given.with_labels(condition=ruler.name, length=ruler.length or None) if ruler else _in("given", given)
            ]
        else:
            given = self._as_given(posed)
            alone = given.with_documents(spaced(given.golds)) if given.golds else None
            versions = (
                [_in(CLOSED_BOOK.name, given.with_documents([]))] if given.answers and given.reply is None else []
            )
            versions.append(_in("given", given))
        if alone is None or not given.answers or given.reply is not None:
            return versions
        versions.append(_in(ORACLE.name, alone))
        for length in self.lengths or ():
            padded = self._padded(posed, given, style, length)
            for condition in self.conditions:
                versions.append(_in(condition, with_padding_hidden(padded) if condition == "masked" else padded))
        return versions

    def _padded(self, posed: Posed, given: Question, style: Style, length: int) -> Question:
        tokenizer = style.tokenizer
        most_tokens = length
        reserved = tokenizer.room_for_thought + max(
            style.max_new_tokens, len(tokenizer.alone(scored_answer(given))) + 1
        )
        if tokenizer.window and length > tokenizer.window - reserved:
            tokenizer.warn_once(f"At length {length:,} the padding is capped, to leave the reply room in the window.")
            most_tokens = tokenizer.window - reserved
        if given.whole:
            seed = haystack_number(self.seed, posed.seed)
            padded = whole_prompts.padded_to(most_tokens, posed.question, style, self.filler_of_slots, seed)
            return padded.with_labels(length=length, filler=self.filler_of_slots)
        depths = np.random.default_rng([self.seed, posed.seed, DEPTHS]).uniform(0.1, 0.9, len(given.documents))
        padded = padded_to(most_tokens, given, style, posed.others, depths.tolist())
        return padded.with_labels(length=length, filler=self.filler)

    def short_versions(self, tokenizer: PromptTokenizer, posed: Posed) -> tuple[Question, Question] | None:
        style = self.style(tokenizer, posed.question)
        if posed.question.whole:
            _, alone = whole_prompts.given_and_short(_in("short prompt", posed.question), style)
            return (alone, alone) if alone else None
        question = _in("short prompt", self._as_given(posed))
        if not question.golds or not question.answers:
            return None
        distractors = list(islice(fillers(question, posed.others), SELECTION_DISTRACTORS))
        answer_tokens = len(tokenizer.alone(scored_answer(question)))
        while True:  # fewer distractors are taken if the window is too small
            selection = self.among_distractors(posed, question, distractors)
            room = tokenizer.room_for_thought + answer_tokens + 2
            fits = tokenizer.window is None or style.count(selection) + room <= tokenizer.window
            if fits or not distractors:
                return question.with_documents(spaced(question.golds)), selection
            distractors.pop()

    def verdicts(self, answers: Sequence[Answer]) -> list[bool]:
        return self.judge.verdicts([(one.question, one.reply) for one in answers])

    def finished_rows(self, answers: Sequence[Answer], rows: list[Row]) -> list[Row]:
        finished = [row | self._own_columns(answer, row) for answer, row in zip(answers, rows, strict=True)]
        gold_alone = next((row for row in finished if row["condition"] == ORACLE.name), None)
        for row in finished:
            if self.diagnose and row["correct"] is not None:
                row["diagnosis"] = diagnose(row, gold_alone)
        return [row for row in finished if not answers[0].question.ruler or row is not gold_alone]

    def _own_columns(self, answer: Answer, row: Row) -> Row:
        question = answer.question
        columns: Row = document_columns(answer, row.get("heads"), self.keep_outputs) | {
            "question_text": question.text or None,
            "expected": " | ".join(question.answers) or None,
            "answers": list(question.answers) or None,
            "choices": list(question.choices) or None,
            "expected_sha256": f"{haystack_number(question.answers):012x}",
            "asked_sha256": _asked_digest(question),
            "most_decoded": self._reply_tokens(question),
            "wording": "published" if question.whole else self.wording_label,
            "judge": None if question.ruler else self.judge.name,
            "source_traced": self.diagnose,
            "reply_logged": True if question.reply is not None else None,
        }
        if not question.whole:
            columns |= {"documents": len(passages(question.documents)), "depth": _depth_of_gold(question)}
            columns["evidence"] = self.evidence
        if answer.support:
            columns |= source_columns(answer, self.keep_outputs, is_right=bool(row["correct"]))
        if question.ruler:
            columns["score"] = ruler_score(question, answer.reply)
            if "loss" not in row:  # without a needle there is no short prompt, so a perfect reader stands in
                columns |= {"lp_short": 0.0, "loss": -row["lp_long"]}
        return columns


def _asked_digest(question: Question) -> str:
    """Digest what was asked, whatever its documents. A whole prompt that has no question of its own counts whole."""
    text = str(question.whole.prompt) if question.whole and not question.text else question.text
    return f"{haystack_number(text.split(), question.choices):012x}"


def _in(condition: str, question: Question) -> Question:
    return question.with_labels(condition=condition)


def _depth_of_gold(question: Question) -> float | None:
    """Give the mean place of the gold among the documents, from 0 for the first to 1 for the last."""
    places = [place for place, document in enumerate(question.documents) if document.is_gold]
    if not places or len(question.documents) == 1:
        return None
    return sum(places) / len(places) / (len(question.documents) - 1)


def _note_gold(questions: Sequence[Question], has_gold: Sequence[bool]) -> None:
    """Tell the user how many rows had their gold found by search, and how many have none."""
    n_searched = sum(
        found and not question.whole and question.answer_start is None and not question.marks_gold
        for question, found in zip(questions, has_gold, strict=True)
    )
    if n_searched:
        log.warning(
            f"{n_searched:,} of {len(questions):,} rows mark no gold, so the passages or sentences that support the "
            "answer serve."
        )
    if not all(has_gold):
        log.warning(
            f"{list(has_gold).count(False):,} of {len(questions):,} rows have no gold: none is marked, or no passage "
            "supports the answer. They run as given and closed-book, for accuracy alone."
        )
