"""Refuse a checkpoint that transformers would load only in part. It merely warns of that, and the numbers look fine."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from transformers.quantizers import AutoHfQuantizer

from attnshare.errors import ModelUnavailable

# The parts of a multimodal checkpoint that no text passes through.
OTHER_MODALITY = re.compile(r"vision|visual|audio|image|video|speech|multi_?modal|projector|connector|talker|token2wav")


def require_known_quantization(name: str, config: Any) -> None:
    for holder in (config, config.get_text_config()):
        settings = getattr(holder, "quantization_config", None)
        if isinstance(settings, Mapping) and settings and not _is_known(settings):
            method = settings.get("quant_method") or settings.get("quant_algo")
            raise ModelUnavailable(
                f"{name} is quantized by {method!r}, which transformers cannot read. "
                "Use the unquantized model, or a copy that was quantized in another way."
            )


def _is_known(settings: Mapping[str, Any]) -> bool:
    try:
        return bool(AutoHfQuantizer.supports_quant_method(settings))
    except ValueError:  # it names no method
        return False


def require_whole(name: str, config: Any, report: Mapping[str, Collection[str]]) -> None:
    """Check transformers' report on a load. Only a multimodal checkpoint's other towers may go unused."""
    if missing := sorted(report["missing_keys"]):
        raise ModelUnavailable(f"{name} lacks {len(missing)} weights, such as {missing[0]}.")
    is_multimodal = config.get_text_config() is not config or hasattr(config, "vision_config")
    require_all_used(
        name, [key for key in report["unexpected_keys"] if not (is_multimodal and OTHER_MODALITY.search(key))]
    )


def require_all_used(name: str, unused: Collection[str]) -> None:
    if unused:
        raise ModelUnavailable(
            f"{name} has {len(unused):,} tensors that the model would not use, such as {min(unused)}, so its numbers "
            "could be wrong. If they are a quantizer's scales, use the unquantized model. If they do not matter, "
            "load the model yourself, and pass that."
        )
