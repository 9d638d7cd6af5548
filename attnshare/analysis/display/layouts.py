"""The title and the columns of each table as people read it, and the heading of each column."""

HEADINGS = {
    "r2": "R²",
    "r2_added": "R² over condition",
    "r2_share": "R², log(1/share)",
    "r2_length": "R², log length",
    "r2_difference": "difference",
    "r2_answer": "R², deciding token",
    "r2_gain": "gain",
    "r2_ratio": "R², log share ratio",
    "r2_ratio_difference": "ratio over length",
    "r2_all_heads": "R², all heads",
    "r2_all_heads_answer": "all heads, deciding token",
    "r2_softplus": "R², softplus",
    "r2_softplus_answer": "softplus, deciding token",
    "n_heads": "heads",
    "plain_accuracy": "plain",
    "unfinished_thoughts": "unfinished",
    "empty_thoughts": "empty",
    "loss_difference": "difference",
    "loss_distance": "mean distance of a bin",
    "known": "questions",
    "differs_in": "clearly differs in",
    "accuracy_surest_half": "on the surest half",
    "accuracy_over_bm25": "over BM25, points",
    "base_length": "base taken at",
    "auroc": "AUROC",
    "auroc_answer": "AUROC, deciding token",
    "published_r2": "published R²",
    "published_r2_share": "published, share",
    "published_r2_length": "published, length",
    "n": "trials",
    "top_k": "heads",
    "loss": "loss, nats",
    "cost": "cost, nats",
    "loss_change": "loss change, nats",
    "lp_long_change": "log-probability change",
    "empty": "no answer",
    "surprise": "−log p(answer)",
    "ambiguity": "perfect reader",
    "gold_first": "heads rank gold first",
    "gold_first_short": "and in the short prompt",
    "remaining": "effect left after share",
    "accuracy_p": "p, accuracy",
    "loss_p": "p, loss",
    "base_accuracy": "base",
    "failing_length": "fails at",
    "failing_accuracy": "accuracy there",
    "share_right": "share, if right",
    "share_wrong": "share, if wrong",
    "share_top_document": "its share",
    "top_document": "most attended other document",
    "question_text": "asked",
    "output": "said",
}
OUTCOMES = "n accuracy score loss share"
PAIRED = (
    "reference condition pairs accuracy_change loss_change lp_long_change share_change accuracy_over_control differs_in"
)
# Each table's title and columns, with the most wanted table first. BY stands for the label of --by.
LAYOUTS = {
    "by": ("By label", f"condition BY {OUTCOMES}"),
    "fixes": (
        "Each fix against the plain prompt, paired",
        "condition size variant n accuracy accuracy_change gap_recovered accuracy_over_bm25 tokens_run",
    ),
    "thoughts": (
        "What a thought gains, paired, and where wrong answers were lost",
        "condition n thought_tokens accuracy plain_accuracy accuracy_change never_found found_then_lost "
        "unfinished_thoughts empty_thoughts",
    ),
    "variants": ("Each variant against its reference, paired", f"variant {PAIRED.replace(' loss_change', '')}"),
    "lengths": ("By condition and length", "condition length n accuracy score published_accuracy loss share"),
    "planted_rivals": (
        "By planted rivals",
        "condition length rival_style rivals n accuracy prefers_rival loss surprise ambiguity",
    ),
    "doses": (
        "By dose; changes are paired with the unsteered trials",
        "condition planted target intervention dose n accuracy accuracy_change loss_change share",
    ),
    "gaps": ("By gap", "condition gap n empty accuracy published_accuracy accuracy_change loss share"),
    "positions": (
        "By position; changes are paired with the first position",
        "condition size position n accuracy accuracy_change loss share",
    ),
    "retrieved": ("By passages retrieved", "size n accuracy recall"),
    "regression": (
        "Does the share or the length predict the loss?",
        "condition size BY known n r2_share published_r2_share r2_ratio r2_length published_r2_length "
        "r2_difference slope",
    ),
    "usable": (
        "Usable length: where accuracy falls to 85% of the base",
        "condition rival_style planted n usable_length base_accuracy base_length",
    ),
    "questions": (
        "The worst questions",
        "condition length question_text expected output diagnosis source confidence loss share",
    ),
    "diagnoses": ("Why replies are wrong", "condition length diagnosis n part"),
    "agreement": ("The judge against your own verdicts", "n agreed too_strict too_lenient"),
    "confidence": ("Confidence as a warning of a wrong reply", "condition n auroc accuracy accuracy_surest_half"),
    "hops": ("Each gold document's share", "condition hop n share share_right share_wrong"),
    "position_effect": (
        "Best position against worst, tested by permutation",
        "condition size accuracy_gap accuracy_p loss_gap loss_p remaining gold_first gold_first_short",
    ),
    "causes": ("What each cause adds to the loss", "length cause n cost share"),
    "models": ("Each model against the first, paired", f"model {PAIRED}"),
    "deciding": (
        "The share as a predictor of loss, and of a wrong answer",
        "condition known n r2 r2_answer r2_gain r2_softplus r2_softplus_answer r2_all_heads r2_all_heads_answer "
        "auroc auroc_answer",
    ),
    "thought_fits": ("Each share as a predictor, after a thought", "predictor n r2 r2_gain auroc"),
    "written": ("The loss on what some heads write, held out", "condition chosen_by n_heads n r2 r2_softplus"),
    "published_bins": (
        "Our loss against the study's, at the same share",
        "n loss published_loss loss_difference loss_distance",
    ),
    "rivals": ("By number of rivals", "condition rivals n accuracy loss"),
    "rivals_by_length": ("By number of rivals and length", "length rivals n loss published_loss"),
    "fits": (
        "Loss regressed on each predictor",
        "condition rival_style intervention target dose size length BY known predictor "
        "n r2 published_r2 slope published_slope r2_added",
    ),
    "within": ("Loss on log(1/share), within one length", "condition rival_style length BY n r2 slope"),
    "published_gaps": ("Published, with a masked gap", "gap accuracy"),
    "heads": ("The heads that are chosen most often", "layer head chosen"),
}
