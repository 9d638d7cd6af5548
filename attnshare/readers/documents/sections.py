"""Get the text out of a document's file, and cut it into sections: one for each paragraph, under its headings."""

import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from markdown_it import MarkdownIt
from markdown_it.token import Token

from attnshare.errors import AttnshareError, first_line
from attnshare.readers.files import MOST_TEXT, read_text, suffix_of

CONVERTED = (".pdf", ".docx", ".html", ".htm")
LONGEST_CHUNK, SHORTEST_CHUNK = 1500, 20  # characters
MOST_BYTES = 10 * MOST_TEXT
Section = tuple[str, str]  # its headings, and its text


def text_of_file(path: Path) -> str:
    """Read a text file, or convert a PDF, DOCX or HTML file to Markdown."""
    suffix = suffix_of(path)
    if suffix not in CONVERTED or not path.is_file():
        return read_text(path)
    try:
        with warnings.catch_warnings(action="ignore"):  # its audio converters warn that they lack a program
            from markitdown import StreamInfo, converters
    except ImportError:
        raise AttnshareError(f"To read {path}, install attnshare with its documents extra: '.[documents]'.") from None
    if path.stat().st_size > MOST_BYTES:
        raise AttnshareError(f"{path} is over the limit of {MOST_BYTES:,} bytes.")
    converter = {".pdf": converters.PdfConverter, ".docx": converters.DocxConverter}.get(
        suffix, converters.HtmlConverter
    )
    unescaped = {"escape_underscores": False, "escape_asterisks": False}  # the model must see max_retries as it is
    try:
        with path.open("rb") as file:
            text = str(converter().convert(file, StreamInfo(extension=suffix), **unescaped).markdown)
        if suffix == ".docx":
            text = "\n\n".join([*_page_margins(path), text])
    except Exception as error:  # each format's parser raises its own
        raise AttnshareError(f"Cannot read {path} as {suffix[1:].upper()}: {first_line(error)}") from None
    if not text.strip():
        raise AttnshareError(f"{path} has no text. If it is a scan, run OCR on it first.")
    return text.replace("\f", "\n\n")


def _page_margins(docx: Path) -> list[str]:
    """List the paragraphs of a Word file's page headers and footers, which the converter leaves out."""
    paragraphs = []
    with zipfile.ZipFile(docx) as archive:
        for name in sorted(archive.namelist(), reverse=True):
            if re.fullmatch(r"word/(header|footer)\d*\.xml", name):
                for paragraph in ElementTree.fromstring(archive.read(name)).iterfind(".//{*}p"):
                    paragraphs.append("".join(run.text or "" for run in paragraph.iterfind(".//{*}t")).strip())
    return [text for text in dict.fromkeys(paragraphs) if text and not text.isdecimal()]  # a page number says nothing


def notebook_sections(path: Path) -> list[Section]:
    """Make a section of each cell of a Jupyter notebook, with the text that the cell printed."""
    found = []
    try:
        for number, cell in enumerate(json.loads(read_text(path))["cells"], 1):
            texts = [cell["source"], *map(_printed, cell.get("outputs", ()))]
            text = "\n".join("".join(lines).rstrip() for lines in texts).strip()
            found += [(f"cell {number}", piece) for piece in _within_limit(text)]
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError):
        raise AttnshareError(f"{path} is not a Jupyter notebook with a list of cells.") from None
    return found


def _printed(output: dict[str, Any]) -> Any:
    shown = output.get("data", {})
    error = f"{output['ename']}: {output['evalue']}" if "ename" in output else ""
    return output.get("text") or shown.get("text/markdown") or shown.get("text/plain") or error


def sections(text: str) -> Iterator[Section]:
    """Cut Markdown or plain text at its paragraphs. A line that leads in, or says little, stays with what follows."""
    lines = text.split("\n")
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    blocks = [index for index, token in enumerate(tokens) if token.level == 0 and token.map]
    headings: dict[str, str] = {}  # by their tags: h1, h2, ...
    start = 0
    for index, next_index in zip(blocks, [*blocks[1:], None], strict=False):
        block, following = tokens[index], None if next_index is None else tokens[next_index]
        assert block.map
        stop = block.map[1] if following else len(lines)
        if _is_heading_over(block, following):
            # Markdown takes a line such as "[ERROR]: timeout=30" for a link's definition, and makes no block of it.
            skipped = "\n".join(lines[start : block.map[0]]).strip()
            yield from ((", ".join(headings.values()), piece) for piece in _within_limit(skipped))
            headings = {tag: words for tag, words in headings.items() if tag < block.tag}
            headings[block.tag] = tokens[index + 1].content
            start = stop
            continue
        paragraph = "\n".join(lines[start:stop]).strip()
        leads_in = paragraph.endswith(":") or len(paragraph.encode()) < SHORTEST_CHUNK
        if following is None or following.type == "heading_open" or not leads_in:
            yield from ((", ".join(headings.values()), piece) for piece in _within_limit(paragraph))
            start = stop


def _is_heading_over(block: Token, following: Token | None) -> bool:
    """Tell whether a block is a heading with something under it. A heading with nothing under it is kept as text."""
    if block.type != "heading_open" or following is None:
        return False
    return following.type != "heading_open" or following.tag > block.tag


def _within_limit(text: str) -> list[str]:
    from semantic_text_splitter import TextSplitter

    pieces = TextSplitter(LONGEST_CHUNK).chunks(text) if len(text) > LONGEST_CHUNK else [text]
    return [piece for piece in pieces if piece]
