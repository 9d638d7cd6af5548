"""In a chat, many models put their answer in bold, above all after a thought. `**4821**` is then as right as `4821`."""

import math
from dataclasses import replace

import numpy as np

from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Prompt
from attnshare.reading import Reading

# A model that gives the bold answer less than this in the short prompt is scored on the plain one, as in the study.
LEAST_BOLD_PROBABILITY = 0.05


def with_bold_answers(tokenizer: PromptTokenizer, prompt: Prompt) -> Prompt:
    """Also accept each answer in bold, since chat models often write it so. The window must have room for that."""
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
    compression = reading.compression
    if compression and compression.restored:
        compression = replace(compression, restored=_joined(compression.restored, n_answers, counts_bold))
    return replace(reading, log_probs=tuple(log_probs.tolist()), top1=top1, compression=compression)
