"""Open a model in two steps: its config and tokenizer, which are enough to check an experiment, then its weights."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from attnshare.engine import traits
from attnshare.errors import AttnshareError, ModelUnavailable, suggest
from attnshare.model import identity
from attnshare.model.failures import explained
from attnshare.model.options import Placement

ADAPTER, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str  # a Hub commit, or a digest of the weights
    config: Any
    tokenizer: Any
    settings: str = ""  # a digest of what else the revision leaves open
    loaded: Any = None  # the model, where the user brought one
    base: "Checkpoint | None" = None  # where this is an adapter

    @property
    def window(self) -> int | None:
        return traits.window(self.config)


def _source(name: str, revision: str | None) -> tuple[str, str | None]:
    folder = Path(name).expanduser()
    return (str(folder), None) if folder.exists() else (name, revision)


def _file(name: str, revision: str | None, file: str) -> Path | None:
    source, revision = _source(name, revision)
    found = transformers.utils.cached_file(source, file, revision=revision, _raise_exceptions_for_missing_entries=False)
    return Path(found) if found else None


def open_checkpoint(name: str, revision: str | None, placement: Placement, tokenizer: Any = None) -> Checkpoint:
    folder, (source, revision) = Path(name).expanduser(), _source(name, revision)
    if folder.exists() and not (folder / "config.json").is_file() and not (folder / ADAPTER).is_file():
        raise ModelUnavailable(f"{name} is not a model folder: it has no config.json.")
    options = {"revision": revision, "trust_remote_code": placement.trust_remote_code}
    base = None
    with explained(name):
        found = _file(name, revision, "config.json")
        if found is None or ((folder / ADAPTER).is_file() and not any(folder.glob("model*.safetensors"))):
            found = _file(name, revision, ADAPTER)
        if found and found.name == ADAPTER:
            tokenizes = _file(name, revision, "tokenizer_config.json")
            tokenizer = tokenizer or (_tokenizer(source, options) if tokenizes else None)
            base = _base_of(name, json.loads(found.read_text(encoding="utf-8")), placement, tokenizer)
        config = base.config if base else transformers.AutoConfig.from_pretrained(source, **options)
        tokenizer = base.tokenizer if base else tokenizer or _tokenizer(source, options)
    assert found
    if not tokenizer.encode("code", add_special_tokens=False):
        raise ModelUnavailable(f"{name} has no tokenizer files. Save the tokenizer beside the model.")
    # A Hub file is cached in a folder that is named for its commit.
    revision = identity.folder_revision(folder, found.name) if folder.exists() else found.parent.name
    settings = identity.folder_settings(folder) if folder.exists() else ""
    return Checkpoint(
        name, revision, config, tokenizer, settings + (base.revision + base.settings if base else ""), None, base
    )


def _tokenizer(source: str, options: Mapping[str, Any]) -> Any:
    # Mistral's own backend gives no offsets. transformers converts its tekken.json instead.
    load = partial(transformers.AutoTokenizer.from_pretrained, source, mistral_format=False, **options)
    tokenizer = load()
    if tokenizer.bos_token is None and str(getattr(tokenizer, "vocab_file", "")).endswith("tekken.json"):
        return load(bos_token="<s>", eos_token="</s>", add_bos_token=True)  # which the conversion loses
    return tokenizer


def _base_of(name: str, adapter: Mapping[str, Any], placement: Placement, tokenizer: Any) -> Checkpoint:
    if not transformers.utils.is_peft_available():
        raise ModelUnavailable(f"{name} is an adapter, which needs peft. Install attnshare with '.[adapters]'.")
    if adapter.get("num_virtual_tokens"):
        raise ModelUnavailable(f"{name} adds tokens of its own to a prompt, so spans cannot be placed.")
    if not (base := adapter.get("base_model_name_or_path")):
        raise ModelUnavailable(f"{name} is an adapter, and its {ADAPTER} has no base_model_name_or_path.")
    try:
        return open_checkpoint(base, adapter.get("revision"), placement, tokenizer)
    except ModelUnavailable as error:
        raise ModelUnavailable(f"{name} is an adapter on {base}. {error}") from error


def adopt(model: Any, tokenizer: Any, placement: Placement) -> Checkpoint:
    """A model that the user has loaded. Its weights may differ from its source's, so they name the revision."""
    if hasattr(model, "get_base_model") and not model.active_peft_config.is_prompt_learning:
        model = model.get_base_model()  # peft's layers stand inside it
    if not isinstance(model, transformers.PreTrainedModel):
        raise AttnshareError(f"model must be a Hub id, a folder or a transformers model, not {type(model).__name__}.")
    if tokenizer is None:
        if not model.name_or_path:
            raise AttnshareError("This model does not say where it came from. Pass its tokenizer too.")
        tokenizer = open_checkpoint(model.name_or_path, None, placement).tokenizer
    name = model.name_or_path or type(model).__name__
    return Checkpoint(name, identity.loaded_revision(model), model.config, tokenizer, loaded=model)


