from dataclasses import astuple

import pytest

from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import indices
from attnshare.tasks.needle.haystack import Haystack
from attnshare.tasks.needle.recipe import Recipe
from attnshare.tasks.needle.wording import NeedleWording
from tests.models import CHAT, tiny_tokenizer


def encode(tokenizer, parts, chat):
    return tokenizer.tokens(tokenizer.framed(parts, chat))


@pytest.mark.parametrize(("bos", "chat", "count"), [(True, False, 1), (True, True, 1), (False, False, 0)])
def test_there_is_one_bos_at_most_and_it_comes_first(bos, chat, count):
    tokenizer = PromptTokenizer("tiny", tiny_tokenizer(bos))
    needle = Haystack(tokenizer, NeedleWording(), Recipe(0, 50, "competing", "records"), chat).long(0).ids
    for ids in (needle, encode(tokenizer, ["some text"], chat).ids):
        assert ids.count(1) == ids[:1].count(1) == count


def test_a_chat_prompt_has_the_tokens_of_apply_chat_template(tokenizer):
    turns = [{"role": "user", "content": "the secret code"}]
    expected = tokenizer.tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
    assert list(encode(tokenizer, ["the ", ("secret", "a"), " code"], chat=True).ids) == expected


@pytest.mark.parametrize("chat", [False, True])
def test_a_span_is_found_by_offset_where_its_text_occurs_twice(tokenizer, chat):
    ids, spans, *_ = astuple(encode(tokenizer, ["the apple and the ", ("apple", "a"), " river"], chat))
    (token,) = indices(spans["a"])
    assert tokenizer.decode(ids[token : token + 2]) == " apple river"


def test_the_name_of_a_special_token_in_a_document_stays_text(tokenizer):
    ids = encode(tokenizer, ["one </s> two"], chat=True).ids
    assert ids.count(2) == 1 and "one </s> two" in tokenizer.decode(ids)


def test_a_template_that_prints_the_date_prints_a_fixed_one():
    tokenizer = PromptTokenizer("tiny", tiny_tokenizer(chat="{{ strftime_now('%d %b %Y') }}" + CHAT))
    assert tokenizer.decode(tokenizer.surrounding(True)[0]).startswith("01 Jan 2025")


@pytest.mark.parametrize(
    ("template", "ending"),
    [
        (CHAT + "{% if add_generation_prompt %}<think>{% endif %}{# </think> #}", "<think>\n</think>\n\n"),
        (CHAT + "{% if add_generation_prompt and enable_thinking is false %}[no thought]{% endif %}", "[no thought]"),
        (CHAT.replace("{{ m.role }}: ", "{{ m.role }}:[final]"), "assistant:[final]"),
    ],
)
def test_a_thinking_template_ends_where_the_answer_starts(template, ending):
    tokenizer = PromptTokenizer("tiny", tiny_tokenizer(chat=template))
    assert tokenizer.decode(tokenizer.surrounding(True)[1]).endswith(ending)
