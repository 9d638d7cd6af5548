import pandas as pd
import pytest

import attnshare
from attnshare.errors import AttnshareError
from tests.samples import simulated, write_lines

TRIALS = simulated(haystacks=9, needles=3)
WRITERS = {
    "t.parquet": TRIALS.to_parquet,
    "t.csv": TRIALS.to_csv,
    "t.csv.gz": TRIALS.to_csv,
    "t.jsonl": lambda path: write_lines(path, TRIALS.to_dict("records")),
    "german.csv": lambda path: TRIALS.to_csv(path, sep=";", decimal=",", index=False, encoding="utf-8-sig"),
    "titled.tsv": lambda path: path.write_text(
        "Loss by share\n\n" + TRIALS.rename(columns=str.upper).to_csv(sep="\t") + "\t\n"
    ),
    "typed.csv": lambda path: TRIALS.assign(condition=["competing", " Competing.", "COMPETING"] * 9).to_csv(path),
    "thousands.csv": lambda path: TRIALS.assign(length=TRIALS.length.map("{:,}".format)).to_csv(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_table_gives_the_same_fits_however_it_is_saved(tmp_path, name):
    WRITERS[name](tmp_path / name)
    pd.testing.assert_frame_equal(attnshare.fit(tmp_path / name), attnshare.fit(TRIALS))


def test_the_harness_columns_are_read_and_its_errors_counted(tmp_path, caplog):
    theirs = TRIALS.rename(columns={"length": "L", "loss": "d_sim", "share": "a_star_mean", "haystack": "seed"})
    rows = (
        theirs.drop(columns=["condition", "rivals", "correct"]).to_dict("records") + [{"error": "OOM", "L": 2048}] * 2
    )
    fits = attnshare.fit(write_lines(tmp_path / "t.jsonl", rows))
    assert "2 of 29 rows are failed trials" in caplog.text and "no rivals column" in caplog.text
    assert (fits.condition[0], fits.r2_low[0]) == ("competing", pytest.approx(attnshare.fit(TRIALS).r2_low[0]))


def test_the_three_known_columns_of_the_published_file_by_hub_path(tmp_path, monkeypatch, caplog):
    TRIALS.rename(columns={"share": "a_star_mean"})[["model", "loss", "a_star_mean"]].to_parquet(tmp_path / "t.parquet")
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda *a, **k: asked.append((a, k)) or tmp_path / "t.parquet"
    )
    fits = attnshare.fit("hf://datasets/a/b@v1/data/t.parquet")
    assert asked == [(("a/b", "data/t.parquet"), {"revision": "v1", "repo_type": "dataset"})]
    assert list(fits.predictor) == ["log_inverse_share", "share"] and set(fits.haystacks) == {27}
    assert "no length column" in caplog.text


def test_rows_without_a_number_are_counted_aloud(caplog):
    assert attnshare.fit(TRIALS.assign(loss=TRIALS.loss.mask(TRIALS.index < 2, float("inf")))).n[0] == 25
    assert "2 rows lack a finite" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("loss,share\n1,0.1\nlots,0.2\n", "line 3: loss is 'lots'"),
        ("loss,share\n1,35\n", "line 2: share is '35'; expected a share from 0 to 1"),
        ("loss,length\n1,2.5\n", "whole number"),
        ("loss,length\n1,2.000\n", "whole number without a point"),
        ("loss,share\n1,5,0,2\n", "line 2: 4 cells under 2 columns"),
        ("loss,d_sim\n1,2\n", "two columns are named 'loss'"),
        ("a,b\n1,2\n", "no header row"),
        ("loss,share\n", "no trials"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(AttnshareError, match=message):
        attnshare.fit(tmp_path / "t.csv")


def test_overlapping_folders_count_once_and_two_dtypes_are_not_pooled(folder, tmp_path):
    for name, trials, dtype in (("a", 4, "float32"), ("b", 8, "float32"), ("c", 4, "bfloat16")):
        attnshare.probe(folder, lengths=[20], conditions=["neutral"], trials=trials, dtype=dtype, out=tmp_path / name)
    assert len(attnshare.read_trials(tmp_path / "a", tmp_path / "b")) == 8
    assert attnshare.read_trials(*(tmp_path / name for name in "abc")).variant.value_counts().to_dict() == {
        "a": 8,
        "c": 4,
    }


@pytest.mark.parametrize(
    "columns",
    [
        *({"error": blank} for blank in ("NA", False, 0, "None")),
        {"target": [f"t{i}" for i in range(27)]},
        {"source": [f"s{i}" for i in range(27)], "size": "7B", "position": "left"},
        {"intervention": ["", "none", "NA"] * 9},
        {"intervention": None, "rival_style": None},
        {"model": ["m", "m\xa0", "\u200bm"] * 9},
    ],
)
def test_other_peoples_columns_change_no_fit(tmp_path, columns):
    TRIALS.assign(**columns).to_csv(tmp_path / "t.csv")
    pd.testing.assert_frame_equal(attnshare.fit(tmp_path / "t.csv"), attnshare.fit(TRIALS))


@pytest.mark.parametrize(
    ("columns", "status", "words"),
    [
        ({"length": 1e30}, 2, "a count of at most"),
        ({"loss": float("inf")}, 2, "no row has a finite"),
        ({"intervention": "top_heads", "dose": 3}, 0, "By dose"),
        ({"task": "multiple_choice", "gap": [0, 9, 20] * 9, "correct": None}, 0, "By gap"),
    ],
)
def test_an_odd_table_gives_what_it_supports_or_the_cause(cli, columns, status, words):
    TRIALS.assign(**columns).dropna(axis=1).to_csv("t.csv")
    found, output, errors = cli("fit", "t.csv")
    assert found == status and words in output + errors
