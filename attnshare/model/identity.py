"""What tells one model from another, so that a folder never holds one model's trials under another's name.

A revision names the weights: a Hub commit, or a digest. The identity covers all else that changes a number as well.
Files are hashed as they lie, so that an upgrade of transformers changes neither.
"""

import hashlib
import json
import zlib
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from types import CodeType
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
    """As format 1 recorded it."""
    paths = [folder / config, *sorted(folder.glob("tokenizer.*")), *sorted(folder.glob("*.safetensors"))]
    return f"files-{_of_files(paths)}"


def folder_settings(folder: Path) -> str:
    paths = {path for pattern in (*SETTINGS_FILES, "*chat_templates/*") for path in folder.glob(pattern)}
    return _of_files(sorted(path for path in paths if path.is_file()))


def loaded_revision(model: Any) -> str:
    """As format 1 recorded it, from a sample of each weight."""
    whole = hashlib.sha256()
    for parameter in model.parameters():
        if not parameter.is_meta:
            sample = parameter.detach().flatten()[:: parameter.numel() // 4096 + 1]
            whole.update(sample.float().cpu().numpy().tobytes())
    return f"weights-{whole.hexdigest()[:16]}"


def of_loaded(model: Any) -> str:
    """Every byte of its weights and buffers, its config, and the state of any adapter."""
    checksum = 0
    for tensor in (*model.parameters(), *model.buffers()):
        if not tensor.is_meta and tensor.numel():
            checksum = zlib.crc32(tensor.detach().reshape(-1).view(torch.uint8).cpu().numpy().data, checksum)
    config = {key: value for key, value in sorted(model.config.to_diff_dict().items()) if key not in NOT_SETTINGS}
    adapters = [[getattr(m, key, None) for key in ADAPTER_STATE] for m in model.modules() if hasattr(m, "lora_A")]
    return digest(checksum, config, adapters, getattr(getattr(model, "generation_config", None), "eos_token_id", None))


def of_tokenizer(tokenizer: Any) -> str:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    rules = json.loads(backend.to_str()) | {"padding": None, "truncation": None} if backend else tokenizer.get_vocab()
    return digest(rules, tokenizer.chat_template, tokenizer.bos_token, tokenizer.eos_token)


def of_hooks(hooks: Sequence[tuple[Any, Any]]) -> str:
    return digest([[_behaviour(part) for part in hook] for hook in hooks])


def _behaviour(value: Any, depth: int = 0) -> object:
    """A function's code, and the constants that it names. What it may fill, such as a dict, is left out."""
    if depth > 8:
        return None
    inner = partial(_behaviour, depth=depth + 1)
    match value:
        case str() | int() | float() | range() | slice() | None:
            return repr(value)
        case tuple():
            return list(map(inner, value))
        case frozenset():
            return sorted(map(repr, value))
        case partial():
            return [inner(value.func), repr(value.args), repr(value.keywords)] if _plain(value) else inner(value.func)
        case CodeType():
            return [value.co_code.hex(), value.co_names, inner(value.co_consts)]
    if code := getattr(value, "__code__", None):
        named = [value.__globals__.get(name) for name in code.co_names]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        used = (*(value.__defaults__ or ()), *cells, *(own for own in named if not callable(own)))
        collects = {"append", "extend"} & set(code.co_names)
        return [
            inner(code),
            inner(tuple(tuple(own) if isinstance(own, list) and not collects else own for own in used)),
        ]
    return type(value).__name__


def _plain(function: partial[Any]) -> bool:
    """Whether its arguments print the same in another process."""
    return " at 0x" not in repr((function.args, function.keywords))
