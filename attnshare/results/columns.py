"""The columns of a table of trials, with their types. Any column that has no meaning for the analysis is a label."""

import pyarrow as pa

TEXT, WHOLE, REAL, FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
OF_EVERY_TASK = {
    **dict.fromkeys(["task", "trial", "model", "variant", "unit", "condition", "ids_sha256"], TEXT),
    **dict.fromkeys(["haystack", "n_tokens", "top_k"], WHOLE),
    **dict.fromkeys(["lp_short", "lp_long", "loss", "share", "share_short", "share_sink", "share_answer"], REAL),
    **dict.fromkeys(["correct", "correct_short", "chat_template", "has_attention"], FLAG),
    "heads": pa.list_(pa.list_(WHOLE)),
}

OF_THOUGHTS = {  # only a run with a budget for thoughts has these
    **dict.fromkeys(["think", "thought_tokens"], WHOLE),
    **dict.fromkeys(["share_peak", "share_copies"], REAL),
    **dict.fromkeys(["thought", "thought_outcome"], TEXT),
    "thought_finished": FLAG,
}

# The analysis reads these from any table, ours or somebody else's.
SHARES = {"share", "share_short", "share_distractors", "share_filler", "share_sink", "share_rivals", "share_answer"}
SHARES |= {"share_words", "share_words_short", "share_peak", "share_copies"}
REALS = SHARES | {"loss", "lp_short", "lp_long", "lp_rival", "depth", "dose", "score", "loss_reply"}
COUNTS = {"length", "n_tokens", "distractors", "needles", "needle_index", "rivals", "top_k", "thought_tokens"}
FLAGS = {"correct", "correct_short", "retokenized", "chat_template", "empty", "gold_first", "gold_first_short"}
FLAGS |= {
    "source_is_gold",
    "source_has_reply",
    "source_traced",
    "verdict_by_judge",
    "verdict_by_user",
    "thought_finished",
    "reply_logged",
}
KEYWORDS = {"task", "condition", "filler", "intervention", "rival_style", "prefers", "thought_outcome"}
COMMON = REALS | COUNTS | FLAGS | KEYWORDS | {"seed", "target", "judge"}
RESERVED = COMMON | {
    "tokens_run",
    "reply_source",
    "left_out",
    *OF_THOUGHTS,
}  # a label of one of these names gets the prefix

# These have a meaning only in the trials of a task that declares this design. Elsewhere they are labels.
OF_DESIGN = {"length": (), "gap": ("gap", "options", "choice"), "position": ("size", "position", "source", "recall")}
# These have a meaning only in a trial that has the column they are listed under. Users' older labels may share a name.
WITH_COLUMN = {"source_traced": ("diagnosis", "confidence", "evidence"), "tokens_run": ("fix",)}
# In the analysis, `source` says where a position task's distractors come from. A reply's source goes by this name.
REPLY_SOURCE = "reply_source"
LABEL_PREFIX = "data_"  # goes before a label whose name is taken
