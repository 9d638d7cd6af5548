"""Under --no-keep-outputs, no word of the user's is in any byte of the folder, and no digest can be guessed."""

import json
from pathlib import Path

import pandas as pd
import pytest

import attnshare
from attnshare.errors import AttnshareError
from tests.models import CHAT, tiny, tiny_tokenizer
from tests.samples import unpacked, write_lines
from tests.tasks.examples.test_examples import BENCHMARKS

MARK = "zq7"
TEXTS = [f"Ada {MARK} built it.", f"It is {MARK}."]
ANSWER = f"Ada {MARK}"
LAYOUTS = {
    "ours": {"question": MARK, "answer": ANSWER, "documents": [{"title": MARK, "text": text} for text in TEXTS]},
    "RAGAS": {"user_input": MARK, "retrieved_contexts": TEXTS, "reference": ANSWER, "response": MARK},
    "DeepEval": {"input": MARK, "expected_output": ANSWER, "retrieval_context": TEXTS, "actual_output": MARK},
    "SQuAD": {"title": MARK, "context": " ".join(TEXTS), "question": MARK, "answers": {"text": [ANSWER]}},
    "LongBench v2": {"question": MARK, "context": TEXTS[0], "choice_A": ANSWER, "choice_B": MARK, "answer": "A"},
    "BABILong": {"input": " ".join(TEXTS), "question": MARK, "target": ANSWER},
    "whole": {"prompt": " ".join(TEXTS), "short": TEXTS[0], "needle": TEXTS[0], "answer": ANSWER},
    "RULER": {"input": f"Find {MARK}.\n{TEXTS[0]}\nWho {MARK}?", "outputs": [ANSWER], "length": 99},
    "key-value": {"ordered_kv_records": [[MARK, ANSWER], [f"{MARK}2", MARK]], "key": MARK, "value": ANSWER},
} | {
    name: json.loads(
        json.dumps(row).replace("Ada", ANSWER).replace("who", MARK).replace("Two", MARK).replace("Far", MARK)
    )
    for name, row in BENCHMARKS.items()
}


def everything_in(folder):
    """Every byte of a folder, and every value of its Parquet files, which are compressed."""
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    texts = [path.read_bytes().decode("latin-1") for path in files if path.suffix not in (".png", ".pdf", ".html")]
    pages = [unpacked(path) for path in files if path.suffix == ".html"]
    tables = [pd.read_parquet(path).to_csv() for path in files if path.suffix == ".parquet"]
    return "\n".join([*texts, *pages, *tables, *map(str, files)])


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_marker_in_every_text_field_is_nowhere_in_the_folder(folder, cli, name):
    write_lines(Path("r.jsonl"), [LAYOUTS[name] | {"note": MARK, "source": MARK, "pin": 48213579}])
    flags = ["--max-new-tokens", 2, "--no-keep-outputs", "--no-audit", "--out", "out"]
    if name == "ours":
        flags += ["--template", MARK + " {documents} {question}", "--lead-in", MARK, "--fix", "keep:1"]
    status, _, errors = cli("probe", folder, "--data", "r.jsonl", *flags)
    assert status == 0, errors
    stored = everything_in("out")
    assert "lp_long" in stored and MARK not in stored and "48213579" not in stored


ROW = {"question": "pin", "answer": "4821", "documents": ["It is 4821.", "No."], "topic": "art", "id": "x"}


def test_no_digest_is_the_same_under_another_key(folder, tmp_path, monkeypatch):
    def digests(name):
        monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / f"home of {name}"))
        trials = attnshare.probe(folder, data=[ROW], keep_outputs=False, max_new_tokens=1, out=tmp_path / name)
        data = json.loads((tmp_path / name / "run.json").read_text())["experiment"]["data"]
        return {data, *trials[["trial", "haystack", "ids_sha256", "expected_sha256"]].to_numpy().ravel()}

    assert digests("ours") == digests("ours") and not digests("ours") & digests("theirs")
    with pytest.raises(AttnshareError, match="begun under another key"):
        attnshare.probe(folder, data=[ROW], keep_outputs=False, max_new_tokens=1, out=tmp_path / "ours")
    assert len(attnshare.replay(tmp_path / "ours", data=[ROW])) == 3


def test_only_the_labels_that_are_named_stay(folder):
    trials = attnshare.probe(folder, data=[ROW], keep_outputs=False, keep_labels=["Topic"], max_new_tokens=1)
    assert set(trials.topic) == {"art"} and "id" not in trials


def test_an_edited_judge_is_refused_though_no_reply_was_kept(folder, tmp_path):
    def probe(verdict):
        def mine(reply, answers):
            return verdict

        return attnshare.probe(folder, data=[ROW], judge=mine, keep_outputs=False, max_new_tokens=1, out=tmp_path)

    assert probe(True).correct.all() and probe(True).correct.all()
    with pytest.raises(AttnshareError, match="The judge has changed"):
        probe(False)


def test_a_marker_in_every_flag_is_in_no_file_and_not_printed(cli):
    tiny().save_pretrained("model")
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = "{{ persona }}" + CHAT
    tokenizer.save_pretrained("model")
    write_lines(Path("rows.jsonl"), [LAYOUTS["ours"] | {"team": MARK}])
    flags = {
        "--chat-arg": f"persona=You work for {MARK}",
        "--system": f"Be {MARK}",
        "--template": MARK + " {documents} {question}",
        "--document-template": MARK + " {text}",
        "--lead-in": f"So {MARK}",
    }
    command = ["probe", "model", "--data", "rows.jsonl", "--no-keep-outputs", "--max-new-tokens", 4, "--out", "run"]
    for _ in range(2):  # it resumes
        status, out, err = cli(*command, *(word for flag in flags.items() for word in flag))
        assert status == 0 and MARK not in everything_in("run") + out + err

    write_lines(Path("rows.jsonl"), [{"question": {"asked": MARK}, "answer": MARK, "documents": [MARK]}])
    status, _, err = cli(*command)
    assert status == 2 and "line 1" in err and MARK not in err
