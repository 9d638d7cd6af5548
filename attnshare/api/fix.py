"""The public function that applies a fix in a user's own pipeline."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import pandas as pd

from attnshare import defaults
from attnshare.errors import AttnshareError
from attnshare.options import LoadOptions
from attnshare.question import Document, Question
from attnshare.questions.fixes import fixes_of
from attnshare.questions.gold import with_gold
from attnshare.readers.data.document_rows import TEXT_KEYS
from attnshare.readers.data.layouts import squashed
from attnshare.rounds import run_to_end
from attnshare.share import TOP_K
from attnshare.tasks.examples.task import Examples
from attnshare.tasks.question_task import FIX_DRAW, seed_of
from attnshare.tasks.settings import validate

if TYPE_CHECKING:
    from attnshare.model.model import Model


def apply_fix(name: Any, question: str, documents: Any, model: Any = None, **settings: Any) -> Any:
    """Return the documents to ask with, in the form in which they came. They are those that `probe --fix` measured.

    `documents` are a list of texts or dicts, a DataFrame, or one text whose sentences play their part. `settings` are
    those of `probe` that shape the prompt: template, system, document_template, lead_in, chat_template and seed.
    """
    if isinstance(documents, Mapping):
        raise AttnshareError(
            "documents is a dict, which could be one record or several texts. Give a list, as in "
            "[{'id': name, 'text': text} for name, text in documents.items()]."
        )
    is_frame = isinstance(documents, pd.DataFrame)
    given = documents if isinstance(documents, str) else documents.to_dict("records") if is_frame else list(documents)
    row = {"question": question, "context" if isinstance(given, str) else "documents": given}
    task = validate(Examples, {**settings, "data": [row], "fix": name, "judge": "words"})
    if len(fixes_of(name)) != 1 or task.fix[0].sharpens_by:
        raise AttnshareError("apply_fix takes one fix that changes the documents. sharpen changes the model instead.")
    fix = task.fix[0]
    if len(given) == 0:
        return documents
    asked = with_gold(task.data.lone_question())
    seed = [task.seed, seed_of(asked), FIX_DRAW]
    if not fix.needs_pass:
        fixed = fix.with_scores(asked, None, seed)
    else:
        opened = _opened(model)
        heads = opened.retrieval_heads(TOP_K) if fix.reads_question else ()
        fixed = run_to_end(
            fix.apply(asked, task.style(opened.prompt_tokenizer, asked), heads, seed), opened.engine.read
        )

    if isinstance(given, str):
        return "".join((one.space_before or "") + one.text for one in fixed.documents).lstrip()
    changed = [_as_given(document, asked, given) for document in fixed.documents]
    if is_frame:
        labels = [documents.index[one.id] if isinstance(one.id, int) else None for one in fixed.documents]
        return pd.DataFrame(changed, index=labels, columns=documents.columns)
    return tuple(changed) if isinstance(documents, tuple) else changed


def _opened(model: Any) -> "Model":
    from attnshare.model.model import open_model

    if model is None or isinstance(model, str):
        return _kept_open(model or defaults.MODEL)
    return open_model(model, LoadOptions())


@lru_cache(maxsize=1)
def _kept_open(name: str) -> "Model":
    """Keep the last model that was named, since a pipeline calls once for each question."""
    from attnshare.model.model import Model

    return Model(name)


def _as_given(document: Document, asked: Question, given: list[Any]) -> Any:
    """Give back the user's own object for a document, or a copy of it with the new text."""
    if not isinstance(document.id, int):
        return (
            document.text if isinstance(given[0], str) else _with_text(dict.fromkeys(given[0]), given[0], document.text)
        )
    own = given[document.id]
    if any(one.id == document.id and one.text == document.text for one in asked.documents):
        return own
    if isinstance(own, Mapping):
        return _with_text(own, own, document.text)
    return document.text if isinstance(own, str) else [document.title, [document.text]]


def _with_text(record: Mapping[str, Any], like: Mapping[str, Any], text: str) -> dict[str, Any]:
    """Copy a record with this text, under the key that holds the text in `like`."""
    keys = {squashed(str(key)): key for key, value in like.items() if value is not None}
    if key := next((keys[name] for name in TEXT_KEYS if name in keys), None):
        return {**record, key: [text] if isinstance(like[key], list) else text}
    wrapper = keys.get("kwargs") or keys["node"]
    return {**record, wrapper: _with_text(like[wrapper], like[wrapper], text)}
