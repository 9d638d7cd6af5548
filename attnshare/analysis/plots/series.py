"""Divide trials into the series of one plot, and give each series its name, its colour and its dashes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from attnshare.analysis.display.numbers import cell, short_names
from attnshare.analysis.plots.style import DASHES, as_text, series_style
from attnshare.analysis.statistics.groups import DESIGN, MODEL_VARIANT, Labels, describe, groups, varying
from attnshare.errors import AttnshareError, suggest
from attnshare.results.declarations import Declarations

MOST_SERIES = 40


@dataclass(frozen=True)
class Panel:
    """Where a plot is drawn, and how its series are told apart."""

    ax: Axes
    declared: Declarations
    hue: str | None = None  # the column that colour follows
    model_variants: Sequence[
        tuple[str, ...]
    ] = ()  # each model and variant of a set of figures, so that it keeps one colour


@dataclass(frozen=True)
class Series:
    name: str
    style: dict[str, Any]
    trials: pd.DataFrame
    shift: float  # from -0.5 to 0.5; it moves the series sideways, to keep error bars apart


def series_of(trials: pd.DataFrame, panel: Panel, apart: Sequence[str] = ("condition", "filler")) -> list[Series]:
    """Make a series for each design and each value of `apart`.

    Those that colour does not tell apart differ in dashes.
    """
    if panel.hue is not None and panel.hue not in trials:
        raise AttnshareError(
            f"The trials have no column {panel.hue!r} for hue. {suggest(str(panel.hue), trials.columns)}"
        )
    differing = varying(trials, [*apart, *DESIGN])
    if "filler" in differing and trials.groupby("condition")["filler"].nunique().max() < 2:
        differing.remove("filler")  # the condition already tells it
    colour_keys = _colour_keys(differing, panel.hue)
    keys = list(dict.fromkeys([*colour_keys, *differing]))
    # Whether a chat template is used goes with the model, so between models it needs no dashes.
    ignored = [*colour_keys, "chat_template"] if set(MODEL_VARIANT) & set(differing) else colour_keys
    dash_keys = [key for key in keys if key not in ignored]

    found = [({"task": group["task"].iloc[0]} | labels, group) for labels, group in groups(trials, keys)]
    if len(found) > MOST_SERIES:
        raise AttnshareError(
            f"That makes {len(found):,} series, and {MOST_SERIES} is the limit. Choose another hue, or fewer trials."
        )
    if keys[0] == "condition":
        found.sort(key=lambda pair: panel.declared.place(pair[0]))
    every = [labels for labels, _ in found]
    colours, dashes = _colours(found, colour_keys, panel), _numbered(every, dash_keys)
    palette = "condition" if colour_keys == ["condition"] else "other"
    if set(colour_keys) <= set(MODEL_VARIANT):
        palette = "variant"
    models = short_names(trials["model"].unique())
    return [
        Series(
            name=_name(labels, keys, models, panel.declared),
            style=series_style(colours[number], palette) | {"linestyle": DASHES[dashes[number] % len(DASHES)]},
            trials=group,
            shift=(number + 0.5) / len(found) - 0.5,
        )
        for number, (labels, group) in enumerate(found)
    ]


def _colour_keys(differing: Sequence[str], hue: str | None) -> list[str]:
    """Choose the columns that colour follows.

    Without a hue, conditions come before models, and those before the rest.
    """
    model_variants = [key for key in MODEL_VARIANT if key in differing]
    if model_variants and (hue in MODEL_VARIANT or (hue is None and "condition" not in differing)):
        return model_variants
    return [hue or next(iter(differing), "condition")]


def _numbered(every: Sequence[Labels], keys: Sequence[str]) -> list[int]:
    """Give each series a number, which is the same for those that agree on these keys."""
    numbers: dict[tuple[Any, ...], int] = {}
    return [numbers.setdefault(tuple(labels[key] for key in keys), len(numbers)) for labels in every]


def _colours(found: Sequence[tuple[Labels, pd.DataFrame]], keys: list[str], panel: Panel) -> list[int]:
    """Give each series its place in the colour cycle. Conditions keep their declared colours, if those are distinct."""
    every = [labels for labels, _ in found]
    numbers = _numbered(every, keys)
    if panel.model_variants and set(keys) <= set(MODEL_VARIANT):
        return [panel.model_variants.index(tuple(group[MODEL_VARIANT].iloc[0])) for _, group in found]
    if keys == ["intervention"]:  # the top heads take the first colour, whichever others are drawn
        return [int(labels["intervention"] != "top_heads") for labels in every]
    if keys != ["condition"]:
        return numbers
    fixed = [colour for labels in every if (colour := panel.declared.condition(labels).colour) is not None]
    return fixed if len(fixed) == len(every) and len(set(fixed)) == len(set(numbers)) else numbers


def _name(labels: Labels, keys: Sequence[str], models: dict[str, str], declared: Declarations) -> str:
    design = {key: labels[key] for key in keys if key in DESIGN}
    if "model" in design:
        words = [describe(design | {"model": models[design["model"]]})]
    else:
        words = [f"{design.get('variant', '')} {describe(design)}".strip()]
    for key in keys:
        if key == "condition":
            words.append(declared.condition(labels).in_table)
        elif key not in DESIGN or key == "task":
            words.append(cell(labels, key))
    name = as_text(", ".join(filter(None, words)) or "as published")
    return f" {name}" if name.startswith("_") else name  # matplotlib hides a label that starts with an underscore
