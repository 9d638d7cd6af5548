"""Turn a Question into Prompts: one to get a reply, and one to score an answer. Both have the same spans."""

from collections.abc import Sequence
from dataclasses import replace

from attnshare.judging import matching, replies
from attnshare.judging.said import said
from attnshare.model.thinking import with_thought
from attnshare.model.tokenizer import StopAt
from attnshare.prompt import SINK, Changes, Ids, Prompt, Sharpening, Spans
from attnshare.question import OwnWords, Question, span_name
from attnshare.questions.gold import evidence_in
from attnshare.questions.style import Style, start_of
from attnshare.results.task_designs import ORACLE
from attnshare.text import Characters, Text, Tokens

SHORT_PROMPT = "short prompt"  # in place of a condition
ANSWER_WORDS = "answer words"  # the span of the answer's own words in the gold


def marked_text(question: Question, style: Style) -> Text:
    """Write a question's prompt, and mark its needle. That is the answer's sentences, or else all of the gold."""
    text = style.write(question)
    gold: list[Characters] = []
    words: list[Characters] = []
    holding: list[Characters] = []
    for place, document in enumerate(question.documents):
        if document.is_gold:
            gold += text.spans[span_name(place)]
        if document.is_gold and style.evidence:
            shift = start_of(document, place, text)
            its_words, its_sentences = evidence_in(document, question)
            words += [(shift + start, shift + stop) for start, stop in its_words]
            holding += [(shift + start, shift + stop) for start, stop in its_sentences]
    spans = {"needle": holding if holding and style.evidence == "sentence" else gold, ANSWER_WORDS: words}
    return replace(text, spans={**text.spans, **{name: places for name, places in spans.items() if places}})


def reply_prompt(question: Question, style: Style, tokens: Tokens) -> Prompt:
    """Make the prompt that decodes a reply. `tokens` are those of the question's text, without any answer."""
    stops = style.stop_texts
    is_finished = StopAt(style.tokenizer, stops, after_text=style.skips_blank_lines) if stops else None
    prompt = _prompt(question, style, tokens)
    if question.reply is not None:
        words = said(question.reply, question.answers_in_words).words
        forced = style.tokenizer.alone(style.tokenizer.gap(style.write(question), style.chat) + words) if words else ()
        forced = forced or style.tokenizer.piece("\n") or (0,)  # an empty reply still needs a step
        return prompt.with_decoding(most_tokens=len(forced), forced=forced)
    prompt = prompt.with_decoding(likely_reply=question.own_words.reply if question.own_words else ())
    return prompt.with_decoding(
        most_tokens=style.max_new_tokens, stop=style.tokenizer.end_of_turn, is_finished=is_finished
    )


def scoring_prompt(question: Question, style: Style, answers: Sequence[str], opening: str = "") -> Prompt:
    """Make the prompt that scores these answers. If the question has gold, attention on each document is read too.

    An `opening` starts the reply, and the answers then follow it as they are.
    """
    tokenizer, text = style.tokenizer, marked_text(question, style)
    gap = tokenizer.gap(text, style.chat)
    if opening:
        text, gap = replace(text, text=text.text + gap + opening), ""
    tokens = tokenizer.tokens(text, [answer if answer[0].isspace() else gap + answer for answer in answers])
    if tokenizer.has_unknown(tokens.answers[0]):
        tokenizer.warn_once(f"{tokenizer.name} lacks tokens for some answers. Their loss is that of its unknown token.")
    prompt = _prompt(question, style, tokens)
    return replace(prompt, answers=tokens.answers).with_reads(deciding=tokenizer.deciding(tokens.answers[0]))


def _prompt(question: Question, style: Style, tokens: Tokens) -> Prompt:
    spans = Spans()
    masked: list[range] = []
    for place, document in enumerate(question.documents):
        span = tokens.spans[span_name(place)]
        # A whole prompt may have thousands of sentences. They serve only as sources, which needs no span here.
        is_read = "needle" in tokens.spans and not (question.whole and document.role == "distractor")
        if span and is_read:
            spans[span_name(place)] = span
        if document.is_hidden:
            masked += span
    if "needle" in tokens.spans:
        spans.update(SINK, needle=tokens.spans["needle"])
    if tokens.spans.get(ANSWER_WORDS):
        spans[ANSWER_WORDS] = tokens.spans[ANSWER_WORDS]

    sharpening = None
    if question.sharpening:
        sharpening = Sharpening(question.sharpening, start=tokens.spans["question"][-1].start)
    condition = question.labels.get("condition")
    name = f"question {question.id} ({condition})" if condition else "The prompt"
    length = question.labels.get("length")
    prompt = Prompt(
        name, tokens.ids, spans, tuple(masked), nominal_length=length, changes=Changes(sharpening=sharpening)
    )
    prompt = prompt.with_changes(context_end=_context_end(question, tokens))
    return with_thought(style.tokenizer, prompt, question.answers_in_words)


def _context_end(question: Question, tokens: Tokens) -> int | None:
    """Find the token after the last document. A short prompt has none, so no cache policy touches it."""
    stops = [part.stop for place in range(len(question.documents)) for part in tokens.spans[span_name(place)]]
    if not stops or question.labels.get("condition") in (ORACLE.name, SHORT_PROMPT):
        return None
    return min(max(stops), len(tokens.ids) - 1)


def reply_text(style: Style, decoded: Ids) -> str:
    """Return the text of a decoded reply, up to the place where the style ends it."""
    text = style.tokenizer.reply_text(decoded)
    if not style.stop_texts:
        return text
    if style.skips_blank_lines:
        blank = text[: len(text) - len(text.lstrip())]
        text = text[blank.rfind("\n") + 1 :]
    return text[: min((text.index(stop) for stop in style.stop_texts if stop in text), default=len(text))]


def has_ended(replying: Prompt, decoded: Ids) -> bool:
    """Tell whether a reply came to its own end, and was not cut off at its limit."""
    is_stopped = replying.decoding.is_finished is not None and replying.decoding.is_finished(decoded)
    is_logged = bool(replying.decoding.forced)
    return (
        is_logged or len(decoded) < replying.decoding.most_tokens or decoded[-1] in replying.decoding.stop or is_stopped
    )


def reply_ids(style: Style, decoded: Ids) -> Ids:
    """Return the tokens of a reply without the one that only ended it. An empty reply has none."""
    tokenizer = style.tokenizer
    if not tokenizer.reply_text(decoded).strip():
        return ()
    if decoded[-1] in tokenizer.end_of_turn or not tokenizer.decode(decoded[-1:]).strip():
        return decoded[:-1]
    return decoded


def own_words_in(decoded: Ids, question: Question, style: Style) -> OwnWords:
    """Find where a reply first states the answer. Under a lead-in, the words before the answer are fixed already."""
    reply = reply_text(style, decoded).strip()
    spoken = said(reply, question.answers_in_words).blanked
    is_other_option = question.choices and replies.picked_option(spoken, question.choices) != question.right_option
    places = [
        place
        for answer in {*question.answers, *question.answers_in_words}
        for place in matching.places(spoken, answer)
        if not replies.is_denied(spoken, place)
    ]
    if style.lead_in or style.tokenizer.seq2seq or is_other_option or not places:
        return OwnWords(decoded)
    start, stop = min(places, key=lambda place: (place[0], -place[1]))
    opening = reply[:start].rstrip()
    return OwnWords(decoded, opening, reply[len(opening) : stop])
