"""What `check` says of a model's tokenizer, and the size of a model whose weights are not loaded."""

from typing import Any

import torch

from attnshare.model.loading import Checkpoint, loader
from attnshare.model.tokenizer import PromptTokenizer

SAMPLE, SAMPLE_ANSWER = "The secret code of the river is", "4821"


def describe_tokenizer(tokenizer: PromptTokenizer) -> dict[str, Any]:
    def names(ids: Any) -> list[str]:
        return list(tokenizer.tokenizer.convert_ids_to_tokens(list(ids)))

    def scored(chat: bool) -> tuple[int, ...]:
        text = tokenizer.framed([SAMPLE], chat)
        (answer,) = tokenizer.tokens(text, [tokenizer.gap(text, chat) + SAMPLE_ANSWER]).answers
        tokenizer.require_known(answer, SAMPLE_ANSWER)
        return answer

    answer, chat = scored(False), tokenizer.chats(None)
    return {
        "opening_tokens": names(tokenizer.frame(False)[0]),
        "sample": f"{SAMPLE} {SAMPLE_ANSWER}",
        "answer_tokens": names(answer),
        "deciding_token": names(answer)[tokenizer.deciding(answer)],
        "chat_opening_tokens": names(tokenizer.frame(True)[0]) if chat else None,
        "chat_closing_tokens": names(tokenizer.frame(True)[1]) if chat else None,
        "chat_answer_tokens": names(scored(True)) if chat else None,
        "stop_tokens": names(sorted(tokenizer.end_of_turn)),
    }


def attention_heads(config: Any) -> list[tuple[int, int]]:
    """Every (layer, head), as far as the config tells."""
    text = config.get_text_config()
    kinds = getattr(text, "layer_types", None) or ["attention"] * text.num_hidden_layers
    layers = [layer for layer, kind in enumerate(kinds) if "attention" in kind and "linear" not in kind]
    heads = vars(text).get("num_attention_heads") or text.num_attention_heads
    return [(layer, head) for layer in layers for head in range(heads)]


def skeleton(checkpoint: Checkpoint, trust_remote_code: bool) -> Any:
    """The model's shapes, with no memory behind them."""
    with torch.device("meta"):
        return loader(checkpoint.config).from_config(checkpoint.config, trust_remote_code=trust_remote_code)
