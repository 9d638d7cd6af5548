"""Write a model card's section on long prompts, in Markdown, with one figure beside it."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from attnshare.analysis.analysis import Results
from attnshare.analysis.display.formats import markdown_table, markdown_text
from attnshare.analysis.display.numbers import cell, number, short_names, usable_length
from attnshare.analysis.display.phrases import FEWEST_TRIALS_SHOWN, Row, sign_of, under
from attnshare.analysis.finding import RUN
from attnshare.analysis.plots.layout import Drawn, save_figures
from attnshare.analysis.statistics.groups import DESIGN, SETUP, describe, groups, unfixed, untreated
from attnshare.analysis.topics.causes import at_telling_length
from attnshare.analysis.topics.regression import leading_fits
from attnshare.cache_policy import RANDOM_HEADS
from attnshare.errors import AttnshareError
from attnshare.output import require_output, write_file
from attnshare.pages.commands import measured_by, settings_of
from attnshare.results.column_types import given
from attnshare.results.folder import full_name
from attnshare.results.task_designs import LITERAL

FIGURES = ("usable", "compression", "causes")  # the first of these kinds that the trials support is shown
OTHER_SETTINGS = "†"

Entry = tuple[Row, str, str]  # a row with the design that it is about, the name of a line, and its value in Markdown


def write_card(results: Results, out: Path) -> Path:
    require_output(out, (".md",))
    entries = [entry for find in (_usable, _causes, _share_or_length, _compression) for entry in find(results)]
    if not entries:
        raise AttnshareError("These trials measure nothing that a card shows. Run `attnshare profile MODEL` for one.")
    names = short_names(results.trials["model"].unique())
    differences = _differences(results, list(dict.fromkeys(_subject(row) for row, _, _ in entries)))
    shown = {key: full_name(names[key[0]], key[1]) for key in differences}
    headings = {key: f"{name} {OTHER_SETTINGS}" if differences[key] else name for key, name in shown.items()}
    paragraphs = [
        "## Long prompts",
        *(markdown_text(finding.sentence) for finding in results.findings if finding.table == RUN),
        *_tables(entries, headings),
        _key([line for _, line, _ in entries]),
        *(
            markdown_text(f"{OTHER_SETTINGS} {shown[key]} was measured under other settings than the first: {words}.")
            for key, words in differences.items()
            if words
        ),
        *_figure(results, out),
        *_commands(results),
    ]
    return write_file(out, "\n\n".join(paragraphs) + "\n")


def _tables(entries: list[Entry], headings: Mapping[tuple[str, str], str]) -> Iterator[str]:
    """Write a table for each setup, such as a kind of needle, with a column for each model. The fullest leads."""
    by_setup: dict[str, dict[str, dict[tuple[str, str], str]]] = {}
    for row, line, value in entries:
        setup = describe({key: row[key] for key in SETUP if key in row})
        setup = ", ".join(filter(None, [f"kind {LITERAL}" if row.get("kind") == LITERAL else "", setup]))
        by_setup.setdefault(setup, {}).setdefault(line, {})[_subject(row)] = value
    for setup, lines in sorted(by_setup.items(), key=lambda pair: -sum(map(len, pair[1].values()))):
        rows = [[line, *(values.get(subject, "") for subject in headings)] for line, values in lines.items()]
        yield markdown_table([setup, *headings.values()], rows, [True, *(False for _ in headings)])


def _subject(row: Row) -> tuple[str, str]:
    return row["model"], row["variant"]


def _uncompressed(results: Results, name: str) -> pd.DataFrame:
    """Give a table without its compressed variants, which have a line of their own."""
    table = results.table_or_nothing(name)
    compressed = results.trials.loc[given(results.trials, "compressed_by"), "variant"]
    return table if table.empty else unfixed(table[~table["variant"].isin(compressed)])


def _usable(results: Results) -> Iterator[Entry]:
    table = _uncompressed(results, "usable")
    for row in sorted(untreated(table[~given(table, "base_length")]).to_dict("records"), key=results.declared.place):
        if row["n"] >= FEWEST_TRIALS_SHOWN and usable_length(row) != "not yet known":
            line = f"Usable length with {results.declared.condition(row).in_sentence}"
            yield row, line, usable_length(row)


def _causes(results: Results) -> Iterator[Entry]:
    for labels, group in groups(at_telling_length(_uncompressed(results, "causes")), DESIGN):
        first, second = group.nlargest(2, "cost").to_dict("records")
        if sign_of(first, "cost") > 0:
            words = f"{markdown_text(first['cause'])}: {cell(first, 'cost')} nats at {first['length']:,} tokens"
            if sign_of(first, "lead") <= 0:
                words += f", not clearly ahead of {markdown_text(second['cause'])}"
            yield labels, "Costliest cause", words


def _share_or_length(results: Results) -> Iterator[Entry]:
    table = _uncompressed(results, "regression")
    fits = leading_fits(table, results.declared) if len(table) else table
    for row in fits[given(fits, "r2_length")].to_dict("records"):
        line = f"R² of the loss on share, and on length, {under(row, results.declared)}"
        both = f"{number(row['r2_share'], 'r2')} and {number(row['r2_length'], 'r2')}"
        yield row, line, f"{both}; difference {cell(row, 'r2_difference')}"


def _compression(results: Results) -> Iterator[Entry]:
    table = results.table_or_nothing("compression")
    for row in table[given(table, "accuracy_change")].to_dict("records"):
        line = f"Change in accuracy under {row['compressed_by']}, {under(row, results.declared)}"
        if not row["compressed_by"].startswith(RANDOM_HEADS):
            yield row | {"variant": row["reference"]}, line, f"{cell(row, 'accuracy_change')} points"


def _key(lines: list[str]) -> str:
    meanings = {
        "Usable": "A usable length is the number of tokens at which accuracy falls to 85% of the short prompt's.",
        "R²": "The share is the attention that the model's retrieving heads keep on the fact.",
    }
    needed = [words for start, words in meanings.items() if any(line.startswith(start) for line in lines)]
    return " ".join([*needed, "Brackets are 95% intervals, each taken alone."])


def _differences(results: Results, subjects: list[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Say in which settings each model's run differs from the first one's."""
    first, *others = (settings_of(results.records.values(), full_name(*subject)) for subject in subjects)
    found = {subjects[0]: ""}
    for subject, own in zip(subjects[1:], others, strict=True):
        keys = [key for key in first | own if own.get(key) != first.get(key)]
        found[subject] = ", ".join(key.replace("_", " ") for key in keys) if own and first else ""
    return found


def _figure(results: Results, out: Path) -> Iterator[str]:
    def rank(drawn: Drawn) -> int:
        return FIGURES.index(drawn.kind) if drawn.kind in FIGURES else len(FIGURES)

    if drawn := min(results.figures.values(), key=rank, default=None):
        (path,) = save_figures({f"{out.stem}-figure": drawn.figure}, out.parent, ["png"])
        yield f"![{markdown_text(drawn.name.replace('_', ' '))}]({quote(path.name)})"
        yield markdown_text(drawn.caption)


def _commands(results: Results) -> Iterator[str]:
    commands = "\n".join(dict.fromkeys(line for record in results.records.values() for line in measured_by(record)))
    if commands:
        versions = sorted({record.get("packages", {}).get("attnshare", "") for record in results.records.values()})
        yield markdown_text(f"Measured with attnshare {', '.join(versions)}:")
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", commands))])
        yield f"{fence}sh\n{commands}\n{fence}"
