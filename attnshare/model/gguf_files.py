"""Open a GGUF file through transformers' own reader. Its weights are unpacked, so llama.cpp's kernels play no part."""

from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Any

from attnshare.errors import ModelUnavailable


def gguf_arguments(name: str) -> dict[str, Any]:
    """Give the arguments under which transformers finds a file: on this machine, or as OWNER/NAME/FILE on the Hub."""
    if not find_spec("gguf"):
        raise ModelUnavailable(f"{name} is a GGUF file, which needs gguf. Install attnshare with '.[compression]'.")
    path = Path(name).expanduser()
    if path.is_file():
        return {"pretrained_model_name_or_path": str(path.parent), "gguf_file": path.name}
    owner, repository, *file = [*PurePosixPath(name).parts, ""]
    if path.parent.exists() or not any(file):
        raise ModelUnavailable(f"There is no file {name}.")
    return {"pretrained_model_name_or_path": f"{owner}/{repository}", "gguf_file": "/".join(filter(None, file))}


def require_every_tensor(name: str, path: Path, model: Any) -> None:
    """Refuse a file with a tensor that the model has no place for. transformers would drop it without a word."""
    from gguf import GGUFReader

    n_in_file = sum(int(tensor.n_elements) for tensor in GGUFReader(path).tensors)
    n_loaded = sum(parameter.numel() for parameter in model.parameters())
    n_tied = model.get_input_embeddings().weight.numel()  # a file may hold these twice
    if n_in_file not in (n_loaded, n_loaded + n_tied):
        raise ModelUnavailable(
            f"{name} holds {n_in_file:,} numbers, and transformers reads {n_loaded:,}, so its results could be wrong. "
            "The others may scale its positions, as in Llama 3."
        )
