"""Run a user's questions about documents: as given, with the gold alone, closed-book, and padded with other rows'."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.question import Question, passages, spaced
from attnshare.questions.ask import scored_answer
from attnshare.questions.examine import Outcome
from attnshare.questions.gold import with_gold
from attnshare.questions.padding import fillers, padded_to, padding_for
from attnshare.questions.pool import Pool
from attnshare.questions.prompts import SHORT_PROMPT
from attnshare.questions.style import Style, words_of
from attnshare.results.task_designs import CLOSED_BOOK
from attnshare.share import SELECTION_DISTRACTORS
from attnshare.tasks.examples.own_rows import CHARACTERS_A_TOKEN, OwnRows
from attnshare.tasks.examples.settings import SLOT_FILLERS
from attnshare.tasks.examples.whole_task import WholePrompts
from attnshare.tasks.question_task import DEPTHS, PADDING_ORDER, SHUFFLE, UnitQuestion, surely_fits
from attnshare.tasks.task import Row, Unit


class Examples(OwnRows):
    def specialized(self) -> Any:
        """Hand whole prompts to their own task. Both are stored as `examples`."""
        row = next(self.data.rows(self.fields), None)
        if row is None or row.layout.kind == "documents":
            return self
        return WholePrompts.model_construct(self.model_fields_set, **dict(self))

    def unit(self, index: int, item: UnitQuestion, has_gold: bool) -> Unit:
        question = item.question
        if self.filler in SLOT_FILLERS:
            raise AttnshareError(f"{question.where} is padded with other rows' passages, so filler is random or bm25.")
        size = sum(len(document.text) for document in question.documents) // CHARACTERS_A_TOKEN
        lengths = self.lengths if has_gold and self.lengths else ()
        n_baselines = (2 if has_gold else 1) if question.answers and question.reply is None else 0
        n_fixable = 1 + len(lengths) if "padded" in self.conditions else 1
        trials = n_baselines + 1 + len(lengths) * len(self.conditions) + n_fixable * len(self.fix)
        tokens = 2 * size + sum(lengths) + 200 + len(self.fix) * (size + sum(lengths)) // 2
        return Unit(0, index, trials, tokens, item, per_group=2, length=max([size, *lengths]))

    def with_padding(self, unit: Unit) -> Unit:
        item = unit.item
        if not isinstance(item.others, Pool):
            return unit
        seed = None if self.filler == "bm25" else [self.seed, item.seed, PADDING_ORDER]
        padding = padding_for(item.question, item.others, max(self.lengths or [0]), seed)
        return replace(unit, item=item._replace(others=padding))

    def why_too_long(self, tokenizer: PromptTokenizer, item: UnitQuestion) -> str | None:
        # Most rows are far from the limit, which their words show without being laid out.
        question = item.question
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

    def style(self, tokenizer: PromptTokenizer, question: Question) -> Style:
        return Style(
            tokenizer,
            tokenizer.uses_chat(self.chat_template),
            self.template,
            self.document_template,
            system=self.system,
            lead_in=self.lead_in if question.reply is None else "",
            max_new_tokens=self.reply_tokens(tokenizer, question),
            evidence=self.evidence,
        )

    def _as_given(self, item: UnitQuestion) -> Question:
        question = with_gold(item.question)
        if not question.shuffle:
            return question
        order = np.random.default_rng([self.seed, item.seed, SHUFFLE]).permutation(len(question.documents))
        return question.with_documents(question.documents[place] for place in order)

    def unpadded(self, item: UnitQuestion, style: Style) -> tuple[list[Question], Question | None]:
        given = self._as_given(item).with_labels(condition="given")
        alone = given.with_documents(spaced(given.golds)) if given.golds else None
        if not given.answers or given.reply is not None:
            return [given], alone
        return [given.with_documents([]).with_labels(condition=CLOSED_BOOK.name), given], alone

    def padded(self, item: UnitQuestion, given: Question, style: Style, most_tokens: int) -> Question:
        depths = np.random.default_rng([self.seed, item.seed, DEPTHS]).uniform(0.1, 0.9, len(given.documents))
        return padded_to(most_tokens, given, style, item.others, depths.tolist()).with_labels(filler=self.filler)

    def short_versions(self, tokenizer: PromptTokenizer, item: UnitQuestion) -> tuple[Question, Question] | None:
        style = self.style(tokenizer, item.question)
        question = self._as_given(item).with_labels(condition=SHORT_PROMPT)
        if not question.golds or not question.answers:
            return None
        distractors = list(islice(fillers(question, item.others), SELECTION_DISTRACTORS))
        answer_tokens = len(tokenizer.alone(scored_answer(question)))
        while True:  # fewer distractors are taken if the window is too small
            selection = self.among_distractors(item, question, distractors)
            room = tokenizer.room_for_thought + answer_tokens + 2
            fits = tokenizer.window is None or style.count(selection) + room <= tokenizer.window
            if fits or not distractors:
                return question.with_documents(spaced(question.golds)), selection
            distractors.pop()

    def own_columns(self, outcome: Outcome, row: Row) -> Row:
        question = outcome.answer.question
        columns = {"documents": len(passages(question.documents)), "depth": _depth_of_gold(question)}
        return super().own_columns(outcome, row) | columns | {"wording": self.wording_label, "evidence": self.evidence}


def _depth_of_gold(question: Question) -> float | None:
    """Give the mean place of the gold among the documents, from 0 for the first to 1 for the last."""
    places = [place for place, document in enumerate(question.documents) if document.is_gold]
    if not places or len(question.documents) == 1:
        return None
    return sum(places) / len(places) / (len(question.documents) - 1)
