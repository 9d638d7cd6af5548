import pytest

import attnshare
from attnshare.errors import AttnshareError
from attnshare.tasks.probing import probe_task
from tests.samples import write_lines

PAIRS = {"ordered_kv_records": [["ab", "12"], ["cd", "34"], ["ef", "56"]], "key": "cd", "value": "34"}
QUIZ = "My quiz\n\nQuestion;Choice 0;Choice 1;Answer\nWhich?;this;that;1\nAnd now?;up;down;0\n"


@pytest.mark.parametrize(
    ("name", "flags", "settings"),
    [
        ("pairs.jsonl", ["--max-new-tokens", 2], "task = 'key_value'\nsizes = [3]\nmax_new_tokens = 2"),
        ("quiz.csv", ["--lengths", 40], "task = 'multiple_choice'\ngaps = [0, 40]"),
    ],
)
def test_rows_of_another_task_run_as_its_experiment_file_would(cli, folder, tmp_path, name, flags, settings):
    write_lines(tmp_path / "pairs.jsonl", [PAIRS])
    (tmp_path / "quiz.csv").write_text(QUIZ)
    (tmp_path / "e.toml").write_text(f"models = ['{folder}']\ndata = '{name}'\n{settings}")
    assert cli("probe", folder, "--data", name, *flags, "--out", "probed")[0] == 0
    expected = attnshare.run("e.toml").set_index("trial")["lp_long"]
    assert attnshare.read_trials("probed").set_index("trial")["lp_long"].to_dict() == pytest.approx(expected.to_dict())


def test_a_row_with_documents_keeps_its_choices_as_labels(tmp_path):
    row = {"question": "Which?", "answer": "this", "a": "this", "b": "that", "context": "It is this."}
    assert probe_task(write_lines(tmp_path / "rows.jsonl", [row])).name == "examples"


def test_a_setting_of_another_task_is_refused(tmp_path):
    with pytest.raises(AttnshareError, match="lengths does not apply to key-value rows"):
        probe_task(write_lines(tmp_path / "pairs.jsonl", [PAIRS]), lengths=[64])
    with pytest.raises(AttnshareError, match="template does not apply to needle trials"):
        probe_task(None, template="{question}")
