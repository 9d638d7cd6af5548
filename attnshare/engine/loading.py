"""Open a model in two steps: its config and tokenizer, which are enough to check an experiment, then its weights."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

from attnshare.engine import traits
from attnshare.engine.placement import Placement
from attnshare.errors import AttnshareError, ModelUnavailable, first_line


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str  # a Hub commit, or a digest of the weights
    config: Any
    tokenizer: Any
    loaded: Any = None  # the model, where the user brought one

    @property
    def window(self) -> int | None:
        return traits.window(self.config)


def open_checkpoint(name: str, revision: str | None, placement: Placement) -> Checkpoint:
    folder = Path(name).expanduser()
    if folder.exists() and not (folder / "config.json").is_file():
        raise ModelUnavailable(f"{name} is not a model folder: it has no config.json.")
    source, revision = (str(folder), None) if folder.exists() else (name, revision)
    with _loading(name):
        options = {"revision": revision, "trust_remote_code": placement.trust_remote_code}
        config = transformers.AutoConfig.from_pretrained(source, **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
        # A Hub file is cached in a folder that is named for its commit.
        found = Path(transformers.utils.cached_file(source, "config.json", revision=revision)).parent
    if not tokenizer.encode("code", add_special_tokens=False):
        raise ModelUnavailable(f"{name} has no tokenizer files. Save the tokenizer beside the model.")
    return Checkpoint(name, _folder_digest(folder) if folder.exists() else found.name, config, tokenizer)


def adopt(model: Any, tokenizer: Any, placement: Placement) -> Checkpoint:
    """A model that the user has loaded. Its weights may differ from its source's, so they name the revision."""
    if not isinstance(model, transformers.PreTrainedModel):
        raise AttnshareError(f"model must be a Hub id, a folder or a transformers model, not {type(model).__name__}.")
    if tokenizer is None:
        if not model.name_or_path:
            raise AttnshareError("This model does not say where it came from. Pass its tokenizer too.")
        tokenizer = open_checkpoint(model.name_or_path, None, placement).tokenizer
    digest = hashlib.sha256()
    for parameter in model.parameters():
        if not parameter.is_meta:
            sample = parameter.detach().flatten()[:: parameter.numel() // 4096 + 1]
            digest.update(sample.float().cpu().numpy().tobytes())
    name = model.name_or_path or type(model).__name__
    return Checkpoint(name, f"weights-{digest.hexdigest()[:16]}", model.config, tokenizer, model)


def resolve(placement: Placement) -> tuple[str, str]:
    """The device and dtype to use."""
    best = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    name = best if placement.device == "auto" else placement.device
    try:
        device = torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise AttnshareError(f"Device {name!r} is not available here. Use cpu, cuda, cuda:N or mps.") from error
    if placement.dtype != "auto":
        return name, placement.dtype
    if device.type == "cuda":
        return name, "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    return name, "float32"  # most CPUs emulate half precision, several times slower


def load_weights(checkpoint: Checkpoint, placement: Placement) -> Any:
    if checkpoint.loaded is not None:
        return checkpoint.loaded
    device, dtype = resolve(placement)
    folder = Path(checkpoint.name).expanduser()
    seq2seq = checkpoint.config.is_encoder_decoder
    loader = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    with _loading(checkpoint.name):
        model, report = loader.from_pretrained(
            str(folder) if folder.exists() else checkpoint.name,
            revision=None if folder.exists() else checkpoint.revision,
            dtype=getattr(torch, dtype),  # casting afterwards would round the RoPE frequencies too
            device_map=placement.device_map or device,
            use_safetensors=True,  # the other format is a pickle
            trust_remote_code=placement.trust_remote_code,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise ModelUnavailable(f"{checkpoint.name} lacks {len(missing)} weights, such as {missing[0]}.")
    return model


def _folder_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in [folder / "config.json", *sorted(folder.glob("tokenizer.*")), *sorted(folder.glob("*.safetensors"))]:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"files-{digest.hexdigest()[:16]}"


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the Hub, the disk, safetensors and the model's code each raise their own
        cause = error.__cause__ or error
        if isinstance(cause, GatedRepoError):
            remedy = "It is gated: accept its licence on huggingface.co, then run `hf auth login`."
        elif isinstance(cause, RevisionNotFoundError):
            remedy = "It has no such revision."
        elif isinstance(error, torch.OutOfMemoryError):
            remedy = "Its weights do not fit the GPU. Use a half-precision --dtype, or --device-map auto."
        elif "trust_remote_code" in str(error):
            remedy = "It brings its own code. If you trust that code, pass --trust-remote-code."
        elif "safetensors" in str(error):
            remedy = f"Its weights must be whole safetensors files; pickles are never read ({first_line(error)})"
        elif isinstance(error, OSError):
            remedy = (
                "It is not a folder here, and the Hub did not serve it. Check the spelling and the network; "
                "for a gated or private model, run `hf auth login`."
            )
        else:
            remedy = first_line(error)
        raise ModelUnavailable(f"Cannot load {name}. {remedy}") from error
