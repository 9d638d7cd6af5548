"""Thoughts: the switch and marks of a template, the two rounds of the engine, and the columns."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import attnshare
from attnshare import AttnshareError
from attnshare.model.chat import Chat
from attnshare.model.thinking import places_of_code
from attnshare.prompt import Edit
from experiments.chat_templates import MESSAGES, faults_of, model_with
from tests.models import assert_matches, eager, generated, tiny, tiny_tokenizer
from tests.samples import DATA

TURNS = "{% for m in messages %}<{{ m.role }}>{{ m.content }}<end>{% endfor %}"


def template(cue, turns=TURNS):
    return turns + "{% if add_generation_prompt %}<assistant>" + cue + "{% endif %}"


def showing_thoughts(key, opening, closing):
    shown = "{% if m." + key + " %}" + opening + "{{ m." + key + " }}" + closing + "{% endif %}"
    return TURNS.replace("{{ m.content }}", shown + "{{ m.content }}")


SWITCHED = template("{% if enable_thinking is false %}<think>\n\n</think>\n{% endif %}")
IN_PARTS = TURNS.replace(
    "{{ m.content }}",
    "{% if m.content is string %}{{ m.content }}{% else %}[THINK]{{ m.content[0].thinking }}[/THINK]"
    "{{ m.content[1].text }}{% endif %}",
)


def chat(text, thinks=False, **args):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = text
    return Chat("tiny", tokenizer, thinks, args)


@pytest.mark.parametrize(
    ("text", "off", "on", "end"),
    [
        (SWITCHED, "<think>\n\n</think>\n", "<think>\n</think>\n", "</think>"),
        (
            template("<|GO_THINKING|>{% if reasoning is false %}<|STOP|>{% endif %}"),
            "<|GO_THINKING|><|STOP|>",
            "<|GO_THINKING|><|STOP|>",
            "<|STOP|>",
        ),
        (
            template(
                "{% if thinking_budget == 0 %}<t>none</t>{% endif %}", showing_thoughts("thinking", "<t>", "</t>")
            ),
            "<t>none</t>",
            "<t></t>",
            "</t>",
        ),
        (template("", IN_PARTS), "[THINK][/THINK]", "[THINK][/THINK]", "[/THINK]"),
        (
            template("Steps:\n", showing_thoughts("reasoning_content", "Steps:\n", "\n[FINAL ANSWER]\n")),
            "Steps:\n\n[FINAL ANSWER]\n",
            "Steps:\n[FINAL ANSWER]\n",
            "[FINAL ANSWER]",
        ),
        (template("<think>\n") + "{# </think> #}", "<think>\n\n</think>\n\n", "<think>\n</think>\n\n", "</think>"),
    ],
)
def test_the_switch_and_the_marks_come_from_the_template(text, off, on, end):
    assert chat(text).turn.after == f"<end><assistant>{off}"
    assert chat(text, thinks=True).turn.after == f"<end><assistant>{on}"
    assert chat(text).marks.end == end


def test_a_thought_that_cannot_be_closed_or_had_is_refused():
    with pytest.raises(AttnshareError, match="no way to close"):
        _ = chat(template("<|THINKING|>")).turn
    with pytest.raises(AttnshareError, match="shows no thought"):
        _ = chat(template(""), thinks=True).turn
    with pytest.raises(AttnshareError, match="no variable named 'efort'"):
        _ = chat(SWITCHED, efort="low").turn


def test_a_variable_reaches_the_template():
    assert chat(template("{{ effort }}"), effort="low").turn.after.endswith("low")


def test_nothing_closes_a_thought_that_was_not_opened():
    text = TURNS + "{% if add_generation_prompt and messages[-1].role != 'tool' %}<think>{% endif %}{# </think> #}"
    messages = [{"role": "user", "content": "why"}, {"role": "tool", "content": "so"}]
    assert chat(text).conversation(messages)[0] == "<user>why<end><tool>so<end>"


def test_a_last_message_that_opens_a_thought_gives_one_open_thought():
    messages = [{"role": "user", "content": "why"}, {"role": "assistant", "content": "<think>"}]
    assert chat(SWITCHED).conversation(messages)[0] == "<user>why<end><assistant><think>\n"


def thinking_model(family="llama"):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = SWITCHED
    return attnshare.Model(tiny(family), tokenizer=tokenizer)


@pytest.fixture(scope="module")
def model():
    return thinking_model()


def prompt_of(model, think=12, **more):
    messages = [{"role": "user", "content": "The code is 4821. The river is long. What is the code?"}]
    return model.prompt(messages, spans={"needle": "The code is 4821."}, answers=["4821"], think=think, **more)


def test_a_cut_off_thought_is_closed_and_the_answer_is_read_after_it(model):
    prompt = prompt_of(model)
    before, after = prompt.ids[: prompt.decoding.thinking.place], prompt.ids[prompt.decoding.thinking.place :]
    assert model.tokenizer.decode(before).endswith("<think>\n")
    thought = generated(model.engine.model, before, 12)
    by_hand = replace(
        prompt, ids=before + thought + tuple(model.tokenizer.encode("\n", add_special_tokens=False)) + after
    )

    reading = model.read(prompt)
    assert reading.thought.ids == thought and not reading.thought.is_finished
    assert_matches(reading, eager(model.engine.model, by_hand))

    reply = model.generate(prompt, 5, heads=[(0, 0)], per_token=True)
    assert reply.ids == thought + generated(model.engine.model, by_hand.ids, 5)
    assert reply.to_frame()["phase"].tolist() == ["thought"] * 12 + ["reply"] * 5
    assert reply.text == model.tokenizer.decode(reply.ids[12:], skip_special_tokens=True)
    seventh = replace(prompt, ids=before + thought[:7])
    np.testing.assert_allclose(reply.mass["needle"][7], eager(model.engine.model, seventh)[2]["needle"], atol=1e-4)
    np.testing.assert_allclose(reply.attention.sum(-1), 1, atol=1e-4)
    assert 'class="thought"' in reply._repr_html_()


def test_a_thought_ends_at_its_own_mark_and_its_copies_of_the_answer_are_found(model, monkeypatch):
    script = tuple(model.tokenizer.encode("It is 4821, not 48210.</think> and on", add_special_tokens=False))
    monkeypatch.setattr("attnshare.engine.branch.Branch.record", scripted(script))
    thought = model.read(prompt_of(model, think=60)).thought
    assert (thought.text, thought.is_finished) == ("It is 4821, not 48210.", True)
    assert [
        model.tokenizer.decode(thought.written.ids[p.start : p.stop]).strip() for p in thought.written.spans["copies"]
    ] == ["4821"]
    assert model.tokenizer.decode(thought.written.ids).endswith("48210.</think>\n")


def scripted(script):
    from attnshare.engine.branch import Branch

    record = Branch.record

    def with_script(branch, targets, predictions, draft=(), ends=frozenset()):
        if branch.decodes:
            targets, predictions, draft = targets[:1], predictions[:, :1].copy(), ()
            predictions[1] = script[len(branch.decoded)]
        record(branch, targets, predictions, draft, ends)

    return with_script


def test_an_edit_holds_through_the_thought(model):
    prompt = prompt_of(model).with_changes(edits=(Edit(None, "needle", -np.inf),))
    reading = model.read(prompt)
    written = reading.thought.written
    from_the_start = replace(prompt, ids=written.ids[: prompt.decoding.thinking.place]).with_decoding(thinking=None)
    rest = written.ids[prompt.decoding.thinking.place :] + prompt.answers[0]
    expected = model.read(replace(from_the_start, answers=(rest,))).token_log_probs[-len(prompt.answers[0]) :]
    assert reading.log_probs[0] == pytest.approx(sum(expected), abs=1e-4)


def test_a_budget_past_the_window_is_refused_before_any_work(model):
    with pytest.raises(AttnshareError, match="with a thought of 99,999"):
        prompt_of(model, think=99_999)
    with pytest.raises(AttnshareError, match="no place for a thought"):
        model.prompt("plain text", think=5)


def test_each_budget_is_a_paired_variant_that_resumes(model, tmp_path):
    settings = {"lengths": [64], "trials": 2, "needles": 2, "conditions": ["neutral"], "think": [0, 8], "out": tmp_path}
    trials = attnshare.probe(model, **settings)
    plain, thinking = (trials[trials["think"] == budget].reset_index() for budget in (0, 8))
    assert set(trials["variant"]) == {"base", "think 8"} and trials["chat_template"].all()
    assert plain["value"].tolist() == thinking["value"].tolist() and plain["thought_outcome"].isna().all()
    assert (thinking["thought_tokens"] == 8).all() and (thinking["thought_outcome"] == "never_found").all()
    assert (thinking["share_copies"] == thinking["share"]).all() and thinking["share_peak"].between(0, 1).all()
    pd.testing.assert_frame_equal(attnshare.probe(model, **settings), trials)


def test_a_thought_that_rounding_sends_another_way_does_not_stop_a_resumed_run(tmp_path):
    thinking_model().engine.model.save_pretrained(tmp_path / "model")
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = SWITCHED
    tokenizer.save_pretrained(tmp_path / "model")

    def resumed_after_other_thoughts(dtype):
        settings = {"lengths": [64], "needles": 2, "conditions": ["neutral"], "think": 8, "out": tmp_path / dtype}
        model = attnshare.Model(str(tmp_path / "model"), dtype=dtype)
        attnshare.probe(model, trials=2, **settings)
        for path in (tmp_path / dtype / "trials").iterdir():
            table = pq.read_table(path)
            moved = pc.subtract(table["lp_long"], 20)
            pq.write_table(table.set_column(table.column_names.index("lp_long"), "lp_long", moved), path)
        return attnshare.probe(model, trials=4, **settings)

    assert len(resumed_after_other_thoughts("bfloat16")) == 4
    with pytest.raises(AttnshareError, match="measured again"):
        resumed_after_other_thoughts("float32")


ROW = {"question": "Who built it?", "answer": "Ada", "documents": ["Ada built it.", "It is red."]}


def test_thoughts_on_a_users_rows_stay_out_of_a_private_folder(model, tmp_path):
    settings = {"data": [ROW], "think": [0, 8], "max_new_tokens": 4}
    open_trials = attnshare.probe(model, **settings).query("think == 8")
    assert open_trials["thought"].str.len().gt(0).all()
    private = attnshare.probe(model, **settings, keep_outputs=False, out=tmp_path).query("think == 8")
    assert "thought" not in private and private["thought_outcome"].notna().all()
    assert private["loss"].tolist() == pytest.approx(open_trials["loss"].tolist())


def test_inspect_shows_the_thought(model, tmp_path):
    found = attnshare.inspect(
        [{"text": "Ada built it."}], question="Who?", model=model, think=6, out=tmp_path / "a.html"
    )
    assert found.thought and "cut off at its budget" in repr(found)
    assert (tmp_path / "a.html").read_text().count('class="thought"') == 6


EMPTY_THOUGHT_WHEN_FINISHED = template(
    "",
    TURNS.replace(
        "{{ m.content }}",
        "{% if m.role == 'assistant' %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}{{ m.content }}",
    ),
)
BY_EFFORT = "<effort {{ reasoning_effort or 'none' }}>" + template("", IN_PARTS)
BEFORE_TOOLS_ONLY = "{% if enable_thinking %}<on>{% endif %}" + template(
    "", showing_thoughts("reasoning", "<channel>thought\n", "\n<done>").replace("if m.reasoning", "if m.tool_calls")
)
UNDECIDED = [
    template("", showing_thoughts("thinking", "<think>", "</think>")),
    EMPTY_THOUGHT_WHEN_FINISHED,
    BY_EFFORT,
    BEFORE_TOOLS_ONLY,
]


@pytest.mark.parametrize("text", UNDECIDED)
def test_only_the_model_tells_whether_a_thought_must_be_closed(text):
    plain, thinking = (model_with(text, thinks_by_itself) for thinks_by_itself in (False, True))
    assert plain.prompt(MESSAGES).ids == tuple(
        plain.tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    )
    chat = thinking.prompt_tokenizer.chat
    assert chat.turn.after.rstrip().endswith(chat.marks.end)
    assert faults_of(text) == []


def test_a_level_of_effort_that_can_be_none_is_the_switch():
    assert chat(BY_EFFORT, thinks=True).turn.before.startswith("<effort high>")
    assert chat(BY_EFFORT).turn.before.startswith("<effort none>")


def test_checks_do_not_load_the_weights_to_ask_the_model():
    model = model_with(BY_EFFORT, thinks_by_itself=False)
    assert model.checking_tokenizer.chat.turn.after.endswith("[/THINK]") and "engine" not in vars(model)


def test_a_thought_and_its_reply_are_drawn_independently(model):
    prompt = model.prompt(MESSAGES, think=1)
    firsts = [model.generate(prompt, 1, temperature=50, seed=seed, heads=[(0, 0)]).ids for seed in range(60)]
    assert abs(np.corrcoef(np.array([ids for ids in firsts if len(ids) == 2]).T)[0, 1]) < 0.4


def test_a_needles_value_is_found_before_the_digits_of_the_filler():
    assert places_of_code("The secret code of the anchor is 6077.2015", "6077") == [(33, 37)]
    assert places_of_code("It is 16077 or 60771.", "6077") == []


def test_the_stored_outcomes_follow_from_the_stored_thoughts():
    trials = attnshare.read_trials(DATA / "thoughts").dropna(subset="thought")
    is_found = [bool(places_of_code(text, value)) for text, value in zip(trials.thought, trials.value, strict=True)]
    assert (trials.thought_outcome != "never_found").tolist() == is_found
