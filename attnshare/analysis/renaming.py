"""Give models and variants other names for display.

Tables are made first, since published values go by the real ones.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from attnshare.analysis.display.numbers import short_names
from attnshare.errors import AttnshareError, suggest
from attnshare.results.folder import full_name

AS_MEASURED = {"model": "measured model", "variant": "measured variant"}  # where renamed trials keep their real names


@dataclass(frozen=True)
class Renaming:
    models: Mapping[str, str] = field(default_factory=dict)
    variants: Mapping[str, str] = field(default_factory=dict)
    model_variants: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, rename: Mapping[str, str] | None, trials: pd.DataFrame) -> "Renaming":
        """Check a user's names. A model may be named without its owner."""
        if not rename:
            return cls()
        short = short_names(trials["model"].unique())
        models = {model: rename.get(model, rename.get(short[model], model)) for model in short}
        variants = {variant: rename.get(variant, variant) for variant in trials["variant"].unique()}
        known = [*short.values(), *variants]
        for old, new in rename.items():
            if old not in known and old not in short:
                raise AttnshareError(f"There is no model or variant {old!r} to rename. {suggest(old, known)}")
            if not isinstance(new, str) or not new.strip():
                raise AttnshareError(f"The new name of {old!r} is empty.")
        if any(len(set(names.values())) < len(names) for names in (models, variants)):
            raise AttnshareError("Two models or variants would get the same name, and could not be told apart.")
        pairs = trials[["model", "variant"]].drop_duplicates().itertuples(index=False)
        model_variants = {
            full_name(model, variant): full_name(models[model], variants[variant]) for model, variant in pairs
        }
        return cls(models, variants, model_variants)

    def in_table(self, table: pd.DataFrame) -> pd.DataFrame:
        if not self.models:
            return table
        names = {"model": self.models, "variant": self.variants, "fix": self.variants}
        return table.replace(names | {"reference": {**self.variants, **self.model_variants}})

    def in_trials(self, trials: pd.DataFrame) -> pd.DataFrame:
        if not self.models:
            return trials
        return self.in_table(trials).assign(**{kept: trials[column] for column, kept in AS_MEASURED.items()})


def as_measured(trials: pd.DataFrame) -> pd.DataFrame:
    """Give renamed trials their real names back."""
    return trials.assign(**{column: trials[kept] for column, kept in AS_MEASURED.items() if kept in trials})
