import json
from collections import namedtuple
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import attnshare
from attnshare.errors import AttnshareError
from attnshare.readers.data.questions import read_questions
from attnshare.readers.data.source import Data
from attnshare.tasks.examples.task import Examples
from attnshare.tasks.probing import probe_task
from tests.samples import prompts_of, verdicts, write_lines

Written = namedtuple("Written", ["text", "golds"])
DOCUMENTS = ["Ada built it.", "It is red."]
CONTEXT = "Ada left. Ada built it."
WRITERS = {
    "r.csv": lambda frame, path: frame.to_csv(path, index=False),
    "indexed.csv": pd.DataFrame.to_csv,
    "r.tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "r.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "r.parquet": pd.DataFrame.to_parquet,
    "default.json": pd.DataFrame.to_json,
    **{
        f"{orient}.json": lambda frame, path, orient=orient: frame.to_json(path, orient=orient)
        for orient in ("records", "index", "split", "table")
    },
    "arrays.csv": lambda frame, path: pd.read_parquet(frame.to_parquet(path) or path).to_csv(path),
}


def understood(source, fields=None):
    (questions,) = Data(source).questions(fields)
    return [(row.text, row.answers, [passage.text for passage in row.documents]) for row in questions]


def texts(tokenizer, data, index=0):
    """The scored answer, and for each condition its text and its gold documents."""
    versions = list(prompts_of(probe_task(data, chat_template=False), tokenizer, index))
    cases = {question.labels["condition"]: Written(text.text, question.golds) for question, text, _ in versions}
    return versions[0][0].answers[0], cases


def golds(written):
    return [document.text for document in written.golds]


words = st.text(st.sampled_from("ab 7,;'\"[]{}\\\n\t|é北-"), max_size=8).map(lambda text: f"w{text}x")
document = st.fixed_dictionaries({"title": words, "text": words, "gold": st.booleans()})
rows_of = lambda documents: st.lists(  # noqa: E731
    st.fixed_dictionaries(
        {"question": words, "answers": st.lists(words, min_size=1, max_size=3), "documents": documents}
    ),
    min_size=1,
    max_size=3,
)


@given(rows_of(st.lists(words, min_size=1, max_size=3)) | rows_of(st.lists(document, min_size=1, max_size=3)))
def test_the_same_rows_give_the_same_prompts_however_pandas_saves_them(tmp_path_factory, tokenizer, rows):
    folder, expected = tmp_path_factory.mktemp("saved"), texts(tokenizer, rows, len(rows) - 1)
    for name, write in WRITERS.items():
        write(pd.DataFrame(rows), folder / name)
        assert understood(folder / name) == understood(rows), name
        assert texts(tokenizer, folder / name, len(rows) - 1) == expected, name


