import warnings

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import attnshare
from attnshare.analysis.analysis import Results
from tests.samples import DATA, gold_only, simulated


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


def test_a_plot_draws_on_the_users_axes_in_the_users_style_and_never_pools_models():
    one, ax = simulated(), Figure().subplots()
    with matplotlib.rc_context({"axes.prop_cycle": matplotlib.rcsetup.cycler(color=["#111111", "#222222"])}):
        before = dict(matplotlib.rcParams)
        assert (
            attnshare.plot.accuracy_by_length([one, one.assign(model="n", correct=~one.correct)], ax=ax, hue="model")
            is ax
        )
        lines = [container[0] for container in ax.containers]
        assert [to_hex(line.get_color()) for line in lines] == ["#111111", "#222222"] and dict(
            matplotlib.rcParams
        ) == before
    accuracy = one.groupby("length").correct.mean()
    np.testing.assert_allclose([line.get_ydata().astype(float) for line in lines], [accuracy, 1 - accuracy])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["m", "n"]


def test_the_scatter_shows_binned_means():
    trials = simulated(haystacks=20)
    (means,) = attnshare.plot.loss_by_share(trials, ax=Figure().subplots()).containers
    np.testing.assert_allclose(
        means[0].get_ydata().astype(float), trials.sort_values("share").loss.to_numpy().reshape(10, -1).mean(1)
    )


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("accuracy_by_gap", "masked-mmlu"),
        ("accuracy_by_position", "qa-small"),
        ("depth_by_length", "steering-olmo"),
        ("dose_response", "steering-olmo"),
        ("heads", "needles-4"),
        ("loss_by_length", "regression-small"),
        ("loss_by_rivals", "regression-small"),
        ("planted_rivals", "rivals"),
        ("r2_by_model", "regression-small"),
        ("retriever_reader", "retriever-small"),
    ],
)
def test_each_plot_draws_its_trials_and_refuses_others(name, data):
    plot = getattr(attnshare.plot, name)
    assert plot(DATA / data, ax=Figure().subplots()).has_data()
    with pytest.raises(attnshare.AttnshareError):
        plot(simulated()[["model", "haystack", "loss"]], ax=Figure().subplots())


def test_two_folders_give_each_figure_once_under_its_own_title():
    titles = {
        name: " ".join(legend.get_title().get_text() for legend in drawn.figure.legends)
        for name, drawn in Results([DATA / "rivals", DATA / "masked-mmlu"]).figures.items()
    }
    (gap,), (rivals,) = (
        [title for name, title in titles.items() if name.startswith(kind)] for kind in ("accuracy_by_gap", "planted")
    )
    assert "needles" not in gap and "4 needles" in rivals


def test_an_escape_byte_or_a_missing_glyph_in_a_name_is_spelt_out(tmp_path):
    with warnings.catch_warnings(action="error"):
        assert attnshare.figures(simulated().query("length == 512").assign(model="模型\x1b[2J"), out=tmp_path)


def test_a_single_trial_a_length_gives_the_figures_that_it_supports(folder, cli):
    status, output, _ = cli("probe", folder, "--trials", 1, "--needles", 1, "--lengths", "128,256")
    assert status == 0 and "Figures:" in output


def test_the_heads_of_two_models_are_compared_as_dots():
    table = attnshare.summarize(DATA / "regression-small")["heads"]
    ax = attnshare.plot.heads(DATA / "regression-small", ax=Figure().subplots())
    assert len(ax.collections) == len(ax.get_legend().get_texts()) == 2
    for dots, (_, rows) in zip(ax.collections, table.groupby("model"), strict=True):
        x, head = dots.get_offsets()[dots.get_sizes().argmax()]
        assert rows.set_index(["layer", "head"]).chosen[round(x), round(head)] == rows.chosen.max()