def reconfigured(checkpoint: Checkpoint, changes: Mapping[str, Any]) -> Checkpoint:
    """transformers drops a key that it does not know, which would store the unchanged model as a variant."""
    text = checkpoint.config.get_text_config()
    for key, value in changes.items():
        rope = getattr(text, "rope_parameters", None) or {}
        if key in ("rope_parameters", "rope_scaling") and isinstance(value, Mapping):
            if any(isinstance(own, dict) for own in rope.values()) and not set(value) <= set(rope):
                raise AttnshareError(f"{checkpoint.name} has RoPE settings for each of {', '.join(rope)}. Name one.")
            text.rope_parameters = _merged(rope, value)
        elif key in rope:
            text.rope_parameters = _merged(rope, {key: value})
        elif key in vars(text) or key in text.attribute_map:
            with explained(checkpoint.name):
                setattr(text, key, value)
        else:
            known = [own for own in (*vars(text), *rope) if not own.startswith("_")]
            raise AttnshareError(f"The config of {checkpoint.name} has no key {key!r}. {suggest(key, known)}")
    if getattr(text, "rope_parameters", None):
        with explained(checkpoint.name):
            text.standardize_rope_params()
            text.validate_rope()
    return replace(checkpoint, settings=identity.digest(checkpoint.settings, sorted(changes.items())))


def _merged(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    renamed = {"rope_type" if key == "type" else key: value for key, value in new.items()}
    return {**old, **{k: _merged(old[k], v) if isinstance(old.get(k), dict) else v for k, v in renamed.items()}}


def resolve(placement: Placement) -> tuple[str, str]:
    """The device and dtype to use."""
    best = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    name = best if placement.device == "auto" else placement.device
    try:
        device = torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise AttnshareError(f"Device {name!r} is not available here. Use cpu, cuda, cuda:N or mps.") from error
    return name, default_dtype(device.type) if placement.dtype == "auto" else placement.dtype


def default_dtype(device: str) -> str:
    if device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return "bfloat16"
    return "float16" if device in ("cuda", "mps") else "float32"  # most CPUs emulate half precision, far slower


def loader(config: Any) -> Any:
    """A multimodal checkpoint is given text alone."""
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    causal, multimodal = transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if type(config) not in causal and type(config) in multimodal:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def load_weights(checkpoint: Checkpoint, placement: Placement) -> Any:
    if checkpoint.loaded is not None:
        return checkpoint.loaded
    if checkpoint.base:
        return _adapted(checkpoint, load_weights(checkpoint.base, placement))
    (device, dtype), (source, revision) = resolve(placement), _source(checkpoint.name, checkpoint.revision)
    with explained(checkpoint.name):
        model, report = loader(checkpoint.config).from_pretrained(
            source,
            revision=revision,
            config=checkpoint.config,
            dtype=getattr(torch, dtype),  # casting afterwards would round the RoPE frequencies too
            device_map=placement.device_map or device,
            use_safetensors=True,  # the other format is a pickle
            trust_remote_code=placement.trust_remote_code,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise ModelUnavailable(f"{checkpoint.name} lacks {len(missing)} weights, such as {missing[0]}.")
    return model


def _adapted(checkpoint: Checkpoint, model: Any) -> Any:
    """Not merged: in half precision, that would round much of an adapter away."""
    from peft import PeftModel

    with explained(checkpoint.name), warnings.catch_warnings():
        if not (weights := _file(checkpoint.name, checkpoint.revision, ADAPTER_WEIGHTS)):
            raise ModelUnavailable(f"{checkpoint.name} has no {ADAPTER_WEIGHTS}; pickles are never read.")
        warnings.filterwarnings("error", "Found missing adapter keys")
        return PeftModel.from_pretrained(model, str(weights.parent)).get_base_model()
