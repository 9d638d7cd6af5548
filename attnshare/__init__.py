"""attnshare shows why a language model misses a fact in a long prompt.

The names in `__all__` are the public interface. Every other submodule is private, and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from attnshare.errors import AttnshareError

if TYPE_CHECKING:
    from attnshare import plot
    from attnshare.api.analyse import figures, fit, read_attention, read_trials, report, summarize
    from attnshare.api.compare import compare
    from attnshare.api.fix import apply_fix
    from attnshare.api.heads import heads
    from attnshare.api.inspect import inspect
    from attnshare.api.judge import judge
    from attnshare.api.lens import share_from_cache
    from attnshare.api.measure import check, probe, profile, run
    from attnshare.api.replay import replay, trial_prompts
    from attnshare.api.status import status
    from attnshare.model.model import Model

__version__ = "1.0.0"


__all__ = [
    "AttnshareError",
    "Model",
    "apply_fix",
    "check",
    "compare",
    "figures",
    "fit",
    "heads",
    "inspect",
    "judge",
    "plot",
    "probe",
    "profile",
    "read_attention",
    "read_trials",
    "replay",
    "report",
    "run",
    "share_from_cache",
    "status",
    "summarize",
    "trial_prompts",
]

# Each name is imported on its first use, so that the command line starts at once.
_MODULE_OF = {
    **dict.fromkeys(["figures", "fit", "read_attention", "read_trials", "report", "summarize"], "api.analyse"),
    **dict.fromkeys(["check", "probe", "profile", "run"], "api.measure"),
    "apply_fix": "api.fix",
    "compare": "api.compare",
    "inspect": "api.inspect",
    "judge": "api.judge",
    "status": "api.status",
    "heads": "api.heads",
    "replay": "api.replay",
    "trial_prompts": "api.replay",
    "share_from_cache": "api.lens",
    "Model": "model.model",
}


def __getattr__(name: str) -> object:
    if name == "plot":
        return import_module("attnshare.plot")
    if name in _MODULE_OF:
        return getattr(import_module(f"attnshare.{_MODULE_OF[name]}"), name)
    raise AttributeError(f"module 'attnshare' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
