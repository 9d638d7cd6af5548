"""What `check` says about a model's tokenizer: its special tokens, and the tokens on which an answer is scored."""

from collections.abc import Iterable
from typing import Any

from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Ids

SAMPLE, SAMPLE_ANSWER = "The secret code of the river is", "4821"


def describe_tokenizer(tokenizer: PromptTokenizer) -> dict[str, Any]:
    def names(ids: Iterable[int]) -> list[str]:
        return list(tokenizer.tokenizer.convert_ids_to_tokens(list(ids)))

    def sample_answer(chat: bool) -> Ids:
        text = tokenizer.framed([SAMPLE], chat)
        (answer,) = tokenizer.tokens(text, [tokenizer.gap(text, chat) + SAMPLE_ANSWER]).answers
        tokenizer.require_known(answer, SAMPLE_ANSWER)
        return answer

    answer = sample_answer(chat=False)
    has_chat = tokenizer.uses_chat(None)
    return {
        "opening_tokens": names(tokenizer.surrounding(chat=False)[0]),
        "sample": f"{SAMPLE} {SAMPLE_ANSWER}",
        "answer_tokens": names(answer),
        "deciding_token": names(answer)[tokenizer.deciding(answer)],
        "chat_opening_tokens": names(tokenizer.surrounding(chat=True)[0]) if has_chat else None,
        "chat_closing_tokens": names(tokenizer.surrounding(chat=True)[1]) if has_chat else None,
        "chat_answer_tokens": names(sample_answer(chat=True)) if has_chat else None,
        "stop_tokens": names(sorted(tokenizer.end_of_turn)),
    }
