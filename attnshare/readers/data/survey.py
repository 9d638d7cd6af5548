"""Choose a file's layout and its column of documents, once, from all of its rows.

Chosen row by row, a question whose retriever found nothing would fall back on the column of the gold.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from attnshare.errors import AttnshareError, suggest
from attnshare.readers.data.layouts import OURS, Layout, layout_of
from attnshare.readers.data.rows import ABSENT, Row
from attnshare.readers.messages.reading import conversation_in


def surveyed_layout(rows: Iterable[Row], fields: Mapping[str, str], name: str) -> Layout:
    """`name` is the file's, for messages."""
    columns: dict[str, None] = {}
    samples: dict[object, Row] = {}  # one row for each way of filling the columns in
    unseen_fields = dict(fields)
    has_logs = False
    for row in rows:
        columns |= dict.fromkeys(row.cells)
        samples.setdefault(tuple((column, cell is None, cell == "") for column, cell in row.cells.items()), row)
        unseen_fields = {field: path for field, path in unseen_fields.items() if row.cell(path) is ABSENT}
        has_logs = has_logs or conversation_in(row.cells) is not None
    if samples and unseen_fields:
        field, path = next(iter(unseen_fields.items()))
        raise AttnshareError(f"{name} has no column {path!r} for the field {field}. {suggest(path, columns)}")

    layout = layout_of(columns, fields)
    has_documents = any(row.column((*layout.documents, *layout.context)) for row in samples.values())
    has_question = any(row.column(("question", "user_input")) for row in samples.values())
    if has_logs and not (layout.kind == "documents" and has_documents and has_question):
        return layout_of(columns, fields, has_logs=True)
    if layout.kind != "documents" or layout.documents == OURS.documents:
        return layout
    return _with_one_column_of_documents(layout, list(samples.values()))


def _with_one_column_of_documents(layout: Layout, rows: list[Row]) -> Layout:
    """Take the first column that the file has. One that no row fills in is passed over, unless replies were logged."""
    has_replies = any(row.column((*layout.reply, *layout.usual_reply)) for row in rows)
    for column in layout.documents:
        cells = [cell for row in rows if (cell := row.cell(column)) is not ABSENT]
        if any(cell not in (None, "") for cell in cells) or (cells and has_replies):
            return replace(layout, documents=(column,), context=())
    return layout
