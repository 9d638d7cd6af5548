"""The layout of a result folder, for the code that writes one and the code that reads one."""

import json
from pathlib import Path
from typing import Any

from attnshare.defaults import BASE
from attnshare.errors import AttnshareError
from attnshare.readers.files import opened
from attnshare.results import migrations

FORMAT_VERSION = 4
RECORD, TRIALS, ATTENTION = "run.json", "trials", "attention"
PART_COLUMNS = ("trial", "model", "unit")  # every Parquet file of ours has these
RunRecord = dict[str, Any]  # the content of run.json


def read_record(folder: Path) -> RunRecord | None:
    """Read a folder's run.json, in today's terms. Return None if it has none."""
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
            return migrations.record_up_to_date(record)
    raise AttnshareError(f"{path} is damaged, or is not a record of attnshare's.")


def parts(folder: Path, kind: str = TRIALS) -> list[Path]:
    """List a folder's finished Parquet files of trials or of attention. Like pandas, this passes over hidden ones."""
    return sorted((folder / kind).glob("[!._]*.parquet"))


def full_name(model: str, variant: str | None) -> str:
    """Name one variant of one model, as the record and messages do."""
    return model if variant in (None, BASE) else f"{model} [{variant}]"


def fixed_variant(variant: str, fix: str | None) -> str:
    """Name the variant whose trials are those of another variant, asked again with a fix."""
    if fix is None:
        return variant
    return fix if variant == BASE else f"{variant} + {fix}"


def without_fix(variant: str, fix: str | None) -> str:
    """Undo `fixed_variant`."""
    if fix is None:
        return variant
    return BASE if variant == fix else variant.removesuffix(f" + {fix}")


WRITTEN = "written"  # in place of a row at which attention is read, it names what the heads write


def mass_column(prompt: str, read_at: str, span: str) -> str:
    """Name a column of an attention file, such as long_query_needle."""
    return f"{prompt}_{read_at}_{span}"
