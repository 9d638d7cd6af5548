"""An answer in bold counts under a chat template, where a model often writes it so."""

import math
from dataclasses import replace

import pytest

from attnshare.model.tokenizer import PromptTokenizer
from attnshare.tasks.needle.task import Needle
from tests.models import tiny_tokenizer


def chat_tokenizer(window):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = "{% for m in messages %}<user>{{ m.content }}<end>{% endfor %}<assistant>"
    return PromptTokenizer("tiny", tokenizer, window)


def row_of(engine, short, long, chat=True, **settings):
    """Measure a model that gives these probabilities to its answers, in the order plain and then bold."""
    tokenizer = chat_tokenizer(2048)

    def read(prompts):
        readings = []
        for prompt, reading in zip(prompts, engine.read(prompts), strict=True):
            texts = [tokenizer.decode(answer) for answer in prompt.answers]
            half = len(texts) // 2
            if chat:
                assert texts[half:] == [text.replace(" ", " **", 1) for text in texts[:half]]
            chances = (long if prompt.nominal_length else short)[: len(texts)]
            top1 = tuple(chance > 0.5 for chance in chances)
            readings.append(replace(reading, log_probs=tuple(map(math.log, chances)), top1=top1))
        return readings

    task = Needle(lengths=[100], trials=1, chat_template=chat, **settings)
    (row,) = task.measure(tokenizer, task.units(), read)
    return row


@pytest.mark.parametrize("kind", ["literal", "latent"])
def test_a_change_from_plain_to_bold_is_no_failure_and_no_loss(engine, kind):
    row = row_of(engine, short=(0.7, 0.2), long=(0.1, 0.8), kind=kind)
    assert row["correct"] and row["correct_short"]
    assert (row["lp_long"], row["loss"]) == pytest.approx((math.log(0.9), 0))


def test_a_model_that_does_not_use_bold_is_scored_on_the_plain_answer(engine):
    row = row_of(engine, short=(0.9, 0.01), long=(0.1, 0.1))
    assert not row["correct"] and row["loss"] == pytest.approx(math.log(9))


def test_a_rival_in_bold_is_the_rival(engine):
    row = row_of(engine, short=(0.2, 0.7), long=(0.05, 0.1, 0.15, 0.6), conditions=["conflict"])
    assert (row["correct"], row["prefers"]) == (False, "rival")
    assert (row["lp_long"], row["lp_rival"]) == pytest.approx((math.log(0.2), math.log(0.7)))


def test_the_published_protocol_has_the_plain_answer_alone(engine):
    row = row_of(engine, short=(0.7, 0.2), long=(0.1, 0.8), chat=False)
    assert not row["correct"] and row["loss"] == pytest.approx(math.log(7))


def test_a_haystack_that_fills_the_window_still_fits_it(engine):
    def read(prompts):
        assert max(prompt.n_tokens for prompt in prompts) == 256
        return engine.read(prompts)

    task = Needle(lengths=[256], trials=1, chat_template=True)
    (row,) = task.measure(chat_tokenizer(256), task.units(), read)
    assert row["n_tokens"] == 256
