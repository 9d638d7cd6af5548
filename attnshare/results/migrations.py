"""Everything that is needed only because of result format 1.

Format 1 had no variants and no attention files. It also tokenized some prompts wrongly: it opened a prompt with BOS at
most, and tokenized an answer apart from its prompt. A trial on which that makes a difference is marked `retokenized`.
The mark is part of the trial's id, so old and corrected trials are never taken for each other.
"""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from attnshare.results.folder import BASE

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from attnshare.model.tokenizer import PromptTokenizer
    from attnshare.prompt import Ids

log = logging.getLogger(__name__)
MARK = "retokenized"
OLD_TOKENS = "format 1 tokens"  # the variant that wrongly tokenized trials become
WRONG_TOKENS = (
    "an earlier attnshare scored answers on other tokens than they have in context, or opened prompts wrongly"
)
NO_ATTENTION = "format 1 did not store it. Measure again in a new folder"


def wrote(record: Mapping[str, Any] | None) -> bool:
    """Tell whether a folder with this record is still wholly of format 1."""
    return record is not None and record["format_version"] == 1


def answer_mark(
    tokenizer: "PromptTokenizer", ids: "Ids", answer: str, chat: bool, opens_reply: bool
) -> dict[str, bool]:
    """Give the mark for a trial whose answer has these ids. `opens_reply` says that it starts the model's chat turn."""
    old_ids = tokenizer.piece(answer if opens_reply or tokenizer.seq2seq else f" {answer}")
    opened_wrongly = not chat and tokenizer.surrounding(chat=False)[0] not in ((), (tokenizer.tokenizer.bos_token_id,))
    return {MARK: ids != old_ids or opened_wrongly}


def needle_mark(
    tokenizer: "PromptTokenizer", tokens: "tuple[Ids, Sequence[Ids]]", words: tuple[str, str], value: str, chat: bool
) -> dict[str, bool]:
    """Give the mark for a needle trial. Format 1 also tokenized its question and its lead-in apart.

    `tokens` are today's for the question and its answers, and `words` are the question and the lead-in.
    """
    (question_ids, answers), (question, lead_in) = tokens, words
    if question_ids != tokenizer.piece(question) + tokenizer.surrounding(chat)[1] + tokenizer.piece(lead_in):
        return {MARK: True}
    return answer_mark(tokenizer, answers[0], value, chat, opens_reply=chat and not lead_in)


def id_parts(row: Mapping[str, Any], variant: str) -> list[str]:
    """List what a trial's id holds beyond what it held in format 1. For a trial that format 1 had, that is nothing."""
    parts = []
    if variant != BASE:
        parts.append(variant)
    if row.get(MARK):
        parts.append(MARK)
    return parts


def with_variant(table: "pa.Table") -> "pa.Table":
    """Add the `variant` column to a stored file that lacks it."""
    import pyarrow as pa

    if "variant" in table.column_names:
        return table
    return table.append_column("variant", pa.array([BASE] * len(table), pa.string()))


def set_apart_old_tokens(trials: "pd.DataFrame") -> "pd.DataFrame":
    """Where a design's tokens had to be corrected, make its format 1 trials a variant of their own."""
    if MARK not in trials or "ids_sha256" not in trials or not trials[MARK].fillna(False).any():
        return trials
    design = [trials[key] for key in ("task", "model", "variant", "wording", "chat_template") if key in trials]
    is_corrected = trials[MARK].fillna(False).astype(bool).groupby(design, dropna=False).transform("any")
    is_old = is_corrected & trials[MARK].isna() & trials["ids_sha256"].notna()
    if is_old.any():
        log.warning(
            f"{is_old.sum():,} trials were stored with wrongly tokenized answers. They are the variant {OLD_TOKENS!r}."
        )
    return trials.assign(variant=trials["variant"].mask(is_old, OLD_TOKENS))
