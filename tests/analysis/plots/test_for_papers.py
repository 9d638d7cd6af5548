import json
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import attnshare
from attnshare.analysis.analysis import Results
from attnshare.analysis.plots.style import COLOURS, PALETTES
from attnshare.tasks import TASKS
from tests.samples import DATA, simulated

OLMO = "OLMo-2-0425-1B-Instruct"


@pytest.mark.parametrize("width", [3.25, 5.5])
def test_every_figure_has_the_asked_width_and_lettered_panels(width):
    for drawn in Results([DATA / "lookalike"]).drawn(width).values():
        titles = [ax.get_title("left") for ax in drawn.figure.axes if ax.get_label() != "<colorbar>"]
        assert drawn.figure.get_figwidth() == width and not drawn.figure.get_suptitle()
        assert len(titles) == 1 or [title[:3] for title in titles] == ["(a)", "(b)", "(c)"][: len(titles)]


def test_a_renamed_model_keeps_its_published_values(cli):
    flags = ["--rename", f"{OLMO}=OLMo", "--columns", "model,r2_share,published_r2_share", "--table", "regression"]
    rows = json.loads(cli("fit", DATA / "regression-small", *flags)[1])
    (row,) = (row for row in rows if row["model"] == "OLMo")
    assert row["published_r2_share"] == 0.346 and "r2_share_low" in row and "r2_length" not in row
    legend = Results([DATA / "conditions-olmo"], rename={OLMO: "Ours"}).figures["accuracy_by_length"].figure.legends[0]
    assert legend.get_title().get_text().startswith("Ours") and "published" in " ".join(
        t.get_text() for t in legend.texts
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("fit t.csv --rename x=y", "no model or variant 'x'"),
        ("fit t.csv --rename m=n", "the same name"),
        ("fit t.csv --format latex --columns r2_shar", "Did you mean 'r2_share'"),
        ("figures t.csv --out f --width 140", "in inches"),
    ],
)
def test_a_wrong_name_or_width_is_refused(cli, flags, message):
    pd.concat([simulated(), simulated().assign(model="n")]).to_csv("t.csv")
    status, _, errors = cli(*flags.split())
    assert status == 2 and message in errors


def test_conditions_models_and_predictors_never_share_a_colour():
    assert len({*COLOURS, *PALETTES["variant"], *PALETTES["other"]}) == len(
        COLOURS + PALETTES["variant"] + PALETTES["other"]
    )
    assert max(condition.colour or 0 for task in TASKS.values() for condition in task.known_conditions) < len(COLOURS)
    figures = Results([simulated(), simulated(1).assign(model="n")]).figures

    def colours(name):
        return {to_hex(bars[0].get_color()) for bars in figures[name].figure.axes[0].containers}

    assert colours("accuracy_by_length") == set(PALETTES["variant"][:2]) and colours("r2_by_model") == set(
        PALETTES["other"][:2]
    )


def test_a_point_without_an_interval_is_marked_and_kept_off_the_line():
    trials = simulated().assign(rivals=lambda t: (t.index % 2).where(t.haystack > 0, 3))
    ax = attnshare.plot.loss_by_rivals(trials, ax=Figure().subplots())
    assert list(ax.containers[0][0].get_xdata()) == [0, 1]
    assert "too few trials for an interval" in [text.get_text() for text in ax.get_legend().texts]


def test_on_small_axes_the_legend_covers_no_data():
    figure = Figure(figsize=(2.2, 2.2), layout="constrained")
    ax = attnshare.plot.accuracy_by_length(DATA / "conditions-olmo", ax=figure.subplots())
    figure.draw_without_rendering()
    assert ax.get_legend().get_window_extent().y1 < ax.xaxis.label.get_window_extent().y0


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX on the PATH")
def test_the_papers_tables_fit_a_page_of_five_and_a_half_inches(tmp_path):
    tables = "\n\n".join(rf"\noindent\input{{{path}}}" for path in (Path(DATA).parent / "paper_figs").glob("*.tex"))
    preamble = r"\documentclass{article}\usepackage{booktabs}\setlength{\textwidth}{5.5in}"
    (tmp_path / "paper.tex").write_text(rf"{preamble}\begin{{document}}{tables}\end{{document}}")
    log = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, text=True)
    assert log.returncode == 0 and not re.search("Overfull .hbox", log.stdout)


def test_spans_whose_names_start_alike_keep_their_own_bars():
    names = [f"config/services/payment-gateway-{year}.yaml" for year in (2024, 2025)]
    parts = pd.DataFrame({"layer": 0, "component": "attention", "head": 1, "span": names, "logit": [3.0, -3.0]})
    ax = attnshare.plot.attribution(parts)
    assert [bar.get_width() for bars in ax.containers for bar in bars] == [3, -3]
