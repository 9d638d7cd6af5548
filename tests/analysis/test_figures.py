import numpy as np
import pytest

import attnshare
from attnshare.analysis.results import Results
from tests.samples import gold_only, simulated


def test_plotted_values_are_the_trials():
    trials = simulated().assign(heads=lambda t: [[[2, 1], [h % 3, 0]] for h in t.haystack], depth=0.4)
    figures = {name: drawn.figure for name, drawn in Results([trials]).figures.items()}
    by_share = figures["loss_by_share_and_length"].axes[0]
    np.testing.assert_allclose(by_share.collections[0].get_offsets(), trials[["share", "loss"]])
    x, y = by_share.lines[-1].get_data()
    np.testing.assert_allclose(y, np.polyval(np.polyfit(np.log(trials.share), trials.loss, 1), np.log(np.asarray(x))))
    accuracy = figures["accuracy_by_length"].axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(accuracy.astype(float), trials.groupby("length").correct.mean())
    heads = figures["heads"].axes[0].collections[0].get_array()
    np.testing.assert_allclose(heads, [[100 / 3] * 3, [0, 0, 100]])
    depths = figures["depth_by_length"].axes[0].collections[0].get_array()
    np.testing.assert_allclose(depths[1], trials.groupby("length").loss.mean())
    assert {figure.get_figwidth() for figure in figures.values()} == {3.25, 6.75}


def test_files_embed_their_fonts_and_a_models_name_stays_text(tmp_path):
    trials = simulated().query("length == 512").drop(columns="rivals").assign(model=r"$\oops$ <b>")
    paths = attnshare.figures(trials, out=tmp_path)
    assert {path.suffix for path in paths} == {".pdf", ".svg", ".png"}
    pdf = paths[0].read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf and "<b>" not in paths[1].read_text()


@pytest.mark.parametrize(
    ("settings", "figure"),
    [
        ("lengths = [90]\nrivals = [0, 2]\nrival_styles = ['plain', 'outdated']", "planted_rivals_competing_90"),
        ("lengths = [50]\ndoses = [-inf, 2]", "dose_response_needle_competing"),
        (
            "task = 'multiple_choice'\ndata = 'q.csv'\ngaps = [0, 40]\nconditions = ['masked', 'text']",
            "accuracy_by_gap",
        ),
        ("task = 'key_value'\nsizes = [3]\nmax_new_tokens = 2", "position_3_items"),
        ("task = 'multi_document'\ndata = 'gold.jsonl'\nsizes = [3]\nmax_new_tokens = 2", "position_3_items"),
        (
            "task = 'multi_document'\ndata = 'gold.jsonl'\nsizes = [1, 3]\nretrieved = true\nmax_new_tokens = 2",
            "retriever_reader",
        ),
    ],
)
def test_every_task_goes_from_its_file_to_a_finding_and_a_figure(folder, tmp_path, cli, settings, figure):
    gold_only(tmp_path)
    (tmp_path / "q.csv").write_text("question,a,b,c,d,answer\n" + "".join(f"q{i},w,x,y,z,{i}\n" for i in range(4)))
    (tmp_path / "e.toml").write_text(f"models = ['{folder}']\ntrials = 3\n{settings}")
    assert cli("run", "e.toml")[0] == 0
    status, output, _ = cli("fit", "results/e")
    assert status == 0 and output.startswith("tiny") and "nan" not in output and output.count("\n") <= 30
    assert figure in Results([tmp_path / "results/e"]).figures
