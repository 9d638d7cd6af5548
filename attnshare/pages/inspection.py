"""Write an inspection as a page, with its conflicts and its view."""

from pathlib import Path

from attnshare.inspection.result import Inspection, findings, ranked_chunks
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.pages.html import script_hash, script_named, write_page
from attnshare.pages.view import reply_view


def write_inspection(found: Inspection, tokenizer: PromptTokenizer, out: Path) -> None:
    replied = found._answer.replied
    assert replied.steps
    steps, ids, log_probs = replied.steps, replied.decoded, replied.decoded_log_probs
    if thought := replied.thought:
        steps, ids, log_probs = steps.after(thought.steps), thought.ids + ids, thought.log_probs + log_probs
    prompt_tokens = tokenizer.token_texts(found._answer.tokens.ids[: steps.watched.shape[1]])
    n_thought = len(ids) - len(replied.decoded)
    write_page(
        "inspection.html",
        out,
        found=found,
        name_of=found._name_of,
        findings=findings(found),
        ranked=ranked_chunks(found),
        groups={"Conflict": found._conflicts.groups, "Possible conflict": found._conflicts.possible},
        view=reply_view(prompt_tokens, tokenizer.token_texts(ids), steps.watched, log_probs, n_thought),
        script_hash=script_hash(script_named("view.js")),
    )
