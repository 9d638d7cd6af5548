"""Check chat templates on two tiny models: one that never thinks, and one that opens a thought by itself.

python -m experiments.chat_templates TEMPLATE.jinja...
"""

import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import attnshare
from attnshare.model.chat import SAMPLE_QUESTION, Chat
from experiments.random_models import tiny_tokenizer

MESSAGES = [{"role": "user", "content": SAMPLE_QUESTION}]


def model_with(template: str, thinks_by_itself: bool) -> attnshare.Model:
    """Make a random model. One that thinks by itself finds the words that open a thought likely everywhere."""
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = template
    chat = Chat("tiny", tokenizer)
    opening = chat.marks.opened.removeprefix(chat.cue).strip() if chat.marks else ""
    is_rigged = thinks_by_itself and opening and chat.marks and chat.marks.opened.startswith(chat.cue)
    if is_rigged:
        tokenizer.add_tokens([opening])
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = AutoConfig.for_model("phi", vocab_size=len(tokenizer), max_position_embeddings=8192, **shape)
    model: Any = AutoModelForCausalLM.from_config(config)
    if is_rigged:
        model.lm_head.bias.data[tokenizer.convert_tokens_to_ids(opening)] = 20
    return attnshare.Model(model, tokenizer=tokenizer)


def faults_of(template: str) -> list[str]:
    plain, thinking = model_with(template, thinks_by_itself=False), model_with(template, thinks_by_itself=True)
    chat = plain.prompt_tokenizer.chat
    marks = chat.marks
    faults = []
    if marks and not marks.closing.strip().endswith(thinking.prompt_tokenizer.chat.turn.after.strip()[-5:]):
        faults.append("the thought of a model that thinks is not closed")
    # A template that opens a thought is for a model that thinks. One that closes it may still owe the reply's mark.
    has_thought = marks and chat.cue.startswith(marks.opened.rstrip())
    own = plain.prompt_tokenizer.alone(chat.turn.before + SAMPLE_QUESTION + chat.cue, specials=True)
    if not has_thought and plain.prompt(MESSAGES).ids != own:
        faults.append("a model that does not think gets other tokens than the template's")
    if chat.marks and plain.generate(plain.prompt(MESSAGES, think=8), 2, heads=[(0, 0)]).thought_finished is None:
        faults.append("a budget gives no thought")
    return faults


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        print(f"{path.name}: {'; '.join(faults_of(path.read_text(encoding='utf-8'))) or 'right'}")
