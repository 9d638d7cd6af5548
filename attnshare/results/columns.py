"""The columns of a table of trials that have a meaning for the analysis, by their types. Any other is a label."""

SHARES = {"share", "share_short", "share_distractors", "share_filler", "share_sink", "share_rivals", "share_answer"}
SHARES |= {"share_words", "share_words_short"}
REALS = SHARES | {"loss", "lp_short", "lp_long", "lp_rival", "depth", "dose", "score"}
COUNTS = {"length", "n_tokens", "distractors", "needles", "needle_index", "rivals", "top_k"}
FLAGS = {"correct", "correct_short", "retokenized", "chat_template", "empty", "gold_first", "gold_first_short"}
FLAGS |= {"source_is_gold", "source_has_reply", "source_traced"}
KEYWORDS = {"task", "condition", "filler", "intervention", "rival_style", "prefers"}
COMMON = REALS | COUNTS | FLAGS | KEYWORDS | {"seed", "target", "judge"}

# These have a meaning only in the trials of a task that declares this design. Elsewhere they are labels.
OF_DESIGN = {"length": (), "gap": ("gap", "options", "choice"), "position": ("size", "position", "source", "recall")}
# These have a meaning only in a trial that has the column they are listed under. Users' older labels may share a name.
WITH_COLUMN = {"source_traced": ("diagnosis", "confidence", "evidence"), "tokens_run": ("fix",)}
# In the analysis, `source` says where a position task's distractors come from. A reply's source goes by this name.
REPLY_SOURCE = "reply_source"
LABEL_PREFIX = "data_"  # goes before a label whose name is taken
