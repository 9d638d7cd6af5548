"""The layout of a result folder, for those who write one and those who read one."""

import json
from pathlib import Path
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.readers.files import opened

FORMAT_VERSION = 2
RECORD, TRIALS, ATTENTION = "run.json", "trials", "attention"
PART_COLUMNS = ("trial", "model", "unit")  # every file of ours has these
BASE = "base"  # the variant of a model that has no other name
LABEL_PREFIX = "data_"  # before a field of a user's whose name is one of ours


def read_record(folder: Path) -> dict[str, Any] | None:
    path = folder / RECORD
    if not path.is_file():
        return None
    with opened(path) as file:
        text = file.read()
    try:
        record = json.loads(text)
    except ValueError:
        record = None
    match record:
        case {"format_version": int(version)} if version > FORMAT_VERSION:
            raise AttnshareError(f"{folder} has format {version}, which is newer than this attnshare. Upgrade it.")
        case {"format_version": int(), "experiment": dict(), "models": dict()}:
            return dict(record)
    raise AttnshareError(f"{path} is damaged, or is not a record of attnshare's.")


def parts(folder: Path, kind: str = TRIALS) -> list[Path]:
    """The finished Parquet files. Like pandas, this passes over hidden ones."""
    return sorted((folder / kind).glob("[!._]*.parquet"))


def arm_name(model: str, variant: str | None) -> str:
    """A model's variant, in the record and in messages."""
    return model if variant in (None, BASE) else f"{model} [{variant}]"


def mass_column(prompt: str, read_at: str, span: str) -> str:
    return f"{prompt}_{read_at}_{span}"