LAYOUTS = {
    "RAGAS": {"question": "who", "contexts": DOCUMENTS, "ground_truth": "Ada", "answer": "Bram"},
    "RAGAS, with context": {"question": "who", "context": DOCUMENTS, "ground_truth": "Ada", "answer": "Bram"},
    "RAGAS, newer": {"user_input": "who", "retrieved_contexts": DOCUMENTS, "reference": "Ada", "response": "Bram"},
    "DeepEval": {"input": "who", "expected_output": "Ada", "context": DOCUMENTS, "actual_output": "Bram"},
    "DeepEval, newer": {"input": "who", "expectedOutput": "Ada", "context": None, "retrievalContext": DOCUMENTS},
    "BABILong": {"input": CONTEXT, "question": "who", "target": "Ada"},
    "SQuAD": {"title": "t", "context": CONTEXT, "question": "who", "answers": {"text": ["Ada"], "answer_start": [10]}},
    "attnshare": {"context": CONTEXT, "question": "who", "answers": [{"text": "Ada", "answer_start": 10}]},
    "HotpotQA": {
        "question": "who",
        "answer": "Ada",
        "context": {"title": ["a", "b"], "sentences": [[text] for text in DOCUMENTS]},
        "supporting_facts": {"title": ["a"], "sent_id": [0]},
    },
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("file", ["r.jsonl", "r.csv", "arrays.csv", "default.json"])
def test_a_known_layout_is_read_and_announced(tmp_path, name, file, caplog):
    WRITERS[file](pd.DataFrame([LAYOUTS[name]] * 2), tmp_path / file)
    expected = [CONTEXT] if CONTEXT in LAYOUTS[name].values() else DOCUMENTS
    assert understood(tmp_path / file) == [("who", ("Ada",), expected)] * 2
    assert caplog.text.count(f"layout of {name.split(',')[0]}: question 'who'; answers 'Ada'") == 1
    assert [(row.text, row.answers) for row in read_questions(tmp_path / file)] == [("who", ("Ada",))] * 2


def test_deepevals_csv_joins_its_lists_with_a_bar(tmp_path):
    (tmp_path / "d.csv").write_text("input,expected_output,context\nwho,Ada,Ada built it.|It is red.\n")
    assert understood(tmp_path / "d.csv") == [("who", ("Ada",), DOCUMENTS)]


def test_squads_nested_file_runs_with_its_offsets_and_without_unanswerable_rows(tmp_path, tokenizer, caplog):
    questions = [
        {"question": "why", "answers": [], "is_impossible": True},
        {"question": "who built it", "answers": [{"text": "Ada", "answer_start": 10}]},
    ]
    article = {"title": "t", "paragraphs": [{"context": CONTEXT, "qas": questions}]}
    (tmp_path / "s.json").write_text(json.dumps({"version": "2", "data": [article]}))
    assert golds(texts(tokenizer, tmp_path / "s.json")[1]["given"]) == ["Ada built it."]
    assert "1 of 2 rows are marked as unanswerable" in caplog.text


@pytest.mark.parametrize("file", ["r.jsonl", "r.csv"])
@pytest.mark.parametrize(
    ("good", "mark"),
    [
        (LAYOUTS["SQuAD"], {"answers": {"text": [], "answer_start": []}}),
        (
            {"question": "q", "answer": "Ada", "answerable": True, "paragraphs": [{"paragraph_text": "Ada did."}]},
            {"answerable": False},
        ),
    ],
)
def test_unanswerable_rows_are_left_out_with_a_note(tmp_path, file, good, mark, caplog):
    WRITERS[file](pd.DataFrame([good | mark, good]), tmp_path / file)
    assert len(Examples(data=tmp_path / file).units()) == 1 and "1 of 2 rows are marked" in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        {"choice_A": "red", "choice_B": "brown", "answer": "B"},
        {"options": ["red", "brown"], "answer": "brown"},
        {"A": "red", "B": "brown", "answer": "b"},
        {"choices": {"text": ["red", "brown"], "label": ["A", "B"]}, "answer": "B"},
    ],
)
def test_options_are_shown_and_the_choice_is_scored(tokenizer, options):
    rows = [{"question": "Which colour?", "context": "Cows graze. The barn is brown."} | options]
    answer, cases = texts(tokenizer, rows)
    assert answer == "B" and "Which colour?\nA. red\nB. brown\n" in cases["given"].text
    assert golds(cases["given"]) == ["The barn is brown."]
    task = Examples(data=rows)
    assert verdicts(task, task.units()[0].item.question, ("B.", "The barn is big", "A. red")) == [1, 0, 0]


def test_gold_and_padding_are_found_by_the_judges_own_matching(tokenizer):
    rows = [
        {"question": "who", "answer": "O’Dea", "documents": ["It is red.", "O'Dea built it."]},
        {"question": "why", "answer": "rain", "documents": ["O'DEA left.", "The rain fell."]},
    ]
    task = Examples(data=rows, lengths=[100])
    unit = task.with_padding(task.units()[0])
    assert [passage.text for passage in unit.item.others] == ["The rain fell."]
    assert golds(texts(tokenizer, rows)[1]["given"])[0].endswith("O'Dea built it.")


@pytest.mark.parametrize("file", ["r.jsonl", "r.csv", "default.json"])
def test_an_unknown_layout_lists_its_columns_and_the_flags_that_make_it_run(folder, cli, file):
    rows = [{"query": "who", "gold_label": "Ada", "passages": DOCUMENTS, "topic": "art"}]
    WRITERS[file](pd.DataFrame(rows), Path(file))
    status, _, errors = cli("probe", folder, "--data", file)
    assert status == 2 and "query, gold_label, passages, topic" in errors
    assert "--field question=query" in errors and "--field documents=passages" in errors
    flags = ["--field", "question=Query", "--field", "answer=gold_label"]
    status, _, errors = cli(
        "probe", folder, "--data", file, *flags, "--field", "documents=passages", "--max-new-tokens", 2
    )
    assert status == 0 and "question 'who'; answers 'Ada'; 2 documents" in errors
    assert "Did you mean 'passages'" in cli("probe", folder, "--data", file, *flags, "--field", "context=pasages")[2]
    Path("note.txt").write_text("Ada built it.")
    (row,) = json.loads(cli("inspect", "note.txt", "--questions", file, *flags, "--model", folder, "--json")[1])
    assert row["question"] == "who" and row["correct"] is False


