"""Run work that takes several rounds of prompts, where each round depends on the readings of the last.

Such work is written as a Step: a generator that yields a list of prompts, is sent their readings, and returns its
result. `together` runs the same round of many steps at once, so that they share their prefill and their passes.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any, TypeVar

from attnshare.prompt import Prompt
from attnshare.reading import Read, Reading

T = TypeVar("T")
Step = Generator[list[Prompt], list[Reading], T]
ReadStep = Callable[[list[Prompt]], Step[list[Reading]]]


def one_round(prompts: list[Prompt]) -> Step[list[Reading]]:
    """Make the step that reads these prompts as they are."""
    return (yield prompts)


def together(steps: Sequence[Step[Any]]) -> Step[list[Any]]:
    """Make one step out of many. It returns the list of their results."""
    results: list[Any] = [None] * len(steps)
    to_send: dict[int, Any] = dict.fromkeys(range(len(steps)))  # a generator is started by sending it None
    try:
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
    finally:
        for step in steps:  # after an error, each lets go of what it holds, such as a kept prefill
            step.close()


def through(step: Step[T], read: ReadStep) -> Step[T]:
    """Have each round of a step answered by another step, which may change the prompts or add to them."""
    with closing(step):
        try:
            prompts = next(step)
            while True:
                readings = yield from read(prompts)
                prompts = step.send(readings)
        except StopIteration as stop:
            return stop.value


def run_to_end(step: Step[T], read: Read) -> T:
    """Run every round of a step, and return its result."""
    with closing(step):
        try:
            prompts = next(step)
            while True:
                prompts = step.send(read(prompts) if prompts else [])
        except StopIteration as stop:
            return stop.value
