"""Open a model in two steps. Its config and tokenizer come first, and are enough to check an experiment. Its weights
come only when something is to be measured.
"""

import gc
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from attnshare.engine import traits
from attnshare.errors import AttnshareError, ModelUnavailable
from attnshare.model import adapters, bridges, identity
from attnshare.model.config_changes import apply_changes
from attnshare.model.devices import has_room_in_float16, may_fall_back, resolve
from attnshare.model.failures import explained
from attnshare.model.gguf_files import gguf_arguments, require_every_tensor
from attnshare.model.quantizing import quantizing_arguments, require_quantizable
from attnshare.model.weights_check import require_known_quantization, require_whole
from attnshare.options import LoadOptions, is_gguf

log = logging.getLogger(__name__)
WHOLE_WEIGHTS = ("model.safetensors.index.json", "model.safetensors")


@dataclass(frozen=True)
class Checkpoint:
    """A model without its weights."""

    name: str
    revision: str  # a Hub commit, or a digest of the weights
    config: Any
    tokenizer: Any
    settings: str = ""  # a digest of whatever else decides the model's numbers
    loaded: Any = None  # the model itself, where the user has loaded it
    base: "Checkpoint | None" = None  # the model underneath, where this is an adapter

    @property
    def window(self) -> int | None:
        return traits.window(self.config)

    @property
    def quantization(self) -> Any:
        return getattr(self.config, "quantization_config", None)

    def attention_heads(self) -> list[tuple[int, int]]:
        """List every (layer, head) of the model, as far as its config tells."""
        text = self.config.get_text_config()
        kinds = getattr(text, "layer_types", None) or ["attention"] * text.num_hidden_layers
        layers = [layer for layer, kind in enumerate(kinds) if _has_attention(kind)]
        return [(layer, head) for layer in layers for head in range(traits.n_heads(self.config))]


def _has_attention(layer_type: str) -> bool:
    """Tell whether a type of layer has softmax attention. A hybrid layer has it beside a recurrent mixer."""
    return "hybrid" in layer_type or ("attention" in layer_type and "linear" not in layer_type)


def _source(name: str, revision: str | None) -> tuple[str, str | None]:
    """Give the name and the revision under which transformers finds a model. A folder has no revision."""
    folder = Path(name).expanduser()
    return (str(folder), None) if folder.exists() else (name, revision)


def _file(name: str, revision: str | None, file: str, **options: bool) -> Path | None:
    """Find one file of a model, and download it if need be. Return None if the model has no such file."""
    source, revision = _source(name, revision)
    found = transformers.utils.cached_file(
        source, file, revision=revision, _raise_exceptions_for_missing_entries=False, **options
    )
    return Path(found) if found else None


def open_checkpoint(name: str, options: LoadOptions) -> Checkpoint:
    """Read the config and the tokenizer of a Hub model, a model's folder, a GGUF file or an adapter."""
    if isinstance(options.tokenizer, str):
        with explained(options.tokenizer):
            tokenizer = open_checkpoint(
                options.tokenizer, LoadOptions(trust_remote_code=options.trust_remote_code)
            ).tokenizer
        options = replace(options, tokenizer=tokenizer)
    checkpoint = _open_gguf(name, options) if is_gguf(name) else _open_folder(name, options)
    if options.weights:
        if is_gguf(name) or checkpoint.base:
            raise AttnshareError(f"{name} is a GGUF file or an adapter, so it cannot take {options.weights} weights.")
        require_quantizable(name, checkpoint.config, options.weights)
    settings = checkpoint.settings
    if options.config:
        with explained(name):
            apply_changes(name, checkpoint.config, options.config)
        settings = identity.digest(settings, sorted(options.config.items()))
    if options.weights:
        settings = identity.digest(settings, options.weights)
    require_known_quantization(name, checkpoint.config)
    return replace(checkpoint, settings=settings)


def _gguf_file(name: str, revision: str | None) -> Path:
    arguments = gguf_arguments(name)
    path = _file(arguments["pretrained_model_name_or_path"], revision, arguments["gguf_file"])
    if path is None:
        raise ModelUnavailable(f"There is no file {name}.")
    return path