@pytest.mark.parametrize(
    ("column", "cell", "answers", "documents"),
    [
        ("answers", "['Ada' 'Lovelace']", ("Ada", "Lovelace"), ["c"]),
        ("answer", '["Ada", 3.50]', ("Ada", "3.50"), ["c"]),
        ("answer", "{'text': array(['Ada'], dtype=object), 'answer_start': array([0], dtype=int32)}", ("Ada",), ["c"]),
        ("answer", "[np.str_('Ada')]", ("Ada",), ["c"]),
        ("answer", "[sic]", ("[sic]",), ["c"]),
        ("context", "['One.'\n \"It's two.\"]", ("a",), ["One.", "It's two."]),
        ("context", "[1] One. See [2]", ("a",), ["[1] One. See [2]"]),
    ],
)
def test_a_cell_that_spells_out_a_list_is_that_list(tmp_path, column, cell, answers, documents):
    pd.DataFrame([{"question": "q", "answer": "a", "context": "c"} | {column: cell}]).to_csv(tmp_path / "r.csv")
    assert understood(tmp_path / "r.csv") == [("q", answers, documents)]


@pytest.mark.parametrize("column", ["answer", "context", "documents"])
@pytest.mark.parametrize(
    "cell", ["['a', 'b'", "[Ada, Bram]", "['a' ... 'z']", "[Document(page_content='a')]", "{'a': 1}"]
)
def test_a_cell_that_cannot_be_read_as_its_list_is_refused_with_its_line(tmp_path, column, cell):
    good = {"question": "q", "answer": "a", "context": "c"}
    pd.DataFrame([good, good | {column: cell}]).to_csv(tmp_path / "r.csv")
    with pytest.raises(AttnshareError, match="r.csv, line 3: "):
        understood(tmp_path / "r.csv")


