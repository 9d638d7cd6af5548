"""Choose the device and the dtype, where the user has left them at "auto"."""

import torch

from attnshare.errors import AttnshareError
from attnshare.model.options import LoadOptions


def resolve(options: LoadOptions) -> tuple[str, str]:
    """Return the names of the device and the dtype to use."""
    name = _best_device() if options.device == "auto" else options.device
    try:
        device = torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise AttnshareError(f"Device {name!r} is not available here. Use cpu, cuda, cuda:N or mps.") from error
    return name, default_dtype(device.type) if options.dtype == "auto" else options.dtype


def _best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def default_dtype(device: str) -> str:
    if device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return "bfloat16"
    return "float16" if device in ("cuda", "mps") else "float32"  # most CPUs emulate half precision, far slower
