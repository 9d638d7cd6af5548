import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import indices
from attnshare.tasks.needle.haystack import Haystack
from attnshare.tasks.needle.recipe import Recipe
from attnshare.tasks.needle.wording import NeedleWording
from tests.models import tiny_tokenizer

TOKENIZER = PromptTokenizer("tiny", tiny_tokenizer(), window=2048)
SEEDS = st.integers(0, 2**48)
FILLERS = {"neutral": "words", "masked": "numbers", "competing": "records", "lookalike": "records"}


def build(seed, length, condition, needles=1, wording=None, **options):
    return Haystack(
        TOKENIZER, wording or NeedleWording(), Recipe(seed, length, condition, FILLERS[condition], needles, **options)
    )


def text(prompt, span=None):
    return TOKENIZER.decode([prompt.ids[i] for i in indices(prompt.spans.get(span, ()))] if span else prompt.ids)


@given(SEEDS, st.integers(1, 51), st.integers(0, 300))
def test_needles_are_whole_and_distinct_and_spliced_into_one_filler(seed, needles, length):
    haystack = build(seed, length, "competing", needles)
    assert len({fact.key for fact in haystack.facts}) == needles
    for i, fact in list(enumerate(haystack.facts))[:5]:
        long, short = haystack.long(i), haystack.short(i)
        for prompt in (long, short):
            assert len(prompt.spans["needle"]) == 1
            assert text(prompt, "needle") == f" The secret code of the {fact.key} is {fact.value}."
            assert text(prompt).endswith(f"Answer: The secret code of the {fact.key} is")
        assert text(long, "filler") == text(build(seed, length, "competing").long(0), "filler")
        others = text(short, "distractors").count(".")
        assert others == needles - 1 if 1 < needles <= 6 else 1 <= others <= 4


@given(SEEDS, st.integers(1, 6), st.sampled_from(list(FILLERS)))
def test_no_filler_is_the_short_prompt_whatever_the_condition(seed, needles, condition):
    long = build(seed, 0, condition, needles).long(0).with_changes(context_end=None)  # only a long one is compressed
    assert long == build(seed, 200, "neutral", needles).short(0)


@given(SEEDS, st.integers(1, 4), st.sampled_from(list(FILLERS)), st.sampled_from(["plain", "outdated"]))
def test_planted_rivals_are_exact_whole_and_visible_and_move_nothing(seed, needles, condition, style):
    none, *planted = (build(seed, 700, condition, needles, rival_style=style, planted=k) for k in (0, 1, 2, 4))
    for i, fact in enumerate(none.facts):
        rival = {"plain": rf" The secret code of the {fact.key} is (\d{{4}})\."}.get(
            style, rf" The old secret code of the {fact.key} was (\d{{4}})\."
        )
        smaller = set()
        for haystack in (none, *planted):
            prompt, k = haystack.long(i), haystack.recipe.planted
            hidden = set(indices(prompt.masked).tolist())
            visible = TOKENIZER.decode([token for j, token in enumerate(prompt.ids) if j not in hidden])
            values = set(re.findall(rival, visible)) - {str(fact.value)}
            assert len(values) == k and smaller <= values
            assert len(re.findall(rf"{fact.key} (is|was) \d", visible)) == k + 1
            assert re.fullmatch(f"({rival}){{{k}}}", text(prompt, "rivals"))
            assert len(prompt.ids) == len(none.long(i).ids)
            assert prompt.spans["needle"] == none.long(i).spans["needle"]
            assert haystack.short(i) == none.short(i)
            smaller = values


@given(SEEDS)
def test_accidental_rivals_are_counted_in_the_cut_filler_and_lookalikes_have_none(seed):
    for condition in ("competing", "lookalike"):
        haystack = build(seed, 600, condition, 12)
        for i, fact in enumerate(haystack.facts):
            values = re.findall(rf"the {fact.key} is (\d+)", text(haystack.long(i), "filler"))
            assert len(haystack.rival_values[i]) == len([value for value in values if value != str(fact.value)])
            assert not (values and condition == "lookalike")


def test_masked_has_the_neutral_tokens_and_hides_the_filler_alone():
    neutral = build(1, 100, "neutral", 3)
    masked = Haystack(TOKENIZER, NeedleWording(), replace(neutral.recipe, condition="masked")).long(1)
    assert masked.ids == neutral.long(1).ids
    assert masked.masked == masked.spans["filler"] and len(indices(masked.masked)) == 100


@pytest.mark.parametrize("filler", ["words", "numbers", "text"])
def test_two_seeds_have_different_filler(filler):
    wording = NeedleWording(filler_text=" ".join(f"w{i}" for i in range(500)))
    one, two = (Haystack(TOKENIZER, wording, Recipe(seed, 80, "neutral", filler)).long(0) for seed in (1, 2))
    assert text(one, "filler") != text(two, "filler")


def test_filler_is_capped_aloud_and_what_cannot_fit_is_refused(caplog):
    assert build(1, 2048, "neutral").long(0).n_tokens == 2048
    assert "capped" in caplog.text
    with pytest.raises(AttnshareError, match="2,048-token window; length 2,049"):
        build(1, 2049, "neutral")
    with pytest.raises(AttnshareError, match="8 rivals for each of 4 needles do not fit"):
        build(1, 200, "neutral", 4, rival_style="plain", planted=8)
