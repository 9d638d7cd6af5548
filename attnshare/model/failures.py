"""Explain why a model did not load.

The Hub, the disk, safetensors and the model's code each raise errors of their own.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

from attnshare.engine.memory import ran_out
from attnshare.errors import AttnshareError, ModelUnavailable, first_line

DISK_FAULTS = ("No space left", "Disk quota exceeded", "Permission denied", "Read-only file system", "Not a directory")


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn any library's error, while the model `name` is loading, into one message with a cause and a remedy."""
    try:
        yield
    except AttnshareError:
        raise
    except Exception as error:
        raise ModelUnavailable(f"Cannot load {name}. {_remedy(name, error)}") from error


def _causes(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def _remedy(name: str, error: BaseException) -> str:
    causes = _causes(error)
    is_folder = Path(name).expanduser().exists()
    if any(isinstance(cause, GatedRepoError) for cause in causes):
        return "It is gated: accept its licence on huggingface.co, then run `hf auth login`."
    if any(isinstance(cause, RevisionNotFoundError) for cause in causes):
        return "It has no such revision."
    if ran_out(error):
        return "Its weights do not fit the GPU. Use a half-precision --dtype, or --device-map auto."
    if fault := next((fault for cause in causes for fault in DISK_FAULTS if fault in str(cause)), None):
        if is_folder:
            return f"{fault}."
        cache = huggingface_hub.constants.HF_HUB_CACHE
        return f"It cannot be saved in {cache}: {fault}. Mend that, or set HF_HOME elsewhere."
    if "trust_remote_code" in str(error):
        return "It brings its own code. If you trust that code, pass --trust-remote-code."
    if "safetensors" in f"{error} {type(error).__module__}":
        if is_folder or _has_only_pickles(name):
            return f"Its weights must be whole safetensors files; pickles are never read ({first_line(error)})"
        return "Its weights are not cached, and the Hub did not serve them. Load it once with the network on."
    if isinstance(error, OSError) and not is_folder:
        if huggingface_hub.is_offline_mode():
            return "It is not a folder here, nor cached, and HF_HUB_OFFLINE is set."
        return (
            "It is not a folder here, and the Hub did not serve it. Check the spelling and the network; "
            "for a gated or private model, run `hf auth login`."
        )
    return first_line(error)


def _has_only_pickles(name: str) -> bool:
    try:
        files = huggingface_hub.list_repo_files(name)
    except Exception:  # we are offline, or the Hub is out of reach
        return False
    return not any(file.endswith(".safetensors") for file in files)
