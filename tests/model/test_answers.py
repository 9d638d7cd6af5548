"""An answer is scored on the tokens that the tokenizer gives the whole text, whatever its kind and the script."""

from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

import attnshare
from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.tasks.needle import filler
from attnshare.tasks.needle.haystack import Haystack
from attnshare.tasks.needle.recipe import Recipe
from attnshare.tasks.needle.wording import KEYS, NeedleWording
from attnshare.tasks.position.multi_document import MultiDocument
from tests.models import CHAT, batch, generated, tiny, tiny_tokenizer
from tests.samples import gold_only, prompts_of

WORDS = ["code", "is", "Oslo", "clé", "код", "密码", "是", "رمز", "x", "Answer"]
LINKS = ["", " ", "=", ": ", "_", "\n", '"']
TEMPLATES = [
    None,
    CHAT,
    "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% endif %}",
]
KINDS = ["byte-level", "metaspace", "prepend", "no prepend", "wordpiece"]


@cache
def trained(kind, template=None, opening="<s>"):
    specials = ["<pad>", "<s>", "</s>", "<unk>", "<|user|>", "<|assistant|>", "[gMASK]"]
    tokenizer = Tokenizer(models.WordPiece(unk_token="<unk>") if kind == "wordpiece" else models.BPE(unk_token="<unk>"))
    options = {"vocab_size": 420, "special_tokens": specials, "show_progress": False}
    if kind == "byte-level":
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
        options["initial_alphabet"] = pre_tokenizers.ByteLevel.alphabet()
    elif kind == "wordpiece":
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = decoders.WordPiece()
    elif kind == "prepend":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        tokenizer.decoder = decoders.Metaspace()
    else:
        scheme = "first" if kind == "metaspace" else "never"
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
        tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
    text = [f"{a}{link}{b}{link}{i}{i + 1}." for i, a in enumerate(WORDS) for b in WORDS for link in LINKS]
    trainer = (trainers.WordPieceTrainer if kind == "wordpiece" else trainers.BpeTrainer)(**options)
    tokenizer.train_from_iterator(
        [*text, NeedleWording().prefix, NeedleWording().question, "user assistant; {} QW", *KEYS], trainer
    )
    tokens = [(name, specials.index(name)) for name in specials]
    tokenizer.post_processor = processors.TemplateProcessing(single=f"{opening} $A", special_tokens=tokens)
    names = dict(zip(["pad_token", "bos_token", "eos_token", "unk_token"], specials, strict=False))
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template, **names)


MODEL = tiny(num_hidden_layers=1)
phrases = st.lists(st.tuples(st.sampled_from(WORDS), st.sampled_from(LINKS)), min_size=1, max_size=4).map(
    lambda pairs: "".join(word + link for word, link in pairs)
)


@cache
def opened(kind, template):
    return attnshare.Model(MODEL, tokenizer=trained(kind, template))


@settings(max_examples=150)
@given(
    st.sampled_from(KINDS),
    st.sampled_from(TEMPLATES),
    phrases,
    st.sampled_from(LINKS),
    st.sampled_from([*WORDS, "4821", "☃"]),
)
def test_any_answer_has_the_tokens_of_the_whole_text_and_correct_is_greedy_decoding(kind, template, text, link, word):
    model, answer = opened(kind, template), link + word
    messages = [{"role": "user", "content": text}]
    rendered = (
        model.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False) if template else text
    )
    whole = model.tokenizer(rendered + answer, add_special_tokens=not template)["input_ids"]
    try:
        prompt = model.prompt(messages if template else text, answers=[answer])
    except AttnshareError as error:
        assert "has no tokens for the answer" in str(error) and model.tokenizer.unk_token_id in whole
        return
    (scored,) = prompt.answers
    assert list(prompt.ids + scored) == whole
    greedy = generated(MODEL, prompt.ids, len(scored))
    reading, forced = model.read([prompt, type(prompt)("greedy", prompt.ids, answers=(greedy,))])
    assert reading.top1 == (greedy == scored,) and forced.top1 == (True,)
    with torch.no_grad():
        log_probs = MODEL(batch(whole)).logits[0, len(prompt.ids) - 1 : -1].log_softmax(-1)
    assert reading.log_probs[0] == pytest.approx(float(log_probs[range(len(scored)), scored].sum()), abs=1e-4)


