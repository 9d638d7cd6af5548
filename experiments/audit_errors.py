"""Audit every prompt of a few trials, and print the largest errors. The audit's tolerances are set from these.

python -m experiments.audit_errors MODEL DTYPE LENGTH...
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

import attnshare
from attnshare.prompt import Prompt
from attnshare.reading import Reading
from attnshare.sweep.audit import Errors, errors_between, tolerance_for
from attnshare.tasks.needle.task import Needle
from attnshare.tasks.task import Reader

HAYSTACKS, NEEDLES, REPLY_TOKENS = 2, 2, 24
REQUEST = "The old timeout is 30 seconds. The new timeout is 75 seconds. In a few sentences, here is what changed:"


def main(name: str, dtype: str, *lengths: str) -> None:
    model = attnshare.Model(name, dtype=dtype)
    errors: list[Errors] = []
    limits: list[Errors] = []

    def compare(prompt: Prompt, reading: Reading, log_prob: float) -> None:
        expected = model.engine.read_ordinarily(prompt)
        assert expected
        errors.append(errors_between(reading, log_prob, expected))
        limits.append(tolerance_for(dtype, expected.log_probs[0]))

    def read(prompts: Sequence[Prompt]) -> list[Reading]:
        readings = model.engine.read(prompts)
        for prompt, reading in zip(prompts, readings, strict=True):
            compare(replace(prompt, answers=prompt.answers[:1]), reading, reading.log_probs[0])
        return readings

    settings = {"lengths": lengths, "conditions": ["competing", "masked"], "needles": NEEDLES}
    task = Needle.model_validate(settings | {"trials": HAYSTACKS * NEEDLES})
    task.measure(model.prompt_tokenizer, task.units(), cast(Reader, read))  # needle trials only call their reader

    request = model.prompt(REQUEST, spans={"needle": "75 seconds"})
    (reply,) = model.engine.read([request.with_decoding(most_tokens=REPLY_TOKENS)])
    compare(replace(request, answers=(reply.decoded,)), reply, sum(reply.decoded_log_probs))

    nats, share, attention = np.max(errors, axis=0)
    print(
        f"{name}, {dtype}, {len(errors)} prompts: {nats:.2g} nats, {share:.2g} of the share, {attention:.2g} of all "
        f"heads' attention. That is at most {np.max(np.divide(errors, limits)):.0%} of a tolerance."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
