import json
import zipfile

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from attnshare.errors import AttnshareError
from attnshare.readers.data.questions import read_questions
from attnshare.readers.documents.chunks import field_of, read_chunks

SAVED = {
    "c.jsonl": '{"id": "007", "title": "None", "text": "NA"}\n\n{"id": "b", "text": "two\\nlines"}\n',
    "c.csv": 'id,title,text\n007,None,NA\nb,,"two\nlines"\n',
    "typed.csv": '\ufeffExport of May\n\nID; Title; Text\r\n007; None; NA\r\n;;\r\nb;;"two\r\nlines"\r\n',
}


@pytest.mark.parametrize("name", SAVED)
def test_chunks_are_the_same_however_they_are_saved(tmp_path, name):
    (tmp_path / name).write_text(SAVED[name], newline="")
    found = [(c.id, c.title, c.text) for c in read_chunks([tmp_path / name])]
    assert found == [("007", "None", "NA"), ("b", "", "two\nlines")]


def test_a_folder_is_read_in_depth_without_hidden_or_binary_files(tmp_path, caplog):
    (tmp_path / "sub").mkdir()
    for name, content in {
        "a.txt": b"one",
        "sub/a.txt": b"two",
        ".secret": b"x",
        "logo.png": b"\x89PNG\0",
        "sums.csv": b"a,b\n1,2",
    }.items():
        (tmp_path / name).write_bytes(content)
    assert [chunk.id for chunk in read_chunks([tmp_path])] == ["a.txt", "sub/a.txt"]
    assert "logo.png is not UTF-8" in caplog.text and "sums.csv has no header" in caplog.text
    assert len({chunk.id for chunk in read_chunks([tmp_path / "a.txt", tmp_path / "sub/a.txt"])}) == 2


def test_dicts_and_frames_are_chunks_too():
    chunks = read_chunks([{"text": "one"}, pd.DataFrame({"Text": ["two"], "title": [None]})])
    assert [(c.id, c.title, c.text) for c in chunks] == [("1", "", "one"), ("2", "", "two")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.bin", b"ab\0cd", "binary file"),
        ("c.txt", "é".encode("utf-16"), "not UTF-8"),
        ("c.txt", b" \n", "is empty"),
        ("c.jsonl", b'{"text": "a"}\n{"body": "b"}', "line 2: each chunk needs a text field, and it has body"),
        ("c.jsonl", b'{"text": "a", "note": "\\ud800"}', "'note' has half of a Unicode surrogate"),
        ("c.pdf", b"%PDF-1.4 torn", "Cannot read .* as PDF"),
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


@pytest.mark.parametrize(
    "record",
    [
        {"id": "a", "text": "one", "date": "2024"},
        {"id": "a", "page_content": "one", "metadata": {"date": "2024"}},
        {"id": ["langchain", "Document"], "kwargs": {"id": "a", "page_content": "one", "metadata": {"date": "2024"}}},
        {"id_": "a", "text_resource": {"text": "one"}, "metadata": {"date": "2024"}},
    ],
)
def test_a_json_array_and_the_exports_of_other_tools_are_chunks(tmp_path, record):
    (tmp_path / "c.json").write_text(json.dumps([record]))
    (chunk,) = read_chunks([tmp_path / "c.json"])
    assert (chunk.id, chunk.text, field_of(chunk, "Date"), chunk.record) == ("a", "one", "2024", record)


def test_a_lone_or_long_file_is_split_at_its_headings_and_paragraphs(tmp_path):
    code = "Run this, as root:\n\n```\n# no heading\n\nrefund --all\n```"
    (tmp_path / "a.md").write_text(
        f"# Shop\n\n## Refunds\n\nRefunds take 30 days or so.\n\n{code}\n\n## Returns\n\n14 days.\n"
    )
    assert [(c.id, c.title, c.text) for c in read_chunks([tmp_path / "a.md"])] == [
        ("a.md#1", "a.md: Shop, Refunds", "Refunds take 30 days or so."),
        ("a.md#2", "a.md: Shop, Refunds", code),
        ("a.md#3", "a.md: Shop, Returns", "14 days."),
    ]
    (tmp_path / "b.txt").write_text(long := "这是一个没有空格的句子。" * 200)
    (tmp_path / "c.json").write_text('{"timeout": 30}')
    small, *parts, config = read_chunks([tmp_path])
    assert (small.id, config.id, len(parts)) == ("a.md", "c.json", 2) and "".join(c.text for c in parts) == long


def test_pdf_docx_and_html_give_their_text(tmp_path):
    words = "Refunds take 30 days."
    (tmp_path / "a.html").write_text(f"<style>p {{}}</style><script>run()</script><p>{words}</p>")
    (figure := Figure()).text(0.1, 0.5, words)
    figure.savefig(tmp_path / "b.pdf")
    with zipfile.ZipFile(tmp_path / "c.docx", "w") as docx:
        body = f"<w:body><w:p><w:r><w:t>{words}</w:t></w:r></w:p></w:body>"
        schema = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
        docx.writestr("word/document.xml", f'<w:document xmlns:w="{schema}">{body}</w:document>')
    assert [chunk.text for chunk in read_chunks([tmp_path])] == [words] * 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"metadata": {}}, {"page_content": "b"}]', "row 1: each chunk needs a text field"),
        ('// exported\n[{"page_content": "a"}, {"page_content": "b"}]', "not valid JSON"),
        ('[\n  {"text": "a",},\n  {"text": "b"}\n]', "not valid JSON"),
    ],
)
def test_a_faulty_export_is_not_taken_for_one_text(tmp_path, text, cause):
    (tmp_path / "c.json").write_text(text)
    with pytest.raises(AttnshareError, match=cause):
        read_chunks([tmp_path / "c.json"])


