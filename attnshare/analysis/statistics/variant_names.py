"""Read the numbers in the names of variants, such as step100, so that checkpoints stand in the order of training."""

import re
from collections.abc import Iterable

from attnshare.defaults import BASE

NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e-?\d+)?)(?:([kKMBT])(?![a-zA-Z]))?")
FACTORS = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "T": 1e12}


def _numbers_and_words(name: str) -> tuple[list[float], tuple[str, ...]]:
    numbers = [float(digits) * FACTORS[suffix] for digits, suffix in NUMBER.findall(name)]
    return numbers, tuple(NUMBER.split(name)[::3])


def natural_order(name: str) -> tuple[bool, str, list[float], str]:
    """Give a key that sorts the model itself first, and step20 before step100."""
    numbers, words = _numbers_and_words(str(name))
    return name != BASE, words[0], numbers, str(name)


def numbered(names: Iterable[str]) -> tuple[str, dict[str, float]]:
    """Find the largest set of names that are alike but for their numbers.

    Return the word before the first number that differs, and that number for each name.
    """
    by_words: dict[tuple[str, ...], dict[str, list[float]]] = {}
    for name in names:
        numbers, words = _numbers_and_words(name)
        by_words.setdefault(words, {})[name] = numbers
    words, alike = max(by_words.items(), key=lambda item: len(item[1]), default=((), {}))
    for place, word in enumerate(words[:-1]):
        values = {name: numbers[place] for name, numbers in alike.items()}
        if len(set(values.values())) == len(values) > 1:
            return word.strip(" -_=:/"), values
    return "", {}
