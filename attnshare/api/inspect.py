"""The public function that inspects a user's own documents or prompt."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from attnshare import defaults
from attnshare.errors import AttnshareError
from attnshare.inspection import cleaning, saving
from attnshare.inspection.result import Inspection, as_row
from attnshare.inspection.steps import Inspector
from attnshare.judging.judge import judge_of
from attnshare.options import LoadOptions, thought_budget
from attnshare.pages.inspection import write_inspection
from attnshare.question import Question
from attnshare.questions.ask import require_fit
from attnshare.questions.fixes import Fix, fixes_of
from attnshare.questions.style import Style
from attnshare.questions.written import question_in
from attnshare.readers.data.layouts import checked_fields
from attnshare.readers.data.questions import read_questions
from attnshare.readers.documents.chunks import Given, read_chunks, require_within_limits
from attnshare.readers.documents.prompt_file import (
    is_prompt_file,
    read_prompt,
    request_in,
)
from attnshare.readers.messages.values import Messages
from attnshare.rounds import run_to_end, together
from attnshare.share import REPLY_HEADS, TOP_K
from attnshare.tasks.examples.wording import QuestionWording
from attnshare.tasks.settings import validate
from attnshare.writing_systems import SURROGATE

QUESTIONS_AT_ONCE = 64


def inspect(
    *documents: Given,
    question: str | None = None,
    questions: Any = None,
    prompt: Any = None,
    model: Any = defaults.MODEL,
    answer: str | None = None,
    heads: Any = None,
    fields: Mapping[str, str] | None = None,
    judge: str | Callable[..., bool] | None = None,
    fix: Any = None,
    system: str | Path | None = None,
    template: Any = None,
    think: int = 0,
    chat_args: Mapping[str, Any] | None = None,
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
    """Find which of your documents a model's answer came from, and which of them conflict.

    A document is a path, a dict or a DataFrame. `prompt` is instead a whole prompt of your own: a file, or chat
    messages. With `questions`, a list or a file, the result is a DataFrame with a row for each. `fields` says which of
    its columns hold the question and the answer, and `judge` is "meaning", "words" or a function.
    `heads` are pairs, or a file of them, to read in place of the model's retrieval heads. `fix`, such as "keep:3",
    asks again in another way. `system` and `template` are those of `probe`.
    With `think`, the model first thinks for up to so many tokens.
    """
    options = LoadOptions(device, dtype, device_map, trust_remote_code, revision, tokenizer)
    given = [one for document in documents for one in (document if isinstance(document, list | tuple) else [document])]
    if prompt is None and len(given) == 1 and isinstance(given[0], str | PathLike) and request_in(Path(given[0])):
        prompt, given = Path(given[0]), []
    _require_one_use(bool(given), prompt is not None, question, questions, [answer, write, keep, prefer])
    if keep is not None and keep < 1:
        raise AttnshareError(f"keep must be 1 or more; got {keep}.")
    if fields and questions is None:
        raise AttnshareError("fields names the columns of a file of questions, and none is given.")
    chosen_judge = judge_of(judge)
    chosen_fix = _one_fix(fix, has_prompt=prompt is not None)

    words = {key: value for key, value in (("system", system), ("template", template)) if value is not None}
    if words and prompt is not None:
        raise AttnshareError("A prompt of your own is taken as it is, so system and template do not apply.")
    wording = validate(QuestionWording, words)
    if not wording.asks_last:
        raise AttnshareError(
            "inspect reads attention from the question, so the template must have it after the documents."
        )
    if questions is None:
        answers = () if answer is None else (_checked(answer, "answer"),)
        asked = [Question("" if question is None else _checked(question, "question"), answers=answers)]
    else:
        asked = read_questions(questions, checked_fields(fields or {}))
    chunks = read_chunks(given) if given else []
    content = None if prompt is None else read_prompt(prompt)
    if prefer is not None and chunks:
        cleaning.require_field(chunks, prefer)
    inputs = [*given, questions, heads, prompt if is_prompt_file(prompt) else None]
    if out is not None:
        saving.require_apart(Path(out), saving.PAGE_SUFFIXES if questions is None else saving.RECORD_SUFFIXES, inputs)
    if write is not None:
        saving.require_apart(Path(write), saving.RECORD_SUFFIXES, inputs)

    from attnshare.model.model import chosen_heads, is_ranking, open_model

    if any(one.answers for one in asked):
        chosen_judge.prepare()
    opened = open_model(model, options)
    prompt_tokenizer = opened.prompt_tokenizer.with_chat(thought_budget(think), chat_args)
    if content is None:
        style = Style(prompt_tokenizer, prompt_tokenizer.uses_chat(None), wording.template, system=wording.system)
        asked = [one.with_documents(chunks) for one in asked]
    else:
        style = Style(prompt_tokenizer, chat=not isinstance(content, str))
        asked = [_in_prompt(asked[0], content, style)]
    if prompt_tokenizer.think and any(one.reply is not None for one in asked):
        raise AttnshareError("A logged reply was written without this model's thought, so think must be 0.")
    if chosen_fix:
        chosen_fix.prepare()
    require_fit(max(asked, key=_size_in_bytes), style)
    if chosen_fix and chosen_fix.sharpens_by and prompt_tokenizer.seq2seq:
        raise AttnshareError(f"{opened.name} is an encoder-decoder, whose attention cannot be sharpened.")
    reply_heads = chosen_heads(opened, heads, REPLY_HEADS)
    question_heads = reply_heads[:TOP_K] if heads is None or is_ranking(heads) else reply_heads
    inspector = Inspector(
        style, question_heads, reply_heads, chosen_judge, opened.prompt_tokenizer, keep, prefer, chosen_fix
    )
    found: list[Inspection] = []
    for start in range(0, len(asked), QUESTIONS_AT_ONCE):
        steps = list(map(inspector.inspect, asked[start : start + QUESTIONS_AT_ONCE]))
        with opened.engine.keeping_prefill():
            found += run_to_end(together(steps), opened.engine.read)
        if questions is not None and out is not None:  # it is saved as it grows, so that an interruption loses little
            saving.write_records(list(map(as_row, found)), Path(out))
    if questions is not None:
        return pd.DataFrame(map(as_row, found))
    if write is not None:
        saving.write_records(found[0].cleaned, Path(write))
    if out is not None:
        write_inspection(found[0], prompt_tokenizer, Path(out))
    return found[0]


def _in_prompt(asked: Question, content: str | Messages, style: Style) -> Question:
    """Find the question and the chunks of a user's own prompt. A log may end with the reply that is to be traced."""
    require_within_limits(1, len(str(content)))
    prompt, reply = (content, None) if isinstance(content, str) else (content.prompt, content.reply)
    if isinstance(prompt, list) and reply is not None and not any(asked.text in one["content"] for one in prompt):
        prompt, reply = [*prompt, {"role": "assistant", "content": reply}], None  # the conversation goes on
    found = question_in(prompt, style.tokenizer, asked.text or None)
    if not found.documents:
        raise AttnshareError("The prompt has nothing but its question, so there is no source to find.")
    require_within_limits(len(found.documents), 0)
    return replace(found, answers=asked.answers, reply=reply)