def _open_gguf(name: str, options: LoadOptions) -> Checkpoint:
    with explained(name):
        path = _gguf_file(name, options.revision)
        config = transformers.AutoConfig.from_pretrained(**_hub_arguments(name, options))
        tokenizer = options.tokenizer or transformers.AutoTokenizer.from_pretrained(**_hub_arguments(name, options))
    if len(tokenizer) > config.vocab_size:
        raise ModelUnavailable(f"{name} has {config.vocab_size:,} tokens, and its tokenizer {len(tokenizer):,}.")
    is_local = Path(name).expanduser().is_file()
    return Checkpoint(name, identity.files_revision([path]) if is_local else path.parent.name, config, tokenizer)


def _open_folder(name: str, options: LoadOptions) -> Checkpoint:
    folder = Path(name).expanduser()
    if folder.exists() and not (folder / "config.json").is_file() and not (folder / adapters.CONFIG).is_file():
        raise ModelUnavailable(f"{name} is not a model folder: it has no config.json.")
    base = None
    with explained(name):
        config_file = _config_file(name, options.revision)
        if config_file and config_file.name == adapters.CONFIG:
            base = _base_of(name, json.loads(config_file.read_text(encoding="utf-8")), options)
            config, tokenizer = base.config, base.tokenizer
        else:
            config = transformers.AutoConfig.from_pretrained(**_hub_arguments(name, options))
            tokenizer = options.tokenizer or _tokenizer(name, options)
    assert config_file
    if not tokenizer.encode("code", add_special_tokens=False):
        raise ModelUnavailable(f"{name} has no tokenizer files. Save the tokenizer beside the model.")

    if folder.exists():
        revision, settings = identity.folder_revision(folder, config_file.name), identity.folder_settings(folder)
    else:
        revision, settings = config_file.parent.name, ""  # a Hub file is cached in a folder named for its commit
    if base:
        settings += base.revision + base.settings
    return Checkpoint(name, revision, config, tokenizer, settings, base=base)


def _config_file(name: str, revision: str | None) -> Path | None:
    """Find the config of a model, or else of an adapter. An adapter may ship its base's config too, but no weights."""
    config = _file(name, revision, "config.json")
    quietly = {"_raise_exceptions_for_connection_errors": config is None}  # offline, a cached model must still open
    adapter = _file(name, revision, adapters.CONFIG, **quietly)
    if adapter and not (config and any(_file(name, revision, weights, **quietly) for weights in WHOLE_WEIGHTS)):
        return adapter
    return config


def _hub_arguments(name: str, options: LoadOptions) -> dict[str, Any]:
    source, revision = _source(name, options.revision)
    place = gguf_arguments(name) if is_gguf(name) else {"pretrained_model_name_or_path": source}
    return place | {"revision": revision, "trust_remote_code": options.trust_remote_code}


def _tokenizer(name: str, options: LoadOptions) -> Any:
    # Mistral's own backend gives no offsets, so transformers is asked to convert its tekken.json instead.
    load = partial(transformers.AutoTokenizer.from_pretrained, mistral_format=False, **_hub_arguments(name, options))
    tokenizer = load()
    if tokenizer.bos_token is None and str(getattr(tokenizer, "vocab_file", "")).endswith("tekken.json"):
        tokenizer = load(bos_token="<s>", eos_token="</s>", add_bos_token=True)  # the conversion loses these
    if not tokenizer.chat_template:  # multimodal checkpoints keep it in a file that only their processor reads
        file = _file(name, options.revision, "chat_template.json", _raise_exceptions_for_connection_errors=False)
        if file:
            tokenizer.chat_template = json.loads(file.read_text(encoding="utf-8"))["chat_template"]
    return tokenizer


def _base_of(name: str, adapter: Mapping[str, Any], options: LoadOptions) -> Checkpoint:
    """Open the model underneath an adapter. If the adapter brings a tokenizer, the model takes that one."""
    if not transformers.utils.is_peft_available():
        raise ModelUnavailable(f"{name} is an adapter, which needs peft. Install attnshare with '.[adapters]'.")
    adapters.require_supported(name, adapter)
    base = adapter.get("base_model_name_or_path")
    if not base:
        raise ModelUnavailable(f"{name} is an adapter, and its {adapters.CONFIG} has no base_model_name_or_path.")
    tokenizer = options.tokenizer
    if tokenizer is None and _file(name, options.revision, "tokenizer_config.json"):
        tokenizer = _tokenizer(name, options)
    try:
        return open_checkpoint(base, replace(options, revision=adapter.get("revision"), tokenizer=tokenizer, config={}))
    except ModelUnavailable as error:
        raise ModelUnavailable(f"{name} is an adapter on {base}. {error}") from error


