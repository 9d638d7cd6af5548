"""Write the tables of docs/columns.md from the columns' declarations. `make results` runs this."""

import re
from pathlib import Path

from attnshare.results.column import Holds
from attnshare.results.columns import DECLARED

PAGE = Path(__file__).parents[1] / "docs/columns.md"
BLOCK = re.compile(r"(<!-- columns -->\n).*?(<!-- end -->)", re.DOTALL)
TITLES = {
    None: "Every task",
    Holds.NEEDLES: "Needles",
    Holds.GAPS: "Multiple choice across a gap",
    Holds.POSITIONS: "The position tasks",
    Holds.QUESTIONS: "Your own data",
    Holds.TRACED: "Traced replies",
    Holds.SUPPORT: "Checked sentences",
    Holds.REJUDGED: "After judging again",
    Holds.FIXES: "Fixes",
    Holds.THOUGHTS: "Thoughts",
    Holds.COMPRESSION: "Compression",
}


def tables() -> str:
    """Write a section for each thing that a folder may hold. A column is explained under the first that has it."""
    sections = []
    for part, title in TITLES.items():
        rows = [f"| `{one.name}` | {one.meaning} |" for one in DECLARED if next(iter(one.parts), None) == part]
        sections.append("\n".join([f"## {title}", "", "| column | |", "|---|---|", *rows]))
        if shared := [f"`{one.name}`" for one in DECLARED if part in one.parts[1:]]:
            sections.append(f"These trials also have {', '.join(shared)}.")
    return "\n\n".join(sections)


def with_columns(page: str) -> str:
    return BLOCK.sub(lambda block: f"{block[1]}\n{tables()}\n\n{block[2]}", page)


if __name__ == "__main__":
    PAGE.write_text(with_columns(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
