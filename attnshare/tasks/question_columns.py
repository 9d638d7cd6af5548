"""Turn an Answer into the columns of its trial: the reply, the loss, the documents' shares, and the reply's source."""

from collections.abc import Sequence

from attnshare.judging.matching import states
from attnshare.prompt import indices
from attnshare.question import Document
from attnshare.questions.ask import Answer, document_shares
from attnshare.questions.examine import ShortPrompts
from attnshare.questions.prompts import ANSWER_WORDS
from attnshare.questions.shading import shaded_prompt
from attnshare.tasks.contrast import compression_columns, contrast, deciding_share
from attnshare.tasks.task import Row, ids_digest


def reply_columns(answer: Answer) -> Row:
    return {
        "n_tokens": len(answer.tokens.ids),
        "ids_sha256": ids_digest(answer.tokens.ids),
        "empty": not answer.reply.strip(),
        "output": answer.reply,
        "finished": answer.is_finished,
        "lp_long": answer.scored.log_probs[0] if answer.scored else None,
    } | compression_columns(answer.replied)


def share_columns(answer: Answer, short: ShortPrompts) -> Row:
    """Give the loss and, if the prompt has its gold, the shares."""
    assert answer.scored
    row = contrast(short.gold_alone, answer.scored, short.selection)
    if "share" not in row:
        return row
    shares = document_shares(answer.question, answer.scored, row["heads"])
    row["share_distractors"] = sum(share for document, share in shares if not document.is_gold)
    row["gold_first"] = _gold_is_first(shares)
    row["gold_first_short"] = _gold_is_first(document_shares(short.selection_question, short.selection, row["heads"]))
    if ANSWER_WORDS in short.gold_alone.mass and ANSWER_WORDS in answer.scored.mass:
        row["share_words"] = deciding_share(answer.scored, short.gold_alone, ANSWER_WORDS)
        row["share_words_short"] = deciding_share(short.gold_alone, short.gold_alone, ANSWER_WORDS)
    return row


def _gold_is_first(shares: Sequence[tuple[Document, float]]) -> bool:
    """Tell whether the gold, taken together, has more of the attention than any other document."""
    of_gold = sum(share for document, share in shares if document.is_gold)
    return of_gold > max((share for document, share in shares if not document.is_gold), default=0)


def document_columns(answer: Answer, heads: Sequence[Sequence[int]] | None, keeps_text: bool) -> Row:
    """Give the share of each gold document in these heads, and name the other document that has the most."""
    shares = document_shares(answer.question, answer.scored, heads) if answer.scored and heads else []
    golds = sorted((document.number, share) for document, share in shares if document.is_gold)
    row: Row = {"golds": len(golds), "share_golds": [share for _, share in golds] or None}
    if others := [(document, share) for document, share in shares if not document.is_gold]:
        top, row["share_top_document"] = max(others, key=lambda pair: pair[1])
        row["top_document"] = top.name if keeps_text else top.anonymous_name
    return row


def source_columns(answer: Answer, keeps_text: bool, is_right: bool) -> Row:
    """Give a traced reply's source and confidence."""
    support, source = answer.support, answer.source
    assert support
    # Whether a reply stands in a document word for word is a check on its source, and no part of finding it.
    holders = [
        document
        for document in answer.question.documents
        if answer.reply.strip() and not document.is_hidden and states(_with_title(document), [answer.reply])
    ]
    row: Row = {"confidence": answer.confidence, "documents_with_reply": len(holders)}
    if source and support.source is not None:
        row["source"] = source.name if keeps_text else source.anonymous_name
        row["source_sentence"] = answer.source_sentence
        row["source_is_gold"] = source.is_gold
        row["source_has_reply"] = source in holders
        row["source_support"] = support.nats[support.source]
        row["source_attention"] = float(support.attention[indices(answer.span_of(support.source))].sum())
    if answer.sentences:
        row["sentences"] = [text for text, _ in answer.sentences]
        row["sentence_sources"] = [document and document.name for document in answer.sentence_sources]
    if keeps_text and not is_right:
        row["shaded_prompt"] = shaded_prompt(answer)
    return row


def _with_title(document: Document) -> str:
    return f"{document.title}\n{document.text}"
