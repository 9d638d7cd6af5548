"""Run rows that are whole prompts: a user's own, chat logs, or RULER's."""

from collections.abc import Sequence

from attnshare.errors import AttnshareError
from attnshare.judging.judge import FunctionJudge
from attnshare.judging.published_rule import ruler_score
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.question import RULER_REPLY_TOKENS, Question
from attnshare.questions.examine import Outcome
from attnshare.questions.prompts import SHORT_PROMPT
from attnshare.questions.style import LEAD_IN, Style
from attnshare.results.column import Holds
from attnshare.tasks.examples import whole_prompts
from attnshare.tasks.examples.own_rows import CHARACTERS_A_TOKEN, OwnRows
from attnshare.tasks.examples.settings import SLOT_FILLERS
from attnshare.tasks.question_task import UnitQuestion
from attnshare.tasks.task import Row, Unit, haystack_number


class WholePrompts(OwnRows):
    def contents(self, units: Sequence[Unit] = ()) -> set[Holds]:
        return super().contents(units) | ({Holds.RULER} if units and units[0].item.question.ruler else set())

    def unit(self, index: int, item: UnitQuestion, has_gold: bool) -> Unit:
        question = item.question
        whole, ruler = question.whole, question.ruler
        assert whole
        refusals = {
            "templates do not apply": self.has_own_templates,
            "lengths do not apply, unless it holds {filler}": self.lengths and (ruler or not whole.has_slots),
            "its filler is words, numbers or sentence": self.filler == "bm25",
            "it has no documents to fix": self.fix,
            "lead_in does not apply. End the prompt with those words": self.lead_in not in ("", LEAD_IN),
        }
        for reason, applies in refusals.items():
            if applies:
                raise AttnshareError(f"{question.where} is a whole prompt, so {reason}.")
        if ruler and isinstance(self.judge, FunctionJudge):
            raise AttnshareError(f"{question.where} is a row of RULER, which keeps its own rule. Drop judge.")
        lengths = self.lengths or ()
        size = len(str(whole.prompt)) // CHARACTERS_A_TOKEN
        tokens = size + len(str(whole.short)) // CHARACTERS_A_TOKEN + sum(lengths)
        is_asked_once = ruler or question.reply is not None or not question.answers
        trials = 1 if is_asked_once else 2 + len(lengths) * len(self.conditions)
        return Unit(0, index, trials, tokens, item._replace(others=()), per_group=2, length=max([size, *lengths]))

    def reply_limit(self, question: Question) -> int:
        if question.ruler and not self.max_new_tokens:
            return RULER_REPLY_TOKENS[question.ruler.kind]
        return super().reply_limit(question)

    def style(self, tokenizer: PromptTokenizer, question: Question) -> Style:
        return whole_prompts.style_of(question, tokenizer, self.chat_template, self.reply_tokens(tokenizer, question))

    def unpadded(self, item: UnitQuestion, style: Style) -> tuple[list[Question], Question | None]:
        given, alone = whole_prompts.given_and_short(item.question, style)
        if given.ruler:
            return [given.with_labels(condition=given.ruler.name, length=given.ruler.length or None)], alone
        return [given.with_labels(condition="given")], alone

    def padded(self, item: UnitQuestion, given: Question, style: Style, most_tokens: int) -> Question:
        filler = SLOT_FILLERS[0] if self.filler == "random" else self.filler
        seed = haystack_number(self.seed, item.seed)
        return whole_prompts.padded_to(most_tokens, item.question, style, filler, seed).with_labels(filler=filler)

    def short_versions(self, tokenizer: PromptTokenizer, item: UnitQuestion) -> tuple[Question, Question] | None:
        question = item.question.with_labels(condition=SHORT_PROMPT)
        _, alone = whole_prompts.given_and_short(question, self.style(tokenizer, question))
        return (alone, alone) if alone else None

    def finished_rows(self, outcomes: Sequence[Outcome], rows: list[Row]) -> list[Row]:
        """RULER's conditions are its tasks, so its short prompt is no trial."""
        finished = zip(outcomes, super().finished_rows(outcomes, rows), strict=True)
        return [row for one, row in finished if not (one.answer.question.ruler and one.way.is_gold_alone)]

    def own_columns(self, outcome: Outcome, row: Row) -> Row:
        answer = outcome.answer
        columns = super().own_columns(outcome, row) | {"wording": "published"}
        if answer.question.ruler:
            columns |= {"judge": None, "score": ruler_score(answer.question, answer.reply)}
            if "loss" not in row:  # without a needle there is no short prompt, so a perfect reader stands in
                columns |= {"lp_short": 0.0, "loss": -row["lp_long"]}
        return columns
