import errno
import stat
import subprocess
import sys

import pytest

import attnshare
from attnshare.errors import AttnshareError
from attnshare.inspection.saving import write_records
from attnshare.output import replacing, write_file
from tests.samples import simulated

WRITERS = {
    "rows.jsonl": lambda path: write_records([{"text": "new"}], path),
    "report.html": lambda path: attnshare.report(simulated(), out=path),
    "loss_by_share.pdf": lambda path: attnshare.figures(simulated(), out=path.parent),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_leaves_the_earlier_file_whole(tmp_path, monkeypatch, name):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / name).write_text("earlier")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(AttnshareError, match="No space left"):
        WRITERS[name](tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_replaced_file_keeps_its_permissions_and_its_link(tmp_path):
    (real := tmp_path / "real").write_text("earlier")
    real.chmod(0o600)
    (tmp_path / "link").symlink_to(real)
    write_file(tmp_path / "link", "new")
    assert real.read_text() == "new" and stat.S_IMODE(real.stat().st_mode) == 0o600


def test_the_next_write_removes_the_draft_of_a_killed_process_and_spares_a_live_one(tmp_path):
    code = (
        f"import os, pathlib, attnshare.output as o; o.new_draft(pathlib.Path({str(tmp_path)!r})).mkdir(); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", code], check=False)
    assert len(list(tmp_path.iterdir())) == 1
    with replacing(tmp_path / "slow.txt"):
        write_file(tmp_path / "quick.txt", "done")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["quick.txt", "slow.txt"]
