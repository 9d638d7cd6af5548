"""One conversation gives one result in all four forms of log, and whatever else could hold text is refused by name."""

import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import attnshare
from attnshare import AttnshareError
from attnshare.readers.messages.reading import read_messages, read_reply
from tests.samples import ANSWER, ASKED, GOLD, OTHER, write_lines

ARGUMENTS = {"query": "ferry"}
SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}}


def in_four_forms(system, question, hits, thought, reply):
    arguments, result = json.dumps(ARGUMENTS), json.dumps(hits)
    tool = {"name": "search", "description": "Finds notes."}
    call = {"id": "c1", "type": "function", "function": {"name": "search", "arguments": arguments}}
    chat = [
        {"role": "system", "content": system},
        {"role": "user", "content": [{"type": "text", "text": question}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": result},
        {"role": "assistant", "reasoning_content": thought, "content": reply, "refusal": None, "annotations": []},
    ]
    items = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": question}]},
        {"type": "function_call", "call_id": "c1", "name": "search", "arguments": arguments},
        {"type": "function_call_output", "call_id": "c1", "output": result},
        {"type": "reasoning", "id": "r1", "summary": [{"type": "summary_text", "text": thought}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply}]},
    ]
    cited = [{"type": "text", "text": reply[:3]}, {"type": "text", "text": reply[3:], "citations": [{"start": 0}]}]
    blocks = [
        {"role": "user", "content": question},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "search", "input": ARGUMENTS}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": result}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": thought, "signature": "s"}, *cited]},
    ]
    parts = [
        {"role": "system", "parts": [{"type": "text", "content": system}]},
        {"role": "user", "parts": [{"type": "text", "content": question}]},
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": "search", "arguments": ARGUMENTS}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": hits}]},
        {"role": "assistant", "parts": [{"type": "reasoning", "content": thought}, {"type": "text", "content": reply}]},
    ]
    function = tool | {"parameters": SCHEMA}
    return [
        {"messages": chat, "tools": [{"type": "function", "function": function}]},
        {"instructions": system, "input": items, "tools": [{"type": "function", **function}]},
        {"system": [{"type": "text", "text": system}], "messages": blocks, "tools": [tool | {"input_schema": SCHEMA}]},
        {"messages": parts, "gen_ai.tool.definitions": [{"type": "function", **function}]},
    ]


WORDS = st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1).filter(str.strip)


@given(WORDS, WORDS, st.lists(WORDS), WORDS, WORDS)
def test_one_conversation_in_all_four_forms_is_one_value(system, question, hits, thought, reply):
    first, *others = map(read_messages, in_four_forms(system, question, hits, thought, reply))
    assert others == [first] * 3 and first.reply == reply
    assert [message["role"] for message in first.prompt] == ["system", "user", "assistant", "tool"]


ZOE = "Zoë Brändle"
LOGS = in_four_forms("Be brief.", ASKED, [f"Note:\n{ZOE} repaired the Dunlin ferry.", OTHER], f"{ZOE}?", "It was Jon.")


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_probe_inspect_and_judge_agree_on_every_form(folder, tmp_path, suffix):
    found = []
    for log in LOGS:
        path = write_lines(tmp_path / "log.jsonl", [log | {"answer": ZOE}])
        if suffix == ".csv":
            pd.read_json(path, lines=True).to_csv(path := tmp_path / "log.csv", index=False)
        (trial,) = attnshare.probe(folder, data=path).itertuples()
        assert (trial.question_text, trial.output, trial.correct, trial.golds) == (ASKED, "It was Jon.", False, 1)
        assert attnshare.judge(path).correct.tolist() == [False]
        found.append((trial.ids_sha256, trial.n_tokens))
    inspected = attnshare.inspect(prompt=LOGS[1], model=folder)
    assert len(set(found)) == 1 and len(inspected._answer.tokens.ids) == found[0][1]
    assert all(words in inspected._answer.text.text for words in ("Be brief.", "Finds notes.", "query"))


def test_documents_and_search_results_are_read_as_text():
    blocks = [
        {"type": "document", "title": "Ferry", "source": {"type": "text", "media_type": "text/plain", "data": GOLD}},
        {"type": "search_result", "title": "Tug", "source": "notes", "content": [{"type": "text", "text": OTHER}]},
        {"type": "text", "text": ASKED},
    ]
    (message,) = read_messages({"messages": [{"role": "user", "content": blocks}]}).prompt
    assert message["content"] == f"Ferry\n{GOLD}\n\nTug\nnotes\n{OTHER}\n\n{ASKED}"


@pytest.mark.parametrize(
    ("message", "beside", "name"),
    [
        ({"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}, {}, "image_url"),
        ({"role": "user", "content": [{"type": "document", "source": {"type": "url", "url": "x"}}]}, {}, "document"),
        ({"role": "user", "content": "Hi", "attachments": [GOLD]}, {}, "attachments"),
        ({"role": "user", "content": [{"type": "text", "text": "Hi", "notes": GOLD}]}, {}, "notes"),
        ({"type": "file_search_call", "results": [GOLD]}, {}, "file_search_call"),
        ({"role": "critic", "content": "Hi"}, {}, "critic"),
        ({"role": "user", "content": "Hi"}, {"previous_response_id": "r1"}, "previous_response_id"),
        ({"role": "user", "content": "Hi"}, {"tools": [{"type": "web_search"}]}, "web_search"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(folder, message, beside, name):
    row = {"messages": [message, {"role": "user", "content": ASKED}], "answer": ANSWER, "reply": GOLD, **beside}
    for use in (
        lambda: attnshare.probe(folder, data=[row]),
        lambda: attnshare.judge([row]),
        lambda: attnshare.inspect(prompt=row, model=folder),
    ):
        with pytest.raises(AttnshareError, match=name):
            use()


def test_a_reply_in_parts_is_one_sentence_without_its_thought():
    assert read_reply([{"type": "reasoning", "text": ANSWER}, {"type": "text", "text": "Jon."}]) == "Jon."
    blocks = [{"type": "text", "text": text} for text in ("It was not ", ANSWER, " who did it.")]
    assert attnshare.judge([{"question": ASKED, "answer": ANSWER, "reply": blocks}]).correct.tolist() == [False]
