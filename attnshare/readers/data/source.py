"""Data: the one reader of a user's rows, whether they come from a file, a folder of RULER's files, or memory."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.output import brief, from_spreadsheet
from attnshare.question import Question
from attnshare.readers.cells import is_blank, plain, structured
from attnshare.readers.data.choices import with_right_letters
from attnshare.readers.data.document_rows import documents_question
from attnshare.readers.data.layouts import OURS, WHOLE_PROMPT, Layout, field_advice, header_names
from attnshare.readers.data.rows import Row, whole_prompt_question
from attnshare.readers.data.ruler import ruler_files, ruler_question, with_one_length
from attnshare.readers.data.survey import surveyed_layout
from attnshare.readers.delimited import NoHeader
from attnshare.readers.files import column_name, read_text, sha256_of, suffix_of
from attnshare.readers.messages.reading import CONVERSATION
from attnshare.readers.tables import DELIMITED, TABLES, Record, frame_rows, numbered, records

log = logging.getLogger(__name__)
JUDGED = "verdict_by_judge"  # the column that marks a file which `attnshare judge` wrote

Fields = Mapping[str, str]  # the user's --field flags


class Data:
    """A user's rows. Their digest is taken at once, and every later reading of a file is checked against it."""

    def __init__(self, source: Any, folder: Path | None = None) -> None:
        """`folder` is where a relative path starts."""
        self.path: Path | None = None
        self.in_memory: list[Any] = []
        self._is_frame = hasattr(source, "columns") and hasattr(source, "to_dict")
        self._announced = False
        self._layouts: dict[object, Layout] = {}
        self.shows_first_row = True  # whether the note on the layout quotes it
        if isinstance(source, str | PathLike):
            self.path = (folder or Path()) / Path(source).expanduser()
            if not self.path.exists():
                raise AttnshareError(f"there is no file {self.path}")
            self.digest = self._digest_of_files()
        elif self._is_frame or (isinstance(source, Iterable) and not isinstance(source, Mapping)):
            try:
                rows = plain(source.to_dict("records") if self._is_frame else list(source))
            except RecursionError:
                raise AttnshareError("a cell is nested too deeply") from None
            self.digest = f"sha256:{hashlib.sha256(json.dumps(rows, default=str).encode()).hexdigest()}"
            self.in_memory = frame_rows(source) if self._is_frame else rows
        else:
            raise AttnshareError("expected a file, a DataFrame or a list of dicts")

    def __str__(self) -> str:
        return str(self.path or "the data")

    def _files(self) -> list[Path]:
        assert self.path
        return ruler_files(self.path) if self.path.is_dir() else [self.path]

    def _digest_of_files(self) -> str:
        assert self.path
        if not self.path.is_dir():
            return f"sha256:{sha256_of(self.path)}"
        named = [(path.parts[-3:-1], sha256_of(path)) for path in self._files()]
        return f"sha256:{hashlib.sha256(repr(named).encode()).hexdigest()}"

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Read the files inside this block. Afterwards they must still have the digest that the run will record."""
        yield
        if self.path and self._digest_of_files() != self.digest:
            raise AttnshareError(f"{self.path} was changed while it was being read. Run the command again.")

    def text(self) -> str:
        if self.path is None:
            raise AttnshareError("This setting takes a text file, and not rows.")
        with self.unchanged():
            return read_text(self.path)

    def rows(self, fields: Fields, path: Path | None = None, bare: str | None = None) -> Iterator[Row]:
        """Yield the rows of one file, each with its layout.

        `bare` is the column that a line of plain text stands for.
        """
        path = path or (self._files()[0] if self.path else None)
        key = path, tuple(fields.items()), bare
        if key not in self._layouts:
            self._layouts[key] = surveyed_layout(self._rows(OURS, fields, path, bare), fields, str(path or "The data"))
        for row in self._rows(self._layouts[key], fields, path, bare):
            if row.column(("prompt",)) and not fields and not row.has_documents() and row.layout.kind == "documents":
                row.layout = WHOLE_PROMPT
            yield row

    def _rows(self, layout: Layout, fields: Fields, path: Path | None, bare: str | None) -> Iterator[Row]:
        is_typed = suffix_of(path) not in (*DELIMITED, ".txt") if path else not self._is_frame
        for number, (place, cells) in enumerate(_unnested(self._records(path, fields, bare))):
            if path and not is_typed and JUDGED in cells:
                cells = {name: from_spreadsheet(cell) for name, cell in cells.items()}
            if not all(map(is_blank, cells.values())):
                yield Row(cells, layout, number, f"{path or 'The data'}, {place}", is_typed)

    def _records(self, path: Path | None, fields: Fields, bare: str | None) -> Iterator[tuple[str, Record]]:
        if path is None:
            yield from numbered(self.in_memory, column_name, "The data", bare)
            return
        may_be_lines = bool(bare) and suffix_of(path) not in TABLES
        try:
            if may_be_lines and suffix_of(path) != ".txt":
                raise NoHeader("")
            yield from records(path, header_names(fields), bare=bare)
        except NoHeader as error:
            if not may_be_lines or fields:
                advice = field_advice(
                    error.columns, ["question", "answer"] if bare else ["question", "answer", "documents"]
                )
                raise AttnshareError(
                    f"{path} has no header row with a column that attnshare knows. {advice}."
                ) from None
            lines = enumerate(read_text(path).split("\n"), 1)
            yield from ((f"line {number}", {str(bare): line}) for number, line in lines if line.strip())

    def read(
        self, fields: Fields, understand: Callable[[Row], Question], path: Path | None = None, bare: str | None = None
    ) -> list[Question]:
        """Pass each row of one file to `understand`. A note tells the user how the first row was understood."""
        questions: list[Question] = []
        readings: dict[str, None] = {}
        first_row = None
        for row in self.rows(fields, path, bare):
            try:
                questions.append(understand(row))
            except ValueError as error:
                raise AttnshareError(f"{row.where}: {str(error).removesuffix('.')}.") from None
            except (KeyError, TypeError, AttributeError, IndexError, RecursionError):
                raise AttnshareError(
                    f"{row.where}: it has the columns of {row.layout.name}, but a cell has another shape."
                ) from None
            first_row = first_row or row
            if questions[-1].choices:
                readings |= dict.fromkeys(row.readings())
        if readings:
            questions = with_right_letters(questions, list(readings))
        if first_row and not self._announced:
            self._announced = True
            layout = first_row.layout
            quoted = f": {_describe(questions[0])}" if self.shows_first_row else ""
            log.warning(f"{questions[0].where}, read in the layout of {layout.name}{quoted}.")
            if questions[0].documents and not layout.reply and (column := first_row.column(layout.usual_reply)):
                log.warning(
                    f"To judge and trace the replies in {column}, and get no new ones, pass --field reply={column}."
                )
        return questions

    def questions(self, fields: Fields | None = None, may_lack_answers: bool = False) -> list[list[Question]]:
        """Read every row with its documents, in one list for each file. If answers lack, they must lack in all rows."""
        texts: dict[str, str] = {}  # benchmarks repeat their passages, and each is kept once

        def of_file(path: Path | None) -> list[Question]:
            needs_answer = not may_lack_answers or self._has_answers(fields or {}, path)

            def understand(row: Row) -> Question:
                if row.layout.kind == "ruler":
                    return ruler_question(row, path)
                if row.layout.kind == "prompt" and row.column(CONVERSATION):
                    return whole_prompt_question(row)
                return documents_question(row, lambda text: texts.setdefault(text, text), needs_answer)

            return with_one_length(self.read(fields or {}, understand, path))

        with self.unchanged():
            return [of_file(path) for path in self._files()] if self.path else [of_file(None)]

    def lone_question(self) -> Question:
        """Read the one row that a program has built, with no note on how it was understood."""
        self._announced = True
        return self.questions(may_lack_answers=True)[0][0]

    def _has_answers(self, fields: Fields, path: Path | None) -> bool:
        for row in self.rows(fields, path):
            if row.layout.kind != "documents" or not all(is_blank(row.raw(name)) for name in row.layout.answer):
                return True
        return False


def answerable(questions: Iterable[Question]) -> list[Question]:
    """Leave out the rows that their data set marks as unanswerable. A note gives their number."""
    every = list(questions)
    left_out = [question for question in every if question.is_unanswerable]
    if left_out:
        log.warning(
            f"{len(left_out):,} of {len(every):,} rows are marked as unanswerable or have no answer, and are left out. "
            f"The first is {left_out[0].where}."
        )
    return [question for question in every if not question.is_unanswerable]


def _unnested(rows: Iterable[tuple[str, Record]]) -> Iterator[tuple[str, Record]]:
    """Give each question of SQuAD's nested layout a row, with its paragraph's context and its article's title."""
    for place, row in rows:
        paragraphs = None if "question" in row else structured(row.get("paragraphs"), "paragraphs")
        paragraphs = [row] if "qas" in row else paragraphs
        if not isinstance(paragraphs, list) or not all(isinstance(p, dict) and "qas" in p for p in paragraphs):
            yield place, row
            continue
        questions = ((paragraph, question) for paragraph in paragraphs for question in paragraph["qas"])
        for number, (paragraph, question) in enumerate(questions, 1):
            yield (
                f"{place}, question {number}",
                {"title": row.get("title"), "context": paragraph.get("context"), **question},
            )


def _describe(question: Question) -> str:
    parts = [f"question {brief(question.text, 70)!r}"] if question.text else []
    answers = ", ".join(repr(brief(answer, 40)) for answer in question.answers[:3])
    parts.append(f"answers {answers or 'none'}")
    if question.choices:
        parts.append(f"{len(question.choices)} choices")
    if question.choices and question.answers:
        parts.append(f"right {brief(question.answers_in_words[0], 40)!r}")
    if question.whole:
        parts.append(f"a prompt that begins {brief(str(question.whole.prompt), 50)!r}")
    elif question.is_one_context:
        parts.append(f"a context that begins {brief(question.documents[0].text, 50)!r}")
    elif question.documents:
        first = brief(question.documents[0].text, 50)
        parts.append(f"{len(question.documents)} documents, {len(question.golds)} marked gold, first {first!r}")
    return "; ".join(parts)
