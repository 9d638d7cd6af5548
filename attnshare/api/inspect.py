"""A user's own documents."""

import logging
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from attnshare import defaults
from attnshare.errors import AttnshareError
from attnshare.model.options import Placement

if TYPE_CHECKING:
    from attnshare.inspection.result import Inspection
    from attnshare.readers.chunks import Document

log = logging.getLogger(__name__)
QUESTIONS_AT_ONCE = 64


def inspect(
    *documents: "Document",
    question: str | None = None,
    questions: Any = None,
    prompt: Any = None,
    model: Any = defaults.MODEL,
    answer: str | None = None,
    out: str | Path | None = None,
    write: str | Path | None = None,
    keep: int | None = None,
    prefer: str | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> Any:
    """Which of your documents a model's answer came from, and which conflict.

    A document is a path, a dict or a DataFrame. `prompt` is instead a whole prompt of your own: a file, or chat
    messages. With `questions`, a list or a file, the result is a DataFrame with a row for each.
    """
    from attnshare.inspection import cleaning
    from attnshare.inspection import user_prompt as own_prompt
    from attnshare.inspection.questions import checked, read_questions, row_of
    from attnshare.readers.chunks import read_chunks

    given = [one for document in documents for one in (document if isinstance(document, list | tuple) else [document])]
    if (
        prompt is None
        and len(given) == 1
        and isinstance(given[0], str | PathLike)
        and own_prompt.messages_in(Path(given[0]))
    ):
        prompt, given = Path(given[0]), []
    _require_one_use(bool(given), prompt is not None, question, questions, [answer, write, keep, prefer], keep)
    question, answer = (
        None if text is None else checked(text, name) for text, name in ((question, "question"), (answer, "answer"))
    )
    pairs = [(question, answer)] if questions is None else read_questions(questions)
    content, chunks = (None, read_chunks(given)) if prompt is None else (own_prompt.read_prompt(prompt), [])
    if prefer is not None and chunks:
        cleaning.require_field(chunks, prefer)
    pages = (".html", ".htm") if questions is None else cleaning.CLEANED_SUFFIXES
    for path, suffixes in ((out, pages), (write, cleaning.CLEANED_SUFFIXES)):
        if path is not None:
            cleaning.require_apart(Path(path), suffixes, [*given, prompt if content is not prompt else None, questions])

    from attnshare.inspection.result import inspected, scoring, write_inspection
    from attnshare.model.model import open_model
    from attnshare.questions.prompts import Asker, finished, together
    from attnshare.questions.retrieval_heads import cached_heads

    opened = open_model(
        model, Placement(device, dtype, device_map, trust_remote_code), revision=revision, tokenizer=tokenizer
    )
    asker = Asker(opened.prompt_tokenizer)

    def ask(words: Any) -> Any:
        return asker.ask(words, chunks) if content is None else own_prompt.asked_in(asker.tokenizer, content, words)

    words, wanted = max(pairs, key=lambda pair: len(f"{pair[0]}{pair[1]}".encode()))
    asker.answering(ask(words).text).require_fit(opened.name, opened.checkpoint.window)
    if wanted:
        scoring(asker, ask(words), wanted).require_fit(opened.name, opened.checkpoint.window)

    heads = cached_heads(asker, opened)
    found: list[Inspection] = []
    for start in range(0, len(pairs), QUESTIONS_AT_ONCE):
        steps = [
            inspected(asker, ask(words), heads, own, keep, prefer)
            for words, own in pairs[start : start + QUESTIONS_AT_ONCE]
        ]
        found += finished(together(steps), opened.engine.read)
        if questions is not None and out is not None:
            cleaning.write_records(list(map(row_of, found)), Path(out))
    if questions is not None:
        return pd.DataFrame(map(row_of, found))
    if write is not None:
        cleaning.write_records(found[0].cleaned, Path(write))
    if out is not None:
        write_inspection(found[0], Path(out))
    return found[0]


def _require_one_use(
    documents: bool,
    prompt: bool,
    question: str | None,
    questions: Any,
    of_one_question: Sequence[Any],
    keep: int | None,
) -> None:
    faults = {
        "Give documents or a prompt, not both: a prompt is taken as it is.": documents and prompt,
        "There are no documents to inspect. Give some, or a prompt of your own.": not documents and not prompt,
        "Give a question, or a file of questions.": not prompt and (question is None) == (questions is None),
        "A prompt has its own question. To ask several, give its documents.": prompt and questions is not None,
        "answer, write, keep and prefer are for one question. With several, give answers in their file, and out for "
        "the rows.": questions is not None and any(own is not None for own in of_one_question),
        f"keep must be 1 or more; got {keep}.": keep is not None and keep < 1,
    }
    for fault, found in faults.items():
        if found:
            raise AttnshareError(fault)
