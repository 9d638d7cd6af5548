"""What tells one model from another, so that a folder never holds one model's trials under another's name.

A revision names the weights: it is a Hub commit, or a digest. The identity also covers everything else that changes a
number. Files are hashed as they lie, so an upgrade of transformers changes neither.

Stored folders are compared with these digests, so the way that they are computed must never change.
"""

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

SETTINGS_FILES = (
    "*config.json",
    "*token*",
    "*vocab*",
    "merges.txt",
    "tekken.json",
    "*.model",
    "*chat_template*",
    "*chat_templates/*",
    "*.py",
)
NOT_SETTINGS = {"_name_or_path", "transformers_version", "use_cache", "architectures", "dtype"}
ADAPTER_STATE = ("scaling", "active_adapters", "disable_adapters")


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:16]


def _of_files(paths: Iterable[Path]) -> str:
    whole = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()[:16]


def folder_revision(folder: Path, config: str = "config.json") -> str:
    """Name the revision of a model's folder by a digest of its config, its tokenizer and its weights."""
    paths = [folder / config, *sorted(folder.glob("tokenizer.*")), *sorted(folder.glob("*.safetensors"))]
    return files_revision(paths)


def files_revision(paths: Iterable[Path]) -> str:
    return f"files-{_of_files(paths)}"


def folder_settings(folder: Path) -> str:
    """Digest every file of a model's folder that can change a number, apart from the weights."""
    paths = {path for pattern in SETTINGS_FILES for path in folder.glob(pattern)}
    return _of_files(sorted(path for path in paths if path.is_file()))


def _plain_tensors(tensors: Iterable[Any]) -> Iterator[torch.Tensor]:
    """Yield each tensor, or the plain ones inside it. torchao wraps a weight's numbers and scales in one."""
    for tensor in tensors:
        if hasattr(tensor, "__tensor_flatten__"):
            yield from _plain_tensors(getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        else:
            yield tensor


def loaded_revision(model: Any) -> str:
    """Name the revision of a model in memory by a digest of a sample of each of its weights."""
    whole = hashlib.sha256()
    for parameter in _plain_tensors(model.parameters()):
        if not parameter.is_meta:
            sample = parameter.detach().flatten()[:: parameter.numel() // 4096 + 1]
            whole.update(sample.float().cpu().numpy().tobytes())
    return f"weights-{whole.hexdigest()[:16]}"


def of_loaded(model: Any) -> str:
    """Digest a model in memory: every byte of its weights and buffers, its config, and the state of any adapter."""
    checksum = 0
    buffers = dict(model.named_buffers())
    # Longrope and dynamic RoPE overwrite their frequencies for a long prompt, and keep the first ones beside them.
    lasting = [buffers.get(name.replace("inv_freq", "original_inv_freq"), buffer) for name, buffer in buffers.items()]
    for tensor in _plain_tensors([*model.parameters(), *lasting]):
        if not tensor.is_meta and tensor.numel():
            checksum = zlib.crc32(tensor.detach().reshape(-1).view(torch.uint8).cpu().numpy().data, checksum)
    config = {key: value for key, value in sorted(model.config.to_diff_dict().items()) if key not in NOT_SETTINGS}
    adapter_layers = [module for module in model.modules() if hasattr(module, "lora_A")]
    adapters = [[getattr(layer, key, None) for key in ADAPTER_STATE] for layer in adapter_layers]
    end_of_text = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    return digest(checksum, config, adapters, end_of_text)


def of_tokenizer(tokenizer: Any) -> str:
    """Digest a tokenizer in memory: its rules, its chat template, and its first and last special tokens."""
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        rules = json.loads(backend.to_str()) | {"padding": None, "truncation": None}
    else:
        rules = tokenizer.get_vocab()
    return digest(rules, tokenizer.chat_template, tokenizer.bos_token, tokenizer.eos_token)
