"""A set of trials, with its tables and figures made once however many outputs use them."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from matplotlib.figure import Figure

from attnshare.analysis.figures import draw, save_figures
from attnshare.analysis.report import write_report
from attnshare.analysis.sources import Source, read_trials, run_records
from attnshare.analysis.summaries import summarize
from attnshare.errors import AttnshareError
from attnshare.files import require_output


class Study:
    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.trials = read_trials(sources)
        self.tables = summarize(self.trials)

    @cached_property
    def figures(self) -> dict[str, Figure]:
        return draw(self.trials, self.tables)

    def save_figures(self, out: Path) -> list[Path]:
        if not self.figures:
            raise AttnshareError("These trials support no figure: they need a share column, or several lengths.")
        return save_figures(self.figures, out)

    def write_report(self, out: Path) -> Path:
        require_output(out, (".html", ".htm"))
        return write_report(self.trials, self.tables, self.figures, run_records(self.sources), out)
