"""A file's text, and its sections: a chunk for each paragraph, under its heading."""

import warnings
from collections.abc import Iterator
from pathlib import Path

from markdown_it import MarkdownIt

from attnshare.errors import AttnshareError, first_line
from attnshare.readers.files import MOST_TEXT, kind, read_text

CONVERTED = (".pdf", ".docx", ".html", ".htm")
LONGEST_CHUNK, SHORTEST_CHUNK = 1500, 20  # characters
MOST_BYTES = 10 * MOST_TEXT


def text_of_file(path: Path) -> str:
    if kind(path) not in CONVERTED or not path.is_file():
        return read_text(path)
    try:
        with warnings.catch_warnings(action="ignore"):  # of its audio converters
            from markitdown import StreamInfo, converters
    except ImportError:
        raise AttnshareError(f"To read {path}, install attnshare with its documents extra: '.[documents]'.") from None
    if path.stat().st_size > MOST_BYTES:
        raise AttnshareError(f"{path} is over the limit of {MOST_BYTES:,} bytes.")
    converter = {".pdf": converters.PdfConverter, ".docx": converters.DocxConverter}.get(
        kind(path), converters.HtmlConverter
    )
    try:
        with path.open("rb") as file:
            text = converter().convert(file, StreamInfo(extension=kind(path))).markdown
    except Exception as error:  # each format's parser raises its own
        raise AttnshareError(f"Cannot read {path} as {kind(path)[1:].upper()}: {first_line(error)}") from None
    if not text.strip():
        raise AttnshareError(f"{path} has no text. If it is a scan, run OCR on it first.")
    return str(text).replace("\f", "\n\n")


def sections(text: str) -> Iterator[tuple[str, str]]:
    """Each chunk's headings and text. A line that leads in, or says little, stays with what follows it."""
    from semantic_text_splitter import TextSplitter

    lines, start = text.split("\n"), 0
    headings: dict[str, str] = {}  # by tag: h1, h2, ...
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    blocks = [
        (token, token.map, tokens[min(i + 1, len(tokens) - 1)])
        for i, token in enumerate(tokens)
        if token.level == 0 and token.map
    ]
    for number, (block, (_, stop), inner) in enumerate(blocks, 1):
        following = blocks[number][0] if number < len(blocks) else None
        if (
            block.type == "heading_open"
            and following
            and (following.type != "heading_open" or following.tag > block.tag)
        ):
            headings, start = (
                {tag: own for tag, own in headings.items() if tag < block.tag} | {block.tag: inner.content},
                stop,
            )
            continue
        own = "\n".join(lines[start : stop if following else None]).strip()
        if (
            not following
            or following.type == "heading_open"
            or not (own.endswith(":") or len(own.encode()) < SHORTEST_CHUNK)
        ):
            pieces = TextSplitter(LONGEST_CHUNK).chunks(own) if len(own) > LONGEST_CHUNK else [own]
            yield from ((", ".join(headings.values()), piece) for piece in pieces if piece)
            start = stop