def test_values_are_read_as_they_were_written(tmp_path):
    (tmp_path / "r.json").write_text('[{"question": "q", "answer": 3.50, "context": "c", "unused": NaN}]')
    assert understood(tmp_path / "r.json")[0][1] == ("3.50",)
    for value, text in (
        (np.float32(3.1), "3.1"),
        (date(2024, 5, 1), "2024-05-01"),
        (pd.Timestamp("2024-05-01"), "2024-05-01"),
    ):
        frame = pd.DataFrame({"question": ["q"], "answer": [value], "context": ["c"]})
        frame.to_parquet(tmp_path / "r.parquet")
        assert understood(tmp_path / "r.parquet")[0][1] == understood(frame)[0][1] == (text,)
    (tmp_path / "p.csv").write_text("prompt,short,needle,answer\n    x = 7; x =,  x = 7; x =,x = 7, 7\n")
    ((row,),) = Data(tmp_path / "p.csv").questions()
    assert (row.whole.prompt, row.answers) == ("    x = 7; x =", (" 7",))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("q.tsv", 'question\tanswer\n"Dune" is by whom?\tHerbert\n', [('"Dune" is by whom?', ("Herbert",))]),
        ("q.tsv", "question\nWho, and when?\n", [("Who, and when?", ())]),
        ("q.txt", "Question\tAnswer\nWho?\tAda\n", [("Who?", ("Ada",))]),
        ("q.txt", "Answer, please\n\nWho?\n", [("Answer, please", ()), ("Who?", ())]),
        ("q.jsonl", '{"question": "Who?", "answers": ["Ada", "Bram"]}\n', [("Who?", ("Ada", "Bram"))]),
    ],
)
def test_questions_are_read_as_people_save_them(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    assert [(row.text, row.answers) for row in read_questions(tmp_path / name)] == expected


def test_a_workbook_is_refused_for_what_it_is(tmp_path, folder):
    (path := tmp_path / "rows.xlsx").write_bytes(b"PK\x03\x04\xff")
    for read in (understood, read_questions, attnshare.fit, lambda path: attnshare.inspect(path, question="q")):
        with pytest.raises(AttnshareError, match="Save its sheet as CSV"):
            read(path)


INSTRUCTION = "Answer the question based on the given documents."
QA = f"{INSTRUCTION}\n\nDocument 1:\nCows graze. Paris is in France.\n\n{INSTRUCTION}\n\nQuestion: Where is Paris?"


def test_rulers_own_folders_give_its_data_alone_and_its_questions_a_needle(tmp_path, tokenizer):
    row = {"index": 0, "input": QA, "outputs": ["France"], "length": 5970, "answer_prefix": " Answer:"}
    for part, extra in (("data/qa_1/validation.jsonl", {}), ("pred/qa_1.jsonl", {"pred": "Spain"})):
        (tmp_path / "6000" / part).parent.mkdir(parents=True)
        write_lines(tmp_path / "6000" / part, [row | extra])
    for data in (tmp_path, write_lines(tmp_path / "6000" / "lone.json", [row])):
        (unit,) = Examples(data=data).units()
        assert unit.item.question.ruler.length == 6000
    cases = texts(tokenizer, tmp_path)[1]
    assert golds(cases["qa_1"]) == golds(cases["oracle"]) == ["Paris is in France."]
    assert "Cows" not in cases["oracle"].text and cases["oracle"].text.endswith("Where is Paris? Answer:")
    templated = Examples(data=[row | {"input": f"<|im_start|>user\n{QA}<|im_end|>"}]).specialized()
    with pytest.raises(AttnshareError, match="already has a chat template's tokens"):
        templated.check(tokenizer, templated.units())


def test_a_ruler_row_with_a_template_can_be_taken_as_it_is(tokenizer):
    templated = f"<s>user: {QA}</s>assistant:"
    task = Examples(data=[{"input": templated, "outputs": ["France"], "length": 99}], chat_template=False)
    _, text, _ = next(prompts_of(task.specialized(), tokenizer))
    assert list(tokenizer.tokens(text).ids) == tokenizer.tokenizer(templated, add_special_tokens=False)["input_ids"]


def with_choices(*rows):
    return [{"question": "Which?", "context": "c", "choices": choices, "answer": answer} for choices, answer in rows]


@pytest.mark.parametrize(
    ("rows", "fields", "letters"),
    [
        (with_choices((["1", "2", "3"], "1"), (["x", "y"], "y")), {}, "AB"),
        (with_choices((["1", "2", "3"], "1"), (["x", "y"], 0)), {}, "BA"),
        (with_choices((["O", "A", "B", "AB"], "A"), (["O", "A", "B", "AB"], "AB")), {}, "BD"),
        (with_choices((["O", "A", "B", "AB"], "A"), (["x", "y", "z"], "c")), {}, "AC"),
        (with_choices((["1", "2", "3"], "1")), {"answer_text": "answer"}, "A"),
        (with_choices((["1", "2", "3"], "1")), {"answer_index": "answer"}, "B"),
        (with_choices((["x", "y", "z"], "3")), {"answer_number": "answer"}, "C"),
        (with_choices(({"text": ["x", "y"], "label": ["1", "2"]}, "1"), (["x", "y"], "B")), {}, "AB"),
        ([{"input": "Which?", "context": "c", "options": ["1", "2", "3", "4"], "answer": ["2"]}], {}, "B"),
    ],
)
def test_one_reading_of_the_answers_serves_a_whole_file(rows, fields, letters):
    assert "".join(answers[0] for _, answers, _ in understood(rows, fields)) == letters


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (with_choices((["1", "2", "3"], "1")), "--field answer_index=COLUMN or --field answer_text=COLUMN"),
        (with_choices((["O", "A", "B", "AB"], "A")), "may be a letter or an option's text"),
        (with_choices((["x", "y"], "B"), (["x", "y"], "A"), (["x", "y"], "x")), "row 3.*in one way"),
    ],
)
def test_answers_that_can_be_read_in_two_ways_or_in_none_are_refused(rows, message):
    with pytest.raises(AttnshareError, match=message):
        understood(rows)


def test_options_are_shown_even_without_answers():
    rows = [{"question": "Which?", "context": "c", "choices": ["red", "brown"]}]
    ((of_probe,),), (of_inspect,) = Data(rows).questions(may_lack_answers=True), read_questions(rows)
    assert "A. red\nB. brown" in of_probe.text_with_options == of_inspect.text_with_options


def test_deepevals_json_lines_join_their_lists_as_its_csv_does(tmp_path):
    row = {"input": "who", "expected_output": "Ada", "retrieval_context": "|".join(DOCUMENTS)}
    assert understood(write_lines(tmp_path / "d.jsonl", [row])) == [("who", ("Ada",), DOCUMENTS)]


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_documents_title_is_found_in_its_metadata(wrapped):
    document = {"page_content": "Ada did.", "metadata": {"title": "T"}}
    row = {"question": "who", "answer": "Ada", "documents": [{"kwargs": document} if wrapped else document]}
    ((question,),) = Data([row]).questions()
    assert [(one.title, one.text) for one in question.documents] == [("T", "Ada did.")]
