"""The figures in docs/results.md are those of data/."""

import re
from pathlib import Path

import attnshare
from experiments.results_page import BLOCK, PAGES, TABLES, with_tables

ROOT = Path(__file__).parents[1]
FOLDERS = sorted(path.parent for path in (ROOT / "data").glob("*/run.json"))
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
VERDICT = re.compile(r"reproduced|consistent under a changed protocol|differs|cannot tell|not run here: `(\S+)`")


def table_rows(page):
    """Each row of each table in a Markdown page, by its headings."""
    for table in re.findall(r"(?:^\|.*\n)+", (ROOT / page).read_text(encoding="utf-8"), re.MULTILINE):
        headings, _, *rows = ([text.strip() for text in line.strip("|").split("|")] for line in table.splitlines())
        yield from (dict(zip(headings, row, strict=True)) for row in rows)


def test_the_tables_are_those_that_make_results_writes():
    assert sorted(block[2] for block in BLOCK.finditer(MANUAL)) == sorted(TABLES) and with_tables(MANUAL) == MANUAL


def test_no_page_is_over_3000_words():
    assert [page.name for page in PAGES if len(page.read_text(encoding="utf-8").split()) > 3000] == []


def test_each_figure_in_the_summaries_stands_in_a_table():
    page = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    tables = "".join(block[0] for block in BLOCK.finditer(MANUAL))
    headline = (ROOT / "README.md").read_text(encoding="utf-8").partition("## Results")[2].partition("## Limits")[0]
    figures = re.findall(r"\b0\.\d+|\d+%", page.partition("\n## ")[0].replace("95%", "") + headline)
    assert len(figures) > 10 and [figure for figure in figures if figure not in tables] == []


def test_each_claim_has_one_verdict_and_what_was_not_run_has_its_file():
    rows = [*table_rows("docs/results.md"), *table_rows("docs/results-middle.md")]
    verdicts = [VERDICT.fullmatch(row["verdict"]) for row in rows if row.get("verdict")]
    assert len(verdicts) > 15 and all(verdicts)
    assert all((ROOT / "experiments" / f"{match[1]}.toml").is_file() for match in verdicts if match[1])


def test_the_second_models_published_fit_lies_in_our_intervals():
    (fit,) = attnshare.summarize(ROOT / "data/paper-smollm2")["regression"].to_dict("records")
    assert (fit["needles"], fit["n"]) == (1, 300)
    assert all(fit[f"{n}_low"] <= fit[f"published_{n}"] <= fit[f"{n}_high"] for n in ("r2_share", "r2_length", "slope"))


def test_what_is_called_reproduced_has_the_published_value_in_our_interval():
    tables = attnshare.summarize(ROOT / "data/paper-olmo")
    (fit,) = tables["regression"].to_dict("records")
    compared = [(fit, name) for name in ("r2_share", "r2_length", "slope")]
    compared += [(row, "loss") for row in tables["rivals_by_length"].query("published_loss > 0.1").to_dict("records")]
    assert fit["needles"] == 1 and len(compared) >= 8
    assert all(row[f"{name}_low"] <= row[f"published_{name}"] <= row[f"{name}_high"] for row, name in compared)
