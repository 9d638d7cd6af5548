"""Write the prompts of a row that is a whole prompt: a user's own, or one of RULER's.

Such a prompt becomes a Question that is written out already. Its documents are its needles, its filler, and each
sentence that its short prompt lacks. Those of a chat log, which marks no needle, are its chunks.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.model.user_prompt import locate, user_text
from attnshare.question import SLOT, Document, Question, span_name
from attnshare.questions.gold import with_gold
from attnshare.questions.style import Style
from attnshare.questions.written import question_in, with_only
from attnshare.sentences import sentences
from attnshare.tasks.filler_slots import PADDING, even_depths, filled, filled_within, pieces_for
from attnshare.tasks.needle.filler import neutral_pieces
from attnshare.tasks.needle.wording import NeedleWording
from attnshare.text import Characters, Text

TEMPLATE_TOKEN = re.compile(r"<\|\w+\|>|\[/?INST\]|<(?:start|end)_of_turn>")  # of the common chat templates
INSTRUCTING = ("system", "developer")  # the short prompt of a log keeps the messages of these roles
NEEDLE = "needle "  # with its number, this names the span of one needle


def style_of(question: Question, tokenizer: PromptTokenizer, chat_template: bool | None, reply_tokens: int) -> Style:
    """RULER's prompts get the model's chat template by default. A user's own get it if it is asked for or needed."""
    assert question.whole
    if question.ruler:
        if _has_template(tokenizer, question.whole.prompt) and chat_template is not False:
            raise AttnshareError(
                f"{question.where} already has a chat template's tokens in its input. If they are this model's, add "
                "--no-chat-template to take it as it is. Otherwise generate RULER's files with "
                "--model_template_type base."
            )
        chat = tokenizer.uses_chat(chat_template)
        return Style(tokenizer, chat, max_new_tokens=reply_tokens, stop=(), scores_own_words=False)
    prompt = question.whole.prompt
    if isinstance(prompt, str) and _has_template(tokenizer, prompt):
        chat_template = bool(chat_template)
    chat = tokenizer.uses_chat_only_if_needed(chat_template) or not isinstance(prompt, str)
    if not chat:  # the text is continued to the end of its line, and its last words lead up to the answer
        return Style(tokenizer, chat, max_new_tokens=reply_tokens, stop=("\n",), scores_own_words=False)
    return Style(tokenizer, chat, max_new_tokens=reply_tokens)


def given_and_short(question: Question, style: Style) -> tuple[Question, Question | None]:
    """Write a row's prompt without any filler, and its short prompt. Without a needle, there is no short prompt."""
    assert question.whole
    if not question.ruler and not question.whole.needles:
        return _log_and_its_gold(question, style)
    long = _long_text(question, style)
    long = long if question.ruler else _without_slots(long)
    short = _short_text(question, style, long)
    given = _written_out(question, long, short)
    return given, _written_out(question, short, short) if given.golds else None


def _log_and_its_gold(question: Question, style: Style) -> tuple[Question, Question | None]:
    """Cut a chat log into chunks as `inspect` does. Its short prompt keeps only those that support the answer."""
    assert question.whole
    try:
        found = question_in(question.whole.prompt, style.tokenizer, None)
    except AttnshareError as error:
        raise AttnshareError(f"{question.where}: {error}") from None
    documents = [replace(one, id=number, title=str(one.id)) for number, one in enumerate(found.documents)]
    given = with_gold(replace(question, text=found.text, documents=tuple(documents), prompt=found.prompt))
    kept = [place for place, one in enumerate(given.documents) if one.is_gold or one.record["role"] in INSTRUCTING]
    return given, with_only(given, kept) if given.golds else None


def padded_to(length: int, question: Question, style: Style, filler: str, seed: int) -> Question:
    """Bring a prompt to a length, with as much filler in each of its slots."""
    tokenizer, text = style.tokenizer, _long_text(question, style)
    bare, slots = _without_slots(text), _slots(text)
    room = length - tokenizer.count(bare)
    if room < 0:
        tokenizer.warn_once(f"At length {length:,}, some prompts are longer without any filler. See n_tokens.")
    pieces = pieces_for(tokenizer, neutral_pieces(NeedleWording(), filler, seed), room)
    padded = filled_within(tokenizer, text, slots, pieces, even_depths(len(slots)), length)
    return _written_out(question, padded, _short_text(question, style, bare))


def _long_text(question: Question, style: Style) -> Text:
    assert question.whole
    return _text(question, style, question.whole.prompt, question.whole.needles, question.where)


def _short_text(question: Question, style: Style, long: Text) -> Text:
    whole = question.whole
    assert whole
    if not whole.needles:  # the question stands in
        return replace(long, text=long.text[sentences(long.text)[-1][0] :])
    if whole.short == whole.prompt and whole.has_slots:
        return long
    their_words = [[long.text[start:stop] for start, stop in places] for places in long.spans.values()]
    where = f"{question.where}, in its short prompt"
    short = _text(question, style, whole.short, whole.short_needles or their_words, where)
    return short if question.ruler else _without_slots(short)


def _text(question: Question, style: Style, content: Any, needles: Sequence[Any], where: str) -> Text:
    """Write one prompt of a row, with a span for each needle."""
    assert question.whole
    tokenizer, lead_in = style.tokenizer, question.whole.lead_in
    spans = {f"{NEEDLE}{number}": needle for number, needle in enumerate(needles)}
    try:
        if not isinstance(content, str) or not (style.chat or question.ruler):
            return user_text(tokenizer, content, spans)
        places = {name: locate(name, span, content) for name, span in spans.items()}
    except AttnshareError as error:
        raise AttnshareError(f"{where}: {error}") from None
    if question.ruler and _has_template(tokenizer, question.whole.prompt):
        return Text(content + lead_in, places)
    framed = tokenizer.framed([content], style.chat, lead_in)
    shift = framed.literal[0][0]
    return replace(framed, spans={name: [(a + shift, b + shift) for a, b in places[name]] for name in places})


def _written_out(question: Question, text: Text, short: Text) -> Question:
    """Make the Question of a prompt, whose spans so far are its needles and its filler."""
    documents = []
    for name, places in text.spans.items():
        words, number = text.text[slice(*places[0])], int(name.split()[-1])
        documents.append(Document(None, "", words, "padding" if name.startswith(PADDING) else "gold", number))
    all_places = list(text.spans.values())
    taken = [place for places in all_places for place in places]
    for number, (start, stop) in enumerate(sentences(text.text)):
        is_taken = any(start < last and first < stop for first, last in taken)
        if not is_taken and text.text[start:stop] not in short.text:
            documents.append(Document(number, "", text.text[start:stop]))
            all_places.append([(start, stop)])
    spans = {span_name(place): places for place, places in enumerate(all_places)}
    return replace(question, documents=tuple(documents), prompt=replace(text, spans=spans))


def _slots(text: Text) -> list[Characters]:
    return [match.span() for match in re.finditer(re.escape(SLOT), text.text)]


def _without_slots(text: Text) -> Text:
    slots = _slots(text)
    return filled(text, slots, [], even_depths(len(slots))) if slots else text


def _has_template(tokenizer: PromptTokenizer, prompt: str) -> bool:
    ends = f"{prompt[:200]} {prompt[-200:]}"
    return bool(TEMPLATE_TOKEN.search(ends)) or tokenizer.names_special_token(ends)
