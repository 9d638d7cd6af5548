"""The commands `replay`, `check` and `heads`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import attnshare
from attnshare.cli.options import Json, Loading, Model, with_loading_options
from attnshare.cli.terminal import say, say_json, say_table
from attnshare.options import LoadOptions


@with_loading_options(without=["config", "revision"])
def replay(
    loading: Loading,
    trials: Annotated[str, Argument(help="A result folder, or a table of trials.")],
    data: Annotated[Path | None, Option(help="The data file that the trials were measured on.")] = None,
    trial: Annotated[str | None, Option(help="Replay only the trial that has this id.", metavar="ID")] = None,
    show: Annotated[bool, Option("--show", help="Only print each prompt, with its spans marked.")] = False,
) -> None:
    """Measure stored trials again from their seeds or their data, and print one JSON line for each."""
    from attnshare.api.replay import open_replay

    opened = open_replay(trials, LoadOptions(**loading), data, trial)
    if show:
        for text in opened.shown():
            say(text)
    else:
        for row in opened.measured():
            say_json(row)


@with_loading_options()
def check(
    loading: Loading,
    model: Model,
    length: Annotated[int | None, Option(help="Give the memory for so many tokens.", show_default="the window")] = None,
    as_json: Json = False,
) -> None:
    """Say which engine path a model gets and why, how exact it is, which tokens are scored, and its memory."""
    facts = attnshare.check(model, length=length, **loading)
    if as_json:
        say_json(facts, indent=2)
        return
    say("Model:     {model} ({architecture}), revision {revision}".format(**facts))
    say(
        "Runs on:   {device}, {dtype}; {attention_layers} of {layers} layers attend, with {heads} heads".format(**facts)
    )
    say("Path:      {path}, because {reason}".format(**facts))
    if facts["attention_error"] is not None:
        say("Read-out:  within {attention_error:.1e} of eager attention, and {log_prob_error:.1e} nats".format(**facts))
    say(f"Opens:     {_tokens(facts['opening_tokens'])}")
    say(f"Scores:    {_tokens(facts['answer_tokens'])} in {facts['sample']!r}; {facts['deciding_token']!r} decides")
    if facts["chat_answer_tokens"]:
        say(f"In a chat: {_tokens(facts['chat_opening_tokens'])} ... {_tokens(facts['chat_closing_tokens'])}")
        say(f"           then scores {_tokens(facts['chat_answer_tokens'])}")
    say(f"Stops at:  {_tokens(facts['stop_tokens'])}")
    say(f"Window:    {facts['window']:,} tokens" if facts["window"] else "Window:    none (relative positions)")
    memory, weights = facts["memory_bytes"] / 1e9, facts["weight_bytes"] / 1e9
    say(f"Memory:    up to about {memory:.1f} GB at {facts['length']:,} tokens, of which the weights are {weights:.1f}")


@with_loading_options()
def heads(
    loading: Loading,
    model: Model,
    out: Annotated[Path, Option(help="Write the files into this folder.")],
) -> None:
    """Find the heads that must keep their cache, and write them as DuoAttention and HeadKV read them."""
    table = attnshare.heads(model, out=out, **loading)
    rows = [[str(row.layer), str(row.head), str(row.kv_head), f"{row.score:.3f}"] for row in table.head(8).itertuples()]
    say_table("The heads that retrieve most", ("layer", "head", "key-value head", "score"), rows)
    say(f"Files: {out}")


def _tokens(tokens: list[str]) -> str:
    """Write tokens on one line. Of a long list, only the ends are shown."""
    shown = tokens if len(tokens) <= 12 else [*tokens[:6], f"({len(tokens) - 10} more)", *tokens[-4:]]
    return " ".join(token.replace("\n", "\\n") for token in shown) or "no special token"
