"""Run answers and replies that cross longrope's switch, as transformers' `generate` does.

Longrope chooses its frequencies by the length so far. So each token is predicted with the short ones until the text
before it passes the switch. From then on, every earlier key is rotated anew.
"""

from collections.abc import Callable, Sequence

from attnshare.engine.branch import Branch

Run = Callable[[Sequence[Branch]], None]


def run_across_switch(branches: Sequence[Branch], switch: int, run: Run, run_without_cache: Run) -> None:
    starting_short = [branch for branch in branches if len(branch.prompt.ids) <= switch]
    replies = [branch for branch in starting_short if branch.decodes and branch.prompt.n_tokens > switch]
    answers = [branch for branch in starting_short if branch.tail.stop > switch]
    openings = [_up_to(switch, branch) for branch in answers]
    if replies:
        run_without_cache(replies)
    run([*(branch for branch in branches if branch not in replies), *openings])
    for branch, opening in zip(answers, openings, strict=True):
        _take_over(branch, opening, switch)


def _up_to(switch: int, branch: Branch) -> Branch:
    """Make a branch of those tokens of an answer that are predicted before the switch."""
    answer = branch.answer[: switch - branch.last_query]
    return Branch(branch.prompt, branch.hooks, answer, is_read=branch.is_read)


def _take_over(branch: Branch, opening: Branch, switch: int) -> None:
    """Replace a branch's results before the switch by those of its opening."""
    n_tokens = len(opening.answer)
    branch.token_log_probs[:n_tokens] = opening.token_log_probs
    branch.top_tokens[:n_tokens] = opening.top_tokens
    for number, rows in enumerate(branch.prompt.rows_read):
        if rows.stop <= switch and branch.mass is not None and opening.mass is not None:
            branch.mass[number] = opening.mass[number]
        if rows.stop <= switch and number in opening.attention:
            branch.attention[number] = opening.attention[number]
