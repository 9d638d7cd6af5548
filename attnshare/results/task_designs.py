"""The conditions of attnshare's own tasks.

A folder's record declares its task's conditions. These serve the trials that come without a record: a DataFrame, or
somebody else's table.
"""

from attnshare.results.conditions import Condition, Declaration

NEEDLE = "needle"  # the task of an experiment or a table that names none
PUBLISHED_CONDITION = "competing"  # the only one in the study's regression
LITERAL = "literal"  # the published kind of needle
KIND_NAMES = (LITERAL, "latent", "two_hop", "updated")
ORDERED_KINDS = ("updated",)  # the last value is the right one, so a rival must come before the needle

# Each of the first four adds one cause of loss to the one before it.
NEEDLE_CONDITIONS = (
    Condition(
        "masked",
        "The filler is there, and hidden from attention: the needle is far away, and nothing competes with it.",
        phrase="masked filler",
        cause="distance",
        colour=2,
    ),
    Condition(
        "neutral",
        "The filler is visible, and looks nothing like the needle.",
        phrase="neutral filler",
        role="calm",
        cause="dilution",
        colour=0,
    ),
    Condition(
        "lookalike",
        "The filler is records like the needle, about other keys.",
        phrase="lookalike filler",
        headline=1,
        cause="look-alikes",
        colour=4,
    ),
    Condition(
        "conflict",
        "Look-alike records, and one that gives the asked key another value. A perfect reader is right half the time, "
        "so the usable length accepts either value, and the cost leaves out ln 2 nats.",
        phrase="conflict filler",
        cause="a conflicting record",
        rivals=1,
        colour=1,
    ),
    Condition(
        "competing",
        "The filler is records like the needle. About 1 in 51 gives the asked key another value: a rival.",
        phrase="competing filler",
        role="busy",
        headline=3,
        colour=3,
    ),
)
ORACLE = Condition("oracle", "The gold documents alone. This is the short prompt.", is_baseline=True, role="gold_alone")
CLOSED_BOOK = Condition(
    "closed_book", "The question with no documents.", label="closed-book", is_baseline=True, role="no_context"
)
POSITION_CONDITIONS = (
    CLOSED_BOOK,
    ORACLE,
    Condition(
        "standard",
        "The gold item at each position among the others, with the question last.",
        role="swept",
        colour=7,
    ),
    Condition(
        "query_aware", "The same, with the question before the items too.", "query-aware", role="swept", colour=8
    ),
    Condition("retrieved", "The passages that a retriever ranks first, which may lack the answer.", role="retrieved"),
)
GAP_CONDITIONS = (
    Condition(
        "masked",
        "The gap is there, and hidden from attention: the problem is far away, and nothing competes with it.",
        phrase="masked filler",
        role="gap_control",
        colour=2,
    ),
    Condition("text", "The gap is visible, unrelated text.", colour=0),
    Condition("whitespace", "The gap is visible spaces.", colour=9),
)
EXAMPLE_CONDITIONS = (
    Condition("given", "Each row as it stands in the data.", role="as_given", colour=5),
    ORACLE,
    CLOSED_BOOK,
    Condition(
        "masked",
        "The padding is there, and hidden from attention: the gold is far away, and no padding competes with it.",
        phrase="masked filler",
        colour=2,
    ),
    Condition(
        "padded",
        "The row, with other rows' passages added up to the length.",
        phrase="padding",
        headline=2,
        colour=6,
    ),
)

DECLARATIONS = {
    NEEDLE: Declaration(NEEDLE_CONDITIONS, ("length",)),
    **dict.fromkeys(
        ["key_value", "multi_document"], Declaration(POSITION_CONDITIONS, ("size", "position"), "position")
    ),
    "multiple_choice": Declaration(GAP_CONDITIONS, ("gap",), "gap"),
    "examples": Declaration(EXAMPLE_CONDITIONS, ("length",)),
}
