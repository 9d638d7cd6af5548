"""attnshare shows why a language model misses a fact in a long prompt.

The names in `__all__` are the public interface. Every submodule is private, and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from attnshare.errors import AttnshareError

if TYPE_CHECKING:
    from attnshare.api.analyse import figures, fit, read_trials, report, summarize
    from attnshare.api.lens import share_from_cache
    from attnshare.api.measure import check, inspect, probe, replay, run

__all__ = [
    "AttnshareError",
    "check",
    "figures",
    "fit",
    "inspect",
    "probe",
    "read_trials",
    "replay",
    "report",
    "run",
    "share_from_cache",
    "summarize",
]


def __getattr__(name: str) -> object:
    # Imported on first use, so that the command line starts at once.
    for module in ("analyse", "measure", "lens") if name in __all__ else ():
        if name in vars(found := import_module(f"attnshare.api.{module}")):
            return getattr(found, name)
    raise AttributeError(f"module 'attnshare' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
