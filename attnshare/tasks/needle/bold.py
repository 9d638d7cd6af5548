"""In a chat, many models put their answer in bold, above all after a thought. `**4821**` is then as right as `4821`."""

import math
from dataclasses import replace

import numpy as np

from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Prompt, Reading

# A model that gives the bold answer less than this in the short prompt is scored on the plain one, as in the study.
LEAST_BOLD_PROBABILITY = 0.05


def with_bold_answers(tokenizer: PromptTokenizer, prompt: Prompt) -> Prompt:
    """Follow a prompt's answers with each of them in bold, if the window has room."""
    bold = []
    for answer in prompt.answers:
        _, *pieces = tokenizer.token_texts(prompt.ids[-1:] + answer)
        text = "".join(pieces)
        words = text.lstrip()
        bold.append(tokenizer.piece(f"{text.removesuffix(words)}**{words}"))
    longer = replace(prompt, answers=(*prompt.answers, *bold))
    return longer if tokenizer.window is None or longer.n_tokens <= tokenizer.window else prompt


def in_either_form(short: Reading, long: Reading, n_answers: int) -> tuple[Reading, Reading]:
    """Join each answer's two forms. The short prompt has one answer, and the long one has `n_answers`."""
    uses_bold = any(log_prob >= math.log(LEAST_BOLD_PROBABILITY) for log_prob in short.log_probs[1:])
    counts_bold = uses_bold and len(long.log_probs) > n_answers
    return _joined(short, 1, counts_bold), _joined(long, n_answers, counts_bold)


def _joined(reading: Reading, n_answers: int, counts_bold: bool) -> Reading:
    if len(reading.log_probs) == n_answers:
        return reading
    plain, bold = np.reshape(reading.log_probs, (2, n_answers))
    log_probs = np.logaddexp(plain, bold) if counts_bold else plain
    top1 = tuple(any(reading.top1[answer::n_answers]) for answer in range(n_answers))
    return replace(reading, log_probs=tuple(log_probs.tolist()), top1=top1)
