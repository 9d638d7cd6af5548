"""Where and how a model is loaded. Importing this does not import torch."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path, PurePosixPath

from attnshare.errors import AttnshareError, suggest

DTYPES = ("auto", "float32", "float16", "bfloat16")
DEVICE_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")


@dataclass(frozen=True)
class Placement:
    device: str = "auto"
    dtype: str = "auto"
    device_map: str | None = None
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise AttnshareError(f"Unknown dtype {self.dtype!r}. {suggest(str(self.dtype), DTYPES)}")
        if self.device_map not in (None, *DEVICE_MAPS):
            raise AttnshareError(f"Unknown device map {self.device_map!r}. Choose from: {', '.join(DEVICE_MAPS)}.")


def model_name(name: str | PathLike[str]) -> str:
    """One spelling for a folder, so that it is one model in the results. A Hub id keeps its slash on any system."""
    if not (text := str(name).strip()):
        raise AttnshareError("The model's name is empty.")
    return str(Path(text) if Path(text).expanduser().exists() else PurePosixPath(text))
