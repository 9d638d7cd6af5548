"""Choose the device and the dtype, where the user has left them at "auto"."""

from typing import Any

import torch

from attnshare.engine import traits
from attnshare.errors import AttnshareError
from attnshare.options import LoadOptions

# A model has room in float16 if its activations on this text stay under a quarter of that dtype's largest number. The
# few huge activations of a model sit on its first token and on marks such as these, whatever else the text says.
SAMPLE = "Here are some notes.\n\nThe secret code of the river is 4821. Question: what is it? Answer: {'code': 4821}\n"
FLOAT16_ROOM = torch.finfo(torch.float16).max / 4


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
    """float16 rounds eight times as finely as bfloat16. Most CPUs emulate both, and far more slowly than float32."""
    return "float16" if device in ("cuda", "mps") else "float32"


def may_fall_back(options: LoadOptions) -> bool:
    """Tell whether the dtype is float16 only by default, so that a model without room in it takes bfloat16."""
    return options.dtype == "auto" and resolve(options)[1] == "float16"


def has_room_in_float16(model: Any, tokenizer: Any) -> bool:
    """Run a short text through a model, and tell whether every module's output stays well within float16's range."""
    peaks = []

    def note_peak(module: torch.nn.Module, inputs: object, output: object) -> None:
        states = output[0] if isinstance(output, tuple) and output else output
        if isinstance(states, torch.Tensor) and states.is_floating_point() and states.numel():
            peaks.append(float(states.abs().max()))

    ids = torch.tensor([tokenizer(SAMPLE)["input_ids"]], device=traits.input_device(model))
    inputs = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    hooks = [module.register_forward_hook(note_peak) for module in model.modules()]
    try:
        # Eager attention is what the audit runs, and its scores are the first thing to overflow in some models.
        with traits.using_attention(model, "eager"):
            model(input_ids=ids, use_cache=False, **inputs)
    finally:
        for hook in hooks:
            hook.remove()
    return all(peak < FLOAT16_ROOM for peak in peaks)  # NaN fails this too
