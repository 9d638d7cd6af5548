import pandas as pd
import pytest

from attnshare.documents.chunks import read_chunks
from attnshare.errors import AttnshareError

SAVED = {
    "c.jsonl": '{"id": "007", "title": "None", "text": "NA"}\n\n{"id": "b", "text": "two\\nlines"}\n',
    "c.csv": 'id,title,text\n007,None,NA\nb,,"two\nlines"\n',
    "typed.csv": '\ufeffExport of May\n\nID; Title; Text\r\n007; None; NA\r\n;;\r\nb;;"two\r\nlines"\r\n',
}


@pytest.mark.parametrize("name", SAVED)
def test_chunks_are_the_same_however_they_are_saved(tmp_path, name):
    (tmp_path / name).write_text(SAVED[name], newline="")
    found = [(c.id, c.passage.title, c.passage.text) for c in read_chunks([tmp_path / name])]
    assert found == [("007", "None", "NA"), ("b", "", "two\nlines")]


def test_a_folder_is_read_in_depth_without_hidden_or_binary_files(tmp_path, caplog):
    (tmp_path / "sub").mkdir()
    for name, content in {"a.txt": b"one", "sub/a.txt": b"two", ".secret": b"x", "logo.png": b"\x89PNG\0"}.items():
        (tmp_path / name).write_bytes(content)
    assert [chunk.id for chunk in read_chunks([tmp_path])] == ["a.txt", "sub/a.txt"]
    assert "logo.png is not UTF-8" in caplog.text
    assert len({chunk.id for chunk in read_chunks([tmp_path / "a.txt", tmp_path / "sub/a.txt"])}) == 2


def test_dicts_and_frames_are_chunks_too():
    chunks = read_chunks([{"text": "one"}, pd.DataFrame({"Text": ["two"], "title": [None]})])
    assert [(c.id, c.passage.title, c.passage.text) for c in chunks] == [("1", "", "one"), ("2", "", "two")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.bin", b"ab\0cd", "binary file"),
        ("c.txt", "é".encode("utf-16"), "not UTF-8"),
        ("c.txt", b" \n", "is empty"),
        ("c.jsonl", b'{"text": "a"}\n{"body": "b"}', "line 2: each chunk needs a text field, and it has body"),
        ("c.jsonl", b'{"text": "a"', "line 1: not one JSON object"),
        ("c.csv", b"id,body\n1,b", "no header row with a column named 'text'"),
        ("c.csv", b"id,text\n1,a\n1,b", "line 3: the id '1' is used twice"),
        ("c.csv", b"text\n" + b"a\n" * 2001, "over the limit of 2,000 chunks"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_named(tmp_path, name, content, message):
    with pytest.raises(AttnshareError, match="has no text files"):
        read_chunks([tmp_path])
    (tmp_path / name).write_bytes(content)
    with pytest.raises(AttnshareError, match=message):
        read_chunks([tmp_path / name])
