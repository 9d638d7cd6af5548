"""Summary, the dict of tables that `summarize` returns. It is displayed as its first findings and its tables' names."""

from collections.abc import Callable, Mapping

import pandas as pd

from attnshare.output import inert

MOST_FINDINGS_SHOWN = 6


class Summary(dict[str, pd.DataFrame]):
    def __init__(self, tables: Mapping[str, pd.DataFrame], write_findings: Callable[[], list[str]] = list) -> None:
        super().__init__(tables)
        self._write_findings = write_findings

    def __repr__(self) -> str:
        findings = self._write_findings()
        lines = list(findings[:MOST_FINDINGS_SHOWN])
        if len(findings) > len(lines):
            lines.append(f"There are {len(findings) - len(lines):,} more findings in the report.")
        sizes = ", ".join(f"{name!r} ({len(table):,})" for name, table in self.items())
        return inert("\n".join([*lines, f"Tables, with their rows: {sizes}"]))
