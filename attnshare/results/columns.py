"""Every column that a task stores. `make results` writes docs/columns.md from this. Any other column is a label."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import pyarrow as pa

from attnshare.results.column import FLAG, REAL, TEXT, WHOLE, Column, Holds

NEEDLES, GAPS, POSITIONS, QUESTIONS = Holds.NEEDLES, Holds.GAPS, Holds.POSITIONS, Holds.QUESTIONS
TEXTS = pa.list_(TEXT)

column = Column
checked = partial(Column, is_checked=True)
share = partial(checked, type=REAL, format="z.3f", is_share=True)
nats = partial(checked, type=REAL, format="z.2f")
keyword = partial(checked, type=TEXT, words="ours")
ours = partial(Column, type=TEXT, words="ours")
digest = partial(Column, type=TEXT, words="a digest")


def _of(parts: Holds | tuple[Holds, ...], *columns: Column, is_label_elsewhere: bool = False) -> list[Column]:
    parts = parts if isinstance(parts, tuple) else (parts,)
    return [replace(one, parts=parts, is_label_elsewhere=is_label_elsewhere) for one in columns]


# fmt: off
DECLARED = [
    keyword("task", meaning="the task that made the trial"),
    column("trial", TEXT, "a stable and unique id"),
    column("model", TEXT, "the model's name"),
    column("variant", TEXT, "the version of the model, or `base`"),
    ours("unit", meaning="the unit of work: one haystack or one question, with all its trials"),
    keyword("condition", meaning="how the long prompt was made"),
    digest("ids_sha256", meaning="16 hex digits of the SHA-256 of the prompt's ids, joined by commas"),
    column("haystack", WHOLE, "the seed, or the question. Intervals cluster on it", words="a digest"),
    checked("n_tokens", WHOLE, "the prompt's size. A needle trial counts its answer too"),
    checked("top_k", WHOLE, "the number of heads in which the share is taken", heading="heads"),
    nats("lp_short", meaning="the answer's log-probability in the short prompt"),
    nats("lp_long", meaning="the answer's log-probability in the long prompt"),
    nats("loss", meaning="what the long prompt costs the answer: `lp_short` less `lp_long`", heading="loss, nats"),
    share("share", meaning="the top heads' attention on the needle, from the last query token"),
    share("share_short", meaning="the same in the prompt that chose the heads"),
    share("share_sink", meaning="their attention on token 0"),
    share("share_answer", meaning="the share at the deciding token, in that row's own top heads"),
    checked("correct", FLAG, "whether the answer is right in the long prompt"),
    checked("correct_short", FLAG, "whether it is right in the short prompt"),
    checked("chat_template", FLAG, "whether the model's chat template was used"),
    column("has_attention", FLAG, "whether the trial has a row in `attention/`"),
    column("heads", pa.list_(pa.list_(WHOLE)), "the top heads as (layer, head) pairs, best first"),
    *_of(
        (NEEDLES, QUESTIONS),
        checked("length", WHOLE, "the tokens of filler, or for a question those of the whole prompt"),
        keyword("filler", meaning="what the prompt was filled with"),
        checked("depth", REAL, "where the needle or the gold lies, from 0 to 1"),
        digest("wording", meaning="`published`, or a digest of your own wording"),
        column("share_golds", pa.list_(REAL), "the share of each gold document or record, in the order of the hops"),
    ),
    *_of(
        (NEEDLES, POSITIONS, QUESTIONS),
        share("share_distractors", meaning="the top heads' attention on the distractors, other needles included"),
    ),
    *_of(
        NEEDLES,
        column("kind", TEXT, "the kind of needle"),
        column("key", TEXT, "the key that is asked about"),
        column("value", TEXT, "the needle's value, which is the answer"),
        column("preferred", TEXT, "where the answer is wrong, how the model's own begins, up to its first wrong token"),
        column("needle_start", WHOLE, "the needle's first token"),
        is_label_elsewhere=True,
    ),
    *_of(
        NEEDLES,
        column("seed", WHOLE, "the seed of the haystack"),
        checked("distractors", WHOLE, "the number of other records in the short prompt"),
        checked("needles", WHOLE, "the number of needles in the haystack"),
        checked("needle_index", WHOLE, "which of them is asked about, from 0"),
        checked("rivals", WHOLE, "the number of records that give the asked key another value"),
        keyword("rival_style", meaning="`plain` or `outdated` if the rivals were planted, and otherwise `none`"),
        keyword("prefers", meaning="with planted rivals, whose value the model gives: `needle`, `rival` or `neither`"),
        nats("lp_rival", meaning="with planted rivals, the log-probability of the likeliest one's value"),
        keyword("intervention", meaning="the heads that were steered: `none`, `top_heads` or `random_heads`"),
        column("target", TEXT, "what they were steered on: `needle` or `rivals`"),
        checked("dose", REAL, "what was added to their attention scores"),
        share("share_rivals", meaning="the top heads' attention on the rivals"),
        share("share_filler", meaning="their attention on the filler, which includes rivals that arose by chance"),
    ),
    *_of(
        (QUESTIONS, POSITIONS, GAPS),
        column("question", WHOLE, "the row's place in its file, from 0"),
        checked("empty", FLAG, "whether the reply gave nothing", heading="no answer"),
    ),
    *_of(
        (QUESTIONS, POSITIONS),
        column("output", TEXT, "the reply", heading="said"),
        column("finished", FLAG, "whether the reply ended before its limit"),
        checked("gold_first", FLAG, "whether the gold has more attention than any other document",
                heading="heads rank gold first", format=".0%"),
        checked("gold_first_short", FLAG, "the same in the prompt that chose the heads",
                heading="and in the short prompt", format=".0%"),
        ours("settings", meaning="the run's settings as JSON, which `replay` needs"),
    ),
    *_of(
        GAPS,
        checked("gap", WHOLE, "the tokens between the problem and its options"),
        checked("options", WHOLE, "the number of options"),
        column("answer", WHOLE, "the right option, from 1"),
        column("choice", WHOLE, "the option that the model chose"),
        is_label_elsewhere=True,
    ),
    *_of(
        POSITIONS,
        checked("size", WHOLE, "the number of items in the prompt"),
        checked("position", WHOLE, "the gold item's place among them, from 0. It is null where there is no gold"),
        checked("recall", FLAG, "whether the retrieved items hold the answer", format=".0%"),
        is_label_elsewhere=True,
    ),
    *_of(
        (Holds.TRACED, POSITIONS),
        ours("source", meaning="the document that the reply rests on, by its title or its first words. Without "
             "`keep_outputs` it is named as `item 3`. In a position task, it is where the distractors come from"),
        is_label_elsewhere=True,
    ),
    *_of(
        QUESTIONS,
        column("question_text", TEXT, "the question", heading="asked"),
        column("answers", TEXTS, "the row's answers"),
        column("expected", TEXT, "the same as one text"),
        column("choices", TEXTS, "the row's options"),
        digest("asked_sha256", meaning="a digest of the question, by which runs are paired"),
        digest("expected_sha256", meaning="a digest of the answers"),
        column("documents", WHOLE, "the number of documents"),
        column("golds", WHOLE, "the number of gold ones"),
        column("most_decoded", WHOLE, "the reply's limit, in tokens"),
        checked("reply_logged", FLAG, "whether the reply came from your logs"),
        ours("judge", meaning="`meaning`, `words` or `function NAME`. It is null under a published rule"),
        checked("score", REAL, "RULER's own score", format=".0%"),
        column("opening", TEXT, "the model's own words, after which `loss` scores the answer"),
        digest("scored_sha256", meaning="a digest of those words and of the answer as it is scored"),
        nats("loss_reply", meaning="the loss of the whole gold-alone reply"),
        share("share_words", meaning="attention on the answer's own words in the gold, at the deciding token"),
        share("share_words_short", meaning="the same with the gold alone, where those heads are chosen"),
        ours("top_document", meaning="the other document with the most attention",
             heading="most attended other document"),
        column("share_top_document", REAL, "its share", heading="its share", format="z.3f"),
        checked("source_traced", FLAG, "whether the reply's source was sought"),
        checked("source_is_gold", FLAG, "whether the source is a gold document"),
        column("source_sentence", TEXT, "the sentence of the source that the reply attends to most"),
        column("source_support",  REAL, "the nats that the reply loses without its source"),
        column("source_attention", REAL, "the reply's attention on its source"),
        checked("source_has_reply", FLAG, "whether the source holds the reply word for word"),
        column("documents_with_reply", WHOLE, "how many documents do"),
        column("sentences", TEXTS, "each sentence of a finished reply"),
        column("sentence_sources", TEXTS, "the source of each, or null"),
        column("shaded_prompt", TEXT, "for a reply that is not right, its prompt and its attention, for the report"),
    ),
    *_of(
        Holds.TRACED,
        ours("diagnosis", meaning="[why the reply is wrong](data.md#why-a-reply-is-wrong)"),
        checked("confidence", REAL, "the probability of the whole reply", format=".2g"),
        ours("evidence", meaning="whether the needle is the answer's `sentence` or the whole `document`"),
        is_label_elsewhere=True,
    ),
    *_of(
        Holds.SUPPORT,
        Column("sentence_verdicts", TEXTS, "for each of `sentences`: `supported`, `unsupported`, `contradicted` or "
               "`no_claim`", words="ours"),
        column("sentence_risks", pa.list_(REAL), "for each, the chance that people would not call it supported"),
        column("sentence_passages", TEXTS, "for each that is not supported, the documents' nearest sentence"),
        column("unsupported_sentences", WHOLE, "the number that are unsupported or contradicted",
               heading="unsupported"),
        column("documents_narrowed", FLAG, "whether the reader saw only the parts nearest the reply"),
    ),
    *_of(
        Holds.SUPPORT,
        checked("risk", REAL, "that chance for the whole reply", format=".0%"),
        is_label_elsewhere=True,
    ),
    *_of(
        Holds.REJUDGED,
        checked("verdict_by_judge", FLAG, "the judge's verdict"),
        checked("verdict_by_user", FLAG, "your own, which `correct` takes"),
    ),
    *_of(
        Holds.FIXES,
        ours("fix", meaning="the fix, or null. A fixed trial keeps the `length`, `size` and `position` it came from"),
        column("kept", pa.list_(WHOLE), "the documents that it asked with, by their places in your row from 0. Those "
               "of a `context` are its sentences, and padding or a new text is −1"),
        is_label_elsewhere=True,
    ),
    *_of(Holds.FIXES, checked("tokens_run", WHOLE, "the tokens of all the passes that a trial took", format=",.0f")),
    *_of(
        Holds.THOUGHTS,
        column("think", WHOLE, "the thought's budget"),
        column("thought", TEXT, "its text"),
        checked("thought_tokens", WHOLE, "the tokens that it used, which is 0 for an empty thought"),
        checked("thought_finished", FLAG, "whether the model ended the thought itself"),
        keyword("thought_outcome", meaning="`never_found` if the thought never states the answer, `found_then_lost` if "
                "it does and the answer is wrong, and otherwise `found`"),
        share("share_peak", meaning="the needle's highest share at any step of the thought"),
        share("share_copies", meaning="after the thought, the share of the needle and of the thought's copies of it"),
    ),
    *_of(
        Holds.COMPRESSION,
        ours("compressed_by", meaning="the cache policy, the quantization or the checkpoint, as it was typed"),
        checked("cache_kept", REAL, "the part of the context's cache that is left, in bytes, against 16 bits a number",
                format=".0%"),
        checked("needle_kept", REAL, "of the unchanged model's attention on the needle, in the top heads, the part "
                "that lies on tokens which were kept", format=".0%"),
        nats("lp_restored", meaning="the answer's log-probability with the needle's own keys and values given back"),
    ),
]
# fmt: on
COLUMNS = {one.name: one for one in DECLARED}

# In the analysis, `source` says where a position task's distractors come from. A reply's source goes by this name.
REPLY_SOURCE = "reply_source"
LABEL_PREFIX = "data_"  # goes before a label whose name is taken


def types_of(parts: Collection[Holds]) -> dict[str, pa.DataType]:
    """Give the schema of trials that hold these parts."""
    return {one.name: one.type for one in DECLARED if not one.parts or set(one.parts) & set(parts)}


def is_taken(name: str, columns: Collection[str]) -> bool:
    """Tell whether a label needs the prefix, in trials that have these columns."""
    is_ours_anywhere = name in COLUMNS and not COLUMNS[name].is_label_elsewhere
    return name in columns or is_ours_anywhere or name in (REPLY_SOURCE, "left_out") or name.startswith("share")
