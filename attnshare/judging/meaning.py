"""The meaning model, a small NLI cross-encoder. It tells whether a reply entails an answer to the same question."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from attnshare.judging.helper_models import MEANING, encodable

BATCH, MOST_TOKENS = 16, 256
LONGEST_QUESTION = 300  # characters; of a longer question, the end is kept
# A logistic regression on `features`, which `python -m experiments.judge_agreement` fits.
WEIGHTS, INTERCEPT = np.array([0.188, -0.236, 2.13, 1.776]), -1.136
# These two were chosen on the same half of the replies. People also accept replies that the answers do not list.
LIKELY_ENOUGH = 0.4  # the chance that people would accept a reply
SURE_CONTRADICTION = 0.9  # from this probability on, no shared words make up for it


class Undecided(NamedTuple):
    """One answer and the part of a reply that comes closest to it, where the rules could not decide."""

    question: str
    answer: str
    said: str
    coverage: float  # the part of the answer's words that the reply has
    precision: float  # the part of the reply's own words that the answer has


def features(comparisons: Sequence[Undecided]) -> Float[np.ndarray, "comparison feature"]:
    """Give the log-odds of entailment, the log-probability of contradiction, and the two overlaps of words."""
    import torch

    tokenizer, model = MEANING.load()
    labels = [model.config.label2id[name] for name in ("entailment", "contradiction", "neutral")]
    log_probs = np.zeros((len(comparisons), 3))
    by_length = sorted(range(len(comparisons)), key=lambda index: len("".join(comparisons[index][:3])))
    for start in range(0, len(by_length), BATCH):
        batch = by_length[start : start + BATCH]
        premises = [_after_question(comparisons[index], comparisons[index].said) for index in batch]
        hypotheses = [_after_question(comparisons[index], comparisons[index].answer) for index in batch]
        inputs = tokenizer(
            premises, hypotheses, padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt"
        )
        with torch.inference_mode():
            log_probs[batch] = model(**inputs).logits.log_softmax(-1)[:, labels].numpy()
    entailed, contradicted, neutral = log_probs.T
    overlaps = np.array([(one.coverage, one.precision) for one in comparisons])
    return np.column_stack([entailed - np.logaddexp(contradicted, neutral), contradicted, overlaps])


def _after_question(comparison: Undecided, words: str) -> str:
    question = comparison.question.strip().rstrip("?")[-LONGEST_QUESTION:]
    return encodable(f"{question}? {words}" if question else words)


def accepts(comparisons: Sequence[Undecided]) -> list[bool]:
    if not comparisons:
        return []
    found = features(comparisons)
    is_likely = expit(found @ WEIGHTS + INTERCEPT) > LIKELY_ENOUGH
    return (is_likely & (np.exp(found[:, 1]) < SURE_CONTRADICTION)).tolist()
