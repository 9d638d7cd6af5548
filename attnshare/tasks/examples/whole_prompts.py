"""Write the prompts of a row that is a whole prompt: a user's own, or one of RULER's."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.model.text import Text
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.model.user_prompt import locate, user_text
from attnshare.questions.prompts import Questioner, ReplyRule
from attnshare.questions.wording import GOLD
from attnshare.readers.data.example import Example, RulerTask
from attnshare.tasks.question_task import ORACLE, Case, QuestionTexts, ShortTexts

TEMPLATE_TOKEN = re.compile(r"<\|\w+\|>|\[/?INST\]|<(?:start|end)_of_turn>")  # of the common chat templates


def ruler_score(task: RulerTask, outputs: Sequence[str], reply: str) -> float:
    """Score a reply by RULER's own rule: the part of the outputs that it contains, or for `qa`, any one of them."""
    found = [output.lower() in reply.lower() for output in outputs]
    return float(any(found)) if task.kind == "qa" else sum(found) / len(found)


def whole_prompt_texts(
    tokenizer: PromptTokenizer, example: Example, chat_template: bool | None, rule: ReplyRule
) -> QuestionTexts:
    """RULER's prompts get the model's chat template by default. A user's own get it only if that is asked for."""
    whole, ruler = example.whole, example.ruler
    assert whole
    is_templated = bool(ruler) and _has_template(tokenizer, whole.prompt)
    if is_templated and chat_template is not False:
        raise AttnshareError(
            f"{example.where} already has a chat template's tokens in its input. If they are this model's, add "
            "--no-chat-template to take it as it is. Otherwise generate RULER's files with --model_template_type base."
        )
    chat = tokenizer.uses_chat(chat_template if ruler else bool(chat_template))

    def text(content: Any, needles: Sequence[Any], where: str) -> Text:
        spans = {f"{GOLD}{number}": needle for number, needle in enumerate(needles)}
        try:
            if not isinstance(content, str) or not (chat or ruler):
                return user_text(tokenizer, content, spans)
            places = {name: locate(name, span, content) for name, span in spans.items()}
        except AttnshareError as error:
            raise AttnshareError(f"{where}: {str(error).replace(GOLD, 'needle ')}") from None
        if is_templated:
            return Text(content + whole.lead_in, places)
        framed = tokenizer.framed([content], chat, whole.lead_in)
        shift = framed.literal[0][0]
        return replace(framed, spans={name: [(a + shift, b + shift) for a, b in places[name]] for name in places})

    long = text(whole.prompt, whole.needles, example.where)
    cases = [Case(ruler.name, long, {"length": ruler.length}) if ruler else Case("given", long)]
    shorts = {}
    if whole.needles:
        their_words = [[long.text[start:stop] for start, stop in places] for places in long.spans.values()]
        short = text(whole.short, whole.short_needles or their_words, f"{example.where}, in its short prompt")
        cases.append(Case(ORACLE.name, short, is_stored=not ruler))
        shorts[""] = ShortTexts(short, short)

    answer = " ".join(example.answers) if ruler and ruler.kind != "qa" else example.answers[0]
    questioner = Questioner(tokenizer, chat or not isinstance(whole.prompt, str))
    return QuestionTexts(questioner, answer, replace(rule, is_one_line=not ruler), cases, shorts)


def _has_template(tokenizer: PromptTokenizer, prompt: str) -> bool:
    ends = f"{prompt[:200]} {prompt[-200:]}"
    return bool(TEMPLATE_TOKEN.search(ends)) or tokenizer.names_special_token(ends)