@settings(max_examples=80)
@given(st.sampled_from(KINDS), st.sampled_from(TEMPLATES), phrases, st.sampled_from(LINKS), st.integers(0, 99))
def test_a_needles_value_is_scored_as_it_follows_its_question(kind, template, words, link, seed):
    trained_tokenizer, lead = trained(kind, template), f"{words}{{key}}={link}"
    wording = NeedleWording(needle=lead + "{value};", question=f"x? Answer: {lead}" if template else lead)
    haystack = Haystack(
        PromptTokenizer("t", trained_tokenizer), wording, Recipe(seed, 30, "competing", "records"), bool(template)
    )
    fact, prompt = haystack.facts[0], haystack.long(0)
    said = lead.format(key=fact.key) + str(fact.value)
    if template:
        turns = [{"role": "user", "content": "x?"}, {"role": "assistant", "content": said}]
        whole = trained_tokenizer.apply_chat_template(turns, continue_final_message=True)["input_ids"]
    else:
        whole = trained_tokenizer(f"\n{said}")["input_ids"]
    n = len(prompt.answers[0]) + 2
    assert list(prompt.ids + prompt.answers[0])[-n:] == whole[-n:]


@pytest.mark.parametrize(
    ("needle", "question", "gap"),
    [
        (NeedleWording().needle, NeedleWording().question, " "),
        ("code_{key}={value};", "code_{key}=", ""),
        ("{key}的密码是{value}。", "问题：{key}的密码是什么？答案：", ""),
        ("code_{key}={value};", "What is code_{key}? Answer:", " "),
        ('{key} = "{value}"', "{key} =", ' "'),
        ("{key}: {value}", "What is {key}?\n", ""),
    ],
)
def test_what_stands_before_the_value_follows_the_wording(needle, question, gap):
    assert NeedleWording(needle=needle).gap("a", question.format(key="a")) == gap


def test_a_reply_is_scored_as_the_template_writes_it(tmp_path):
    trained_tokenizer = trained("metaspace", TEMPLATES[2])
    task, tokenizer = (
        MultiDocument(data=gold_only(tmp_path), sizes=[2], trials=1),
        PromptTokenizer("t", trained_tokenizer),
    )
    _, _, prompt = next(prompts_of(task, tokenizer))
    (answer,) = prompt.answers
    assert "".join(trained_tokenizer.convert_ids_to_tokens(answer)) == "Ada"


@pytest.mark.parametrize("opening", ["[gMASK] <s>", "</s>"])
def test_a_prompt_opens_with_whatever_the_tokenizer_puts_there(opening):
    trained_tokenizer = trained("byte-level", None, opening)
    expected = trained_tokenizer.convert_tokens_to_ids(opening.split())
    model = attnshare.Model(MODEL, tokenizer=trained_tokenizer)
    needle = Haystack(model.prompt_tokenizer, NeedleWording(), Recipe(0, 9, "competing", "records")).long(0)
    for prompt in (needle, model.prompt("code"), model.prompt(opening.replace(" ", "") + "code")):
        assert [token for token in prompt.ids if token < 7] == expected == list(prompt.ids[: len(expected)])
    assert attnshare.check(model)["opening_tokens"] == opening.split()


@given(st.sampled_from([*KINDS, "tiny"]), st.integers(0, 2**32), st.integers(0, 200))
def test_filler_from_recurring_halves_equals_filler_tokenized_whole(kind, seed, n):
    tokenizer = opened(kind, None).prompt_tokenizer if kind != "tiny" else TINY
    assert (filler._halves(tokenizer, NeedleWording().needle, KEYS) is None) == (kind in ("prepend",))
    quick = filler.record_filler(tokenizer, NeedleWording(), KEYS, seed, n)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(filler, "_halves", lambda *_: None)
        whole = filler.record_filler(tokenizer, NeedleWording(), KEYS, seed, n)
    assert (quick.ids, list(quick.records())) == (whole.ids, list(whole.records()))


TINY = PromptTokenizer("tiny", tiny_tokenizer())


def test_decoding_stops_at_an_end_of_turn_that_only_the_template_knows():
    trained_tokenizer = trained("byte-level", TEMPLATES[2].replace("</s>", "[gMASK]"))
    assert PromptTokenizer("t", trained_tokenizer).end_of_turn == set(
        trained_tokenizer.convert_tokens_to_ids(["</s>", "[gMASK]"])
    )


def test_filler_without_spaces_starts_elsewhere_for_each_seed():
    wording = NeedleWording(filler_text="".join(chr(0x4E00 + i) + "。" * (i % 9 == 0) for i in range(3000)))
    assert len({filler.neutral_filler(TINY, wording, "text", seed, 40).ids for seed in range(6)}) == 6
