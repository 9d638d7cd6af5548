"""Round keys and values as a compressed cache stores them, and give them back in their own dtype.

`fp8` is vLLM's without calibration. `q8_0` and `q4_0` are llama.cpp's, in blocks along a head's width.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from attnshare.cache_policy import BLOCK
from attnshare.errors import AttnshareError

LARGEST_FP8 = 448


def rounded(states: Float[Tensor, "*row dim"], form: str) -> Tensor:
    if form == "fp8":
        return states.float().clamp(-LARGEST_FP8, LARGEST_FP8).to(torch.float8_e4m3fn).to(states.dtype)
    if states.shape[-1] % BLOCK:
        raise AttnshareError(f"{form} rounds blocks of {BLOCK} numbers, and a head has {states.shape[-1]}. Try fp8.")
    blocks = states.float().unflatten(-1, (-1, BLOCK))
    extreme = blocks.gather(-1, blocks.abs().argmax(-1, keepdim=True))
    scale = extreme.abs() / 127 if form == "q8_0" else extreme / -8
    scaled = blocks * torch.where(scale == 0, 0, 1 / scale)
    levels = _levels_of_q8(scaled) if form == "q8_0" else (scaled + 8.5).trunc().clamp(0, 15) - 8
    return (levels * scale.half().float()).flatten(-2).to(states.dtype)


def _levels_of_q8(scaled: Tensor) -> Tensor:
    """Round a half away from zero, as llama.cpp does. torch would round it to the even number."""
    return scaled.sign() * (scaled.abs() + 0.5).floor()