def test_a_column_of_numeric_answers_with_a_gap_keeps_its_digits():
    table = pd.DataFrame({"question": ["How long?", "Why?"], "answer": [30, None]})
    assert [(row.text, row.answers) for row in read_questions(table)] == [("How long?", ("30",)), ("Why?", ())]


def test_a_fact_in_a_page_header_a_notebooks_cells_and_underscores_in_html_reach_the_model(tmp_path):
    schema = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    with zipfile.ZipFile(tmp_path / "a.docx", "w") as docx:
        body = "<w:body><w:p><w:r><w:t>Refunds take 30 days.</w:t></w:r></w:p></w:body>"
        docx.writestr("word/document.xml", f"<w:document {schema}>{body}</w:document>")
        docx.writestr("word/header1.xml", f"<w:hdr {schema}><w:p><w:r><w:t>Valid until May</w:t></w:r></w:p></w:hdr>")
    (tmp_path / "b.html").write_text("<p>Set max_retries to 2*3.</p>")
    cells = [{"source": ["# Plan\n", "Go."]}, {"source": "print(7)", "outputs": [{"text": ["7\n"]}]}, {"source": []}]
    (tmp_path / "c.ipynb").write_text(json.dumps({"cells": cells, "nbformat": 4}))
    assert [chunk.text for chunk in read_chunks([tmp_path])] == [
        "Valid until May\n\nRefunds take 30 days.",
        "Set max_retries to 2*3.",
        "# Plan\nGo.",
        "print(7)\n7",
    ]


@pytest.mark.parametrize(
    "record",
    [
        {"kwargs": {"page_content": "one", "metadata": {"title": "T"}}},
        {"node": {"text": "one", "metadata": {"title": "T"}}, "score": 0.5},
    ],
)
def test_an_exports_title_is_found(record):
    assert read_chunks([record])[0].title == "T"


@pytest.mark.parametrize(
    "config",
    [
        '{"request_timeout_seconds": 30, "hosts": ["a.example", "b.example"]}',
        '{"name": "banner", "text": "Hello", "timeout": 30}',
        '{"hosts": ["a.example", "b.example"]}',
        '{"timeout": 30, "banners": [{"text": "Hello"}]}',
        '{"text": {"en": "Hello"}, "timeout": {"en": 30}}',
        '{"text": "Hello", // a comment\n "timeout": 30}',
    ],
)
def test_json_that_is_not_a_list_of_chunks_is_one_document(tmp_path, config):
    (tmp_path / "gateway.json").write_text(config)
    (tmp_path / "note.txt").write_text("A note.")
    assert [chunk.text for chunk in read_chunks([tmp_path])] == [config, "A note."]


LINES = ["# W", "## W", "[W]: timeout=30", "W is a sentence of some length.", "W:", "- W", "", "```", "W\n===", "<p>W"]


@given(st.lists(st.sampled_from(LINES), min_size=1, max_size=12))
def test_no_word_of_a_document_is_dropped(tmp_path_factory, lines):
    text = "\n".join([*(line.replace("W", f"word{number}x") for number, line in enumerate(lines)), "# End", "The end."])
    (path := tmp_path_factory.mktemp("lone") / "a.md").write_text(text)
    read = " ".join(f"{chunk.title} {chunk.text}" for chunk in read_chunks([path]))
    assert all(f"word{number}x" in read for number, line in enumerate(lines) if "W" in line)
