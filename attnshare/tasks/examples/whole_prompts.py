"""Write the prompts of a row that is a whole prompt: a user's own, or one of RULER's."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.model.user_prompt import locate, user_text
from attnshare.question import SLOT, Example, RulerTask
from attnshare.questions.prompts import Questioner, ReplyRule
from attnshare.questions.wording import GOLD, OTHER
from attnshare.tasks.asking import Case, QuestionTexts, ShortTexts
from attnshare.tasks.examples.cases import TITLE_CHARACTERS
from attnshare.tasks.examples.settings import ExampleSettings
from attnshare.tasks.filler_slots import even_depths, filled, filled_within, pieces_for
from attnshare.tasks.needle.filler import neutral_pieces
from attnshare.tasks.needle.wording import NeedleWording
from attnshare.tasks.question_task import ORACLE
from attnshare.text import Characters, Text
from attnshare.writing_systems import sentences

TEMPLATE_TOKEN = re.compile(r"<\|\w+\|>|\[/?INST\]|<(?:start|end)_of_turn>")  # of the common chat templates


def ruler_score(task: RulerTask, outputs: Sequence[str], reply: str) -> float:
    """Score a reply by RULER's own rule: the part of the outputs that it contains, or for `qa`, any one of them."""
    found = [output.lower() in reply.lower() for output in outputs]
    return float(any(found)) if task.kind == "qa" else sum(found) / len(found)


def whole_prompt_texts(
    tokenizer: PromptTokenizer, example: Example, settings: ExampleSettings, rule: ReplyRule, seed: int
) -> QuestionTexts:
    """RULER's prompts get the model's chat template by default. A user's own get it only if that is asked for."""
    whole, ruler, chat_template = example.whole, example.ruler, settings.chat_template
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

    with_slots = text(whole.prompt, whole.needles, example.where)
    long = with_slots if ruler else _without_slots(with_slots)
    cases = [Case(ruler.name, long, {"length": ruler.length}) if ruler else Case("given", long)]
    shorts = {}
    short = replace(long, text=long.text[sentences(long.text)[-1][0] :])  # without a needle, the question stands in
    if whole.needles:
        their_words = [[long.text[start:stop] for start, stop in places] for places in long.spans.values()]
        if whole.short == whole.prompt and whole.has_slots:
            short = long
        else:
            short = text(whole.short, whole.short_needles or their_words, f"{example.where}, in its short prompt")
            short = short if ruler else _without_slots(short)
        cases.append(Case(ORACLE.name, short, is_stored=not ruler))
        shorts[""] = ShortTexts(short, short)
    room = max(rule.most_tokens, len(tokenizer.alone(example.answers[0])) + 1)
    for length in settings.lengths or ():
        padded = _padded(tokenizer, with_slots, length, room, settings.filler_of_slots, seed)
        columns = {"length": length, "filler": settings.filler_of_slots}
        cases += [Case(condition, padded, columns, condition == "masked") for condition in settings.conditions]
    if settings.traces:
        cases = [_traceable(case, short.text) for case in cases]

    answer = " ".join(example.answers) if ruler and ruler.kind != "qa" else example.answers[0]
    questioner = Questioner(tokenizer, chat or not isinstance(whole.prompt, str))
    return QuestionTexts(questioner, answer, replace(rule, is_one_line=not ruler), cases, shorts)


def _slots(text: Text) -> list[Characters]:
    return [match.span() for match in re.finditer(re.escape(SLOT), text.text)]


def _without_slots(text: Text) -> Text:
    slots = _slots(text)
    return filled(text, slots, [], even_depths(len(slots))) if slots else text


def _padded(tokenizer: PromptTokenizer, text: Text, length: int, reply_tokens: int, filler: str, seed: int) -> Text:
    """Bring a prompt to a length, with as much filler in each of its slots."""
    if tokenizer.window and length > tokenizer.window - reply_tokens:
        tokenizer.warn_once(f"At length {length:,} the filler is capped, to leave the reply room in the window.")
        length = tokenizer.window - reply_tokens
    room = length - tokenizer.count(_without_slots(text))
    if room < 0:
        tokenizer.warn_once(f"At length {length:,}, some prompts are longer without any filler. See n_tokens.")
    pieces = pieces_for(tokenizer, neutral_pieces(NeedleWording(), filler, seed), room)
    slots = _slots(text)
    return filled_within(tokenizer, text, slots, pieces, even_depths(len(slots)), length)


def _traceable(case: Case, short: str) -> Case:
    """Give a whole prompt its possible sources: the needles, the filler, and the sentences not in its short prompt."""
    text = case.text
    spans = dict(text.spans)
    needles = [place for places in spans.values() for place in places]
    for number, (start, stop) in enumerate(sentences(text.text)):
        is_in_needle = any(start < last and first < stop for first, last in needles)
        if not is_in_needle and text.text[start:stop] not in short:
            spans[f"{OTHER}{number}"] = [(start, stop)]
    titles = {name: text.text[slice(*places[0])][:TITLE_CHARACTERS].strip() for name, places in spans.items()}
    return replace(case, to_trace=replace(text, spans=spans), titles=titles)


def _has_template(tokenizer: PromptTokenizer, prompt: str) -> bool:
    ends = f"{prompt[:200]} {prompt[-200:]}"
    return bool(TEMPLATE_TOKEN.search(ends)) or tokenizer.names_special_token(ends)
