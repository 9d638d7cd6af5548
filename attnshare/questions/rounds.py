"""Run work that takes several rounds of prompts, where each round depends on the readings of the last.

Such work is written as a Step: a generator that yields a list of prompts, is sent their readings, and returns its
result. `together` runs the same round of many steps at once, so that they share their prefill.
"""

from collections.abc import Generator, Sequence
from typing import Any, TypeVar

from attnshare.prompt import Prompt
from attnshare.reading import Read, Reading

T = TypeVar("T")
Step = Generator[list[Prompt], list[Reading], T]


def together(steps: Sequence[Step[Any]]) -> Step[list[Any]]:
    """Make one step out of many. It returns the list of their results."""
    results: list[Any] = [None] * len(steps)
    to_send: dict[int, Any] = dict.fromkeys(range(len(steps)))  # a generator is started by sending it None
    while True:
        wanted = {}
        for number, readings in to_send.items():
            try:
                wanted[number] = steps[number].send(readings)
            except StopIteration as stop:
                results[number] = stop.value
        if not wanted:
            return results
        all_readings = iter((yield [prompt for prompts in wanted.values() for prompt in prompts]))
        to_send = {number: [next(all_readings) for _ in prompts] for number, prompts in wanted.items()}


def run_to_end(step: Step[T], read: Read) -> T:
    """Run every round of a step, and return its result."""
    try:
        prompts = next(step)
        while True:
            prompts = step.send(read(prompts) if prompts else [])
    except StopIteration as stop:
        return stop.value