def checkpoint_of_loaded(model: Any, options: LoadOptions) -> Checkpoint:
    """Describe a model that the user has loaded.

    Its weights may differ from its source's, so they name the revision.
    """
    tokenizer = options.tokenizer
    if bridges.is_bridge(model):
        model, tokenizer = bridges.model_in(model), model.tokenizer if tokenizer is None else tokenizer
    model = adapters.unwrapped(model)
    if not isinstance(model, transformers.PreTrainedModel):
        raise AttnshareError(f"model must be a Hub id, a folder or a transformers model, not {type(model).__name__}.")
    if tokenizer is None:
        if not model.name_or_path:
            raise AttnshareError("This model does not say where it came from. Pass its tokenizer too.")
        tokenizer = open_checkpoint(model.name_or_path, options).tokenizer
    name = model.name_or_path or type(model).__name__
    require_known_quantization(name, model.config)
    return Checkpoint(name, identity.loaded_revision(model), model.config, tokenizer, loaded=model)


def _auto_class(config: Any, is_wanted_whole: bool = False) -> Any:
    """Choose the transformers class that loads a config.

    A multimodal checkpoint is given only text. It is loaded whole if that is wanted, or if it has no class for text.
    """
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if (is_wanted_whole or not is_causal) and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def skeleton(checkpoint: Checkpoint, options: LoadOptions) -> Any:
    """Return a model that has the right shapes. Unless the user has loaded it, there is no memory behind them."""
    if checkpoint.loaded is not None:
        return checkpoint.loaded
    with explained(checkpoint.name), torch.device("meta"):
        return _auto_class(checkpoint.config).from_config(
            checkpoint.config, trust_remote_code=options.trust_remote_code
        )


def load_weights(checkpoint: Checkpoint, options: LoadOptions) -> Any:
    if checkpoint.loaded is not None:
        return checkpoint.loaded
    model = _load(checkpoint, options)
    with explained(checkpoint.name):
        if not may_fall_back(options) or has_room_in_float16(model, checkpoint.tokenizer):
            return model
    log.warning(f"{checkpoint.name} comes too near the largest number of float16, so it runs in bfloat16.")
    del model
    gc.collect()
    return _load(checkpoint, replace(options, dtype="bfloat16"))


def _load(checkpoint: Checkpoint, options: LoadOptions, is_wanted_whole: bool = False) -> Any:
    if checkpoint.base:
        with explained(checkpoint.name):
            weights = _file(checkpoint.name, checkpoint.revision, adapters.WEIGHTS)
            if not weights:
                raise ModelUnavailable(f"{checkpoint.name} has no {adapters.WEIGHTS}; pickles are never read.")
            base = _load(checkpoint.base, options, adapters.is_of_multimodal_model(weights))
            return adapters.with_adapter(checkpoint.name, base, weights)

    device, dtype = resolve(options)
    _require_fp8_kernels(checkpoint, device)
    with explained(checkpoint.name):
        model, report = _auto_class(checkpoint.config, is_wanted_whole).from_pretrained(
            **_hub_arguments(checkpoint.name, replace(options, revision=checkpoint.revision)),
            **quantizing_arguments(options.weights, getattr(torch, dtype)),
            config=checkpoint.config,
            dtype=getattr(torch, dtype),  # casting afterwards would round the RoPE frequencies too
            device_map=options.device_map or device,
            use_safetensors=True,  # the other format is a pickle
            output_loading_info=True,
        )
    require_whole(checkpoint.name, checkpoint.config, report)
    if is_gguf(checkpoint.name):
        require_every_tensor(checkpoint.name, _gguf_file(checkpoint.name, checkpoint.revision), model)
    return model


def _require_fp8_kernels(checkpoint: Checkpoint, device: str) -> None:
    """On a GPU with FP8 arithmetic, transformers needs the `kernels` package. Elsewhere it unpacks the weights."""
    is_fp8 = isinstance(checkpoint.quantization, dict) and checkpoint.quantization.get("quant_method") == "fp8"
    if not is_fp8 or not device.startswith("cuda") or transformers.utils.is_kernels_available():
        return
    if torch.cuda.get_device_capability() >= (8, 9):
        raise ModelUnavailable(
            f"{checkpoint.name} has FP8 weights, which need the `kernels` package on this GPU: pip install kernels."
        )
