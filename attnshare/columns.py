"""The columns of a table of trials that have a meaning for the analysis, by their types. Any other is a label."""

SHARES = {"share", "share_short", "share_distractors", "share_filler", "share_sink", "share_rivals", "share_answer"}
REALS = SHARES | {"loss", "lp_short", "lp_long", "lp_rival", "depth", "dose", "score"}
COUNTS = {"length", "n_tokens", "distractors", "needles", "needle_index", "rivals", "top_k"}
FLAGS = {"correct", "correct_short", "retokenized", "chat_template", "empty", "gold_first", "gold_first_short"}
KEYWORDS = {"task", "condition", "filler", "intervention", "rival_style", "prefers"}
COMMON = REALS | COUNTS | FLAGS | KEYWORDS | {"seed", "target", "judge"}

# These have a meaning only in the trials of a task that declares this design. Elsewhere they are labels.
OF_DESIGN = {"length": (), "gap": ("gap", "options", "choice"), "position": ("size", "position", "source", "recall")}
LABEL_PREFIX = "data_"  # goes before a label whose name is taken
