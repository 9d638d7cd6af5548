"""Tell whether two amounts are the same, such as 60 minutes and 1 hour. Pint knows the units."""

import math
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

import regex

from attnshare.judging.stop_words import STOP_WORDS

CURRENCIES = {
    **dict.fromkeys(["$", "usd", "dollar", "dollars"], "dollar"),
    **dict.fromkeys(["€", "eur", "euro", "euros"], "euro"),
    **dict.fromkeys(["£", "gbp", "pound", "pounds"], "pound"),
    **dict.fromkeys(["¥", "jpy", "yen"], "yen"),
    **dict.fromkeys(["₹", "inr", "rupee", "rupees"], "rupee"),
    **dict.fromkeys(["¢", "cent", "cents"], "cent"),
    **dict.fromkeys(["penny", "pence"], "penny"),
    **dict.fromkeys(["₱", "mxn", "peso", "pesos"], "peso"),
    **dict.fromkeys(["chf", "franc", "francs"], "franc"),
    **dict.fromkeys(["cny", "rmb", "yuan", "renminbi"], "yuan"),
    **dict.fromkeys(["₽", "rouble", "roubles", "ruble", "rubles"], "rouble"),
    **dict.fromkeys(["sek", "nok", "dkk", "krona", "kronor", "krone", "kroner"], "crown"),
    **{name + end: name for name in ("dinar", "dirham", "shekel", "zloty", "lira", "shilling") for end in ("", "s")},
    **{name: name for name in ("baht", "rand", "reais", "ringgit", "rupiah", "naira", "bitcoin")},
}
# Terms are in lower case, in which Pint would read these as other units, or as none.
SPELLINGS = {"°c": "degC", "°f": "degF", "kb": "kB", "mb": "MB", "gb": "GB", "tb": "TB", "hrs": "hour", "m": "metre"}
SPELLINGS |= {"w": "W", "kw": "kW", "mw": "MW", "v": "V", "hz": "Hz", "khz": "kHz", "mhz": "MHz", "ghz": "GHz"}
SPELLINGS |= {"wh": "Wh", "kwh": "kWh", "mwh": "MWh", "gw": "GW", "gwh": "GWh", "mbps": "Mbps", "gbps": "Gbps"}
# In these symbols the letter case says how much is meant: a megawatt or a milliwatt, a byte or a bit.
CASED_SYMBOL = regex.compile(r"[kmMGT](?:Wh?|V|A|Hz|J|Pa)|[kKMGT]B|[KMGT]b")
NO_SUFFIXES = ("st", "nd", "rd", "th")  # after digits, these make an ordinal


@cache
def _registry() -> Any:
    import pint  # it takes a second, and most answers have no unit

    return pint.UnitRegistry()


@lru_cache(maxsize=4096)
def _unit(word: str) -> Any:
    """Find the unit of a word as it was written, or None if it is no unit."""
    import pint

    if CASED_SYMBOL.fullmatch(word):
        name = word.replace("K", "k").replace("b", "bit")
    else:
        name = SPELLINGS.get(word.lower(), word.lower())
    if not name.isalpha() or name in STOP_WORDS or len(name) > 30:
        return None
    try:
        return _registry().Unit(name) if _registry().parse_unit_name(name) else None
    except (pint.PintError, ValueError):  # such as a prefix on a temperature
        return None


def is_unit(word: str, is_joined: bool = False) -> bool:
    """Tell whether a word is a unit. `is_joined` says that no space parts it from its number, as in 12kg."""
    if is_joined and (word in NO_SUFFIXES or (len(word) == 1 and word not in "mglh")):
        return False
    return word in CURRENCIES or _unit(word.lower()) is not None


def are_same_amount(value: Decimal, unit: str, other_value: Decimal, other_unit: str) -> bool:
    """Compare two amounts, with their units as they were written."""
    ours, theirs = _unit(unit), _unit(other_unit)
    if ours is None or theirs is None or not math.isfinite(value):
        return False
    try:
        # Pint gives percent, bytes and counts no dimension, and would convert one into another.
        if _registry().get_root_units(ours)[1] != _registry().get_root_units(theirs)[1]:
            return False
        return math.isclose(_registry().Quantity(float(value), ours).m_as(theirs), other_value, rel_tol=1e-9)
    except (ArithmeticError, TypeError, ValueError):  # Pint's own errors, as on a logarithmic unit, are of these kinds
        return False


def differ_by_case(unit: str, other_unit: str) -> bool:
    """Tell whether two words are different units, though they have the same letters, as MW and mW are."""
    return unit != other_unit and unit.lower() == other_unit.lower() and _unit(unit) != _unit(other_unit)