def _one_fix(given: Any, has_prompt: bool) -> Fix | None:
    try:
        fixes = fixes_of(given or ())
    except AttnshareError as error:
        raise AttnshareError(f"fix: {str(error).removesuffix('.')}.".replace("?.", "?")) from None
    if len(fixes) > 1:
        raise AttnshareError("inspect tries one fix at a time. To compare several, use probe --data.")
    if fixes and has_prompt and not fixes[0].sharpens_by:
        raise AttnshareError(f"A prompt of your own is taken as it is, so {fixes[0].name} has no documents to move.")
    return next(iter(fixes), None)


def _size_in_bytes(question: Question) -> int:
    return len("".join([question.text_with_options, *question.answers[:1]]).encode())


def _checked(text: str, name: str) -> str:
    if SURROGATE.search(text):
        raise AttnshareError(f"The {name} has a byte that is not UTF-8. Check your terminal's encoding.")
    if not text.strip():
        raise AttnshareError(f"The {name} is empty.")
    return text.strip()


def _require_one_use(
    has_documents: bool, has_prompt: bool, question: str | None, questions: Any, for_one_question: Sequence[Any]
) -> None:
    if has_documents and has_prompt:
        raise AttnshareError("Give documents or a prompt, not both: a prompt is taken as it is.")
    if not has_documents and not has_prompt:
        raise AttnshareError("There are no documents to inspect. Give some, or a prompt of your own.")
    if has_documents and (question is None) == (questions is None):
        raise AttnshareError("Give a question, or a file of questions.")
    if has_prompt and questions is not None:
        raise AttnshareError("A prompt has its own question. To ask several, give its documents.")
    if questions is not None and any(argument is not None for argument in for_one_question):
        raise AttnshareError(
            "answer, write, keep and prefer are for one question. With several, give answers in their file, "
            "and out for the rows."
        )
