"""Turn what the model did with a question into columns: the documents' shares, and the reply's source."""

import math
from collections.abc import Mapping, Sequence

from attnshare.judging.judge import BY_WORDS
from attnshare.prompt import Reading, indices
from attnshare.questions.prompts import document_spans
from attnshare.questions.shading import shaded_prompt
from attnshare.questions.wording import ANSWER_WORDS, GOLD
from attnshare.tasks.asking import Outcome
from attnshare.tasks.contrast import deciding_share
from attnshare.tasks.task import Row
from attnshare.text import Text


def document_shares(reading: Reading, heads: Sequence[Sequence[int]]) -> dict[str, float]:
    """Give these heads' share of each document, by its span."""
    pairs = [(layer, head) for layer, head in heads]
    return {span: reading.share(span, pairs) for span in document_spans(reading.mass)}


def without_gold(shares: Mapping[str, float]) -> dict[str, float]:
    return {span: share for span, share in shares.items() if not span.startswith(GOLD)}


def gold_is_first(shares: Mapping[str, float]) -> bool:
    """Tell whether the gold, taken together, has more of the attention than any other document."""
    of_gold = sum(share for span, share in shares.items() if span.startswith(GOLD))
    return of_gold > max(without_gold(shares).values(), default=0)


def word_shares(gold_alone: Reading, long: Reading) -> Row:
    """Give the shares of the answer's own words, if both prompts have them."""
    if ANSWER_WORDS not in gold_alone.mass or ANSWER_WORDS not in long.mass:
        return {}
    return {
        "share_words": deciding_share(long, gold_alone, ANSWER_WORDS),
        "share_words_short": deciding_share(gold_alone, gold_alone, ANSWER_WORDS),
    }


def source_columns(outcome: Outcome, reply: str, keeps_text: bool, is_right: bool) -> Row:
    """Give a traced reply's source and confidence. Where text is not kept, the source is named by its span."""
    assert outcome.trace
    case, tokens, span = outcome.case, outcome.trace.tokens, outcome.trace.source
    row: Row = {"confidence": math.exp(sum(outcome.replied.decoded_log_probs))}
    holders = _holding(reply, case.to_trace or case.text, outcome.trace.candidates)
    row["documents_with_reply"] = len(holders)
    if span:
        support = outcome.trace.support
        row["source_has_reply"] = span in holders
        row["source_support"] = float(support.nats[support.source])
        row["source_attention"] = float(support.attention[indices(tokens.spans[span])].sum())
        row["source"] = case.titles[span] if keeps_text else span
        row["source_is_gold"] = span.startswith(GOLD)
    if keeps_text and not is_right:
        marked = {
            "gold": tuple(part for name, parts in tokens.spans.items() if name.startswith(GOLD) for part in parts)
        }
        if span:
            marked["source"] = tokens.spans[span]
        row["shaded_prompt"] = shaded_prompt(case.text, tokens, outcome.trace.support.attention, marked)
    return row


def _holding(reply: str, text: Text, spans: Sequence[str]) -> list[str]:
    """Pick out the documents in which a reply stands word for word.

    This is a check on its source, and no part of it.
    """
    if not reply.strip():
        return []
    return [span for span in spans if BY_WORDS.finds(text.text[slice(*text.spans[span][0])], [reply])]
