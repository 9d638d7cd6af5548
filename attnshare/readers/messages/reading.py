"""Read a conversation, or a reply alone, from any of the four forms.

Each item and part says by its shape what it is.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from attnshare.readers.cells import cell_text, is_blank, structured
from attnshare.readers.messages import anthropic, open_telemetry, openai_chat, openai_responses
from attnshare.readers.messages.values import ROLES, Messages, Part, Turn, refusal_of, require_only

CONVERSATION = ("messages", "input", "prompt", "gen_ai.input.messages")  # a request holds it under one of these
SYSTEM = ("system", "instructions", "system_instructions", "gen_ai.system_instructions")
TOOLS = ("tools", "functions", "gen_ai.tool.definitions")
OUTPUT = "gen_ai.output.messages"
# Each of these stands for text that the model saw, and that the conversation lacks.
UNSEEN = ("previous_response_id", "conversation", "prefill", "documents")
MESSAGE_FIELDS = (
    *("role", "content", "name"),
    *(name for form in (openai_chat, openai_responses, anthropic, open_telemetry) for name in form.MESSAGE_FIELDS),
)
PART_SEPARATOR = "\n\n"


def conversation_in(request: Mapping[str, Any]) -> list[Any] | None:
    """Find the list of messages in a row or a request. Return None if it has none."""
    for name in CONVERSATION:
        if _is_conversation(items := parsed_if_possible(request.get(name))):
            return list(items)
    if isinstance(request.get("input"), str) and request.get("instructions"):
        return [{"role": "user", "content": request["input"]}]
    return None


def _is_conversation(items: Any) -> bool:
    if not isinstance(items, list | tuple):
        return False
    return any(isinstance(item, Mapping) and "role" in item and "text" not in item for item in items)


def parsed_if_possible(cell: Any) -> Any:
    """Read a cell as a list if it is one. Prompts and needles may be code or JSON, so any other text stays text."""
    try:
        parsed = structured(cell, "")
    except ValueError:
        return cell
    return parsed if isinstance(parsed, list) else cell


def read_messages(request: Mapping[str, Any], ends_with_reply: bool = True) -> Messages:
    """Read a row or a request that has a conversation. Without `ends_with_reply`, the assistant's last words stay."""
    items = conversation_in(request)
    if items is None:
        raise ValueError('expected chat messages, as in [{"role": "user", "content": "Hello"}]')
    _require_whole(request)
    systems = [parsed_if_possible(request[name]) for name in SYSTEM if not is_blank(request.get(name))]
    turns = [Turn("system", tuple(_parts(system))) for system in systems]
    for number, item in enumerate([*items, *(parsed_if_possible(request.get(OUTPUT)) or ())], 1):
        try:
            turns.append(_turn(item))
        except ValueError as error:
            raise ValueError(f"message {number}: {error}") from None
    messages = [message for turn in _with_items_joined(turns) for message in _chat_messages(turn)]

    reply = None
    if ends_with_reply and len(messages) > 1 and messages[-1]["role"] == "assistant":
        if "tool_calls" in messages[-1]:
            raise ValueError("the log ends with a call of a tool, so it has no reply. Add the tool's result")
        reply = messages.pop()["content"]
    if tools := next((structured(request[name], name) for name in TOOLS if not is_blank(request.get(name))), None):
        messages[0]["tools"] = list(map(_tool, tools))
    return Messages(messages, reply)


def _require_whole(request: Mapping[str, Any]) -> None:
    unseen = [name for name in UNSEEN if not is_blank(request.get(name))]
    if isinstance(request.get("prompt"), Mapping):  # a prompt that the vendor keeps
        unseen.append("prompt")
    if unseen:
        raise ValueError(
            f"{unseen[0]} stands for text that the model may have seen outside these messages. "
            "Put that text into the messages, and remove the field"
        )


def read_reply(cell: Any) -> str:
    """Read a logged reply: text, a list of one, or a message, its items or its parts. Its thought is left out."""
    parsed = parsed_if_possible(cell)
    is_log = isinstance(parsed, list) and all(
        isinstance(one, Mapping) and {"type", "role"} & set(one) for one in parsed
    )
    if isinstance(cell, str) and not (is_log and parsed):
        return cell_text(cell)
    if isinstance(parsed, Mapping):
        parsed, is_log = [parsed], True
    if not isinstance(parsed, list):
        return cell_text(parsed)
    if not is_log:
        if len(parsed) > 1:
            raise ValueError(
                f"the reply is a list of {len(parsed)}. Name one by its number, as in --field reply=NAME.0"
            )
        return read_reply(parsed[0])
    if not any("role" in item for item in parsed):
        return _words(_parts(parsed), is_reply=True)
    turns = _with_items_joined(list(map(_turn, parsed)))
    if turns[-1].role != "assistant" or sum("role" in item and "finish_reason" in item for item in parsed) > 1:
        raise ValueError("the reply must be one message of the assistant's")
    return _words(turns[-1].parts, is_reply=True)


def _turn(item: Any) -> Turn:
    if not isinstance(item, Mapping):
        raise refusal_of(item)
    if not item.get("role"):
        if turn := openai_responses.turn_of(item, _text_of):
            return turn
        raise ValueError(f"an item of type {item.get('type')} is not understood")
    role = str(item["role"]).lower().replace("function", "tool")
    if role not in ROLES:
        raise ValueError(f"the role {item['role']} is not one of {', '.join(ROLES)}")
    require_only(item, MESSAGE_FIELDS, "it")
    parts = [*_parts(item.get("content")), *_parts(item.get("parts")), *openai_chat.parts_beside_content(item)]
    if role == "tool" and all(part.kind == "text" for part in parts):
        return Turn(role, (openai_chat.result_of(item, _words(parts)),))
    if item.get("phase") == "commentary":  # the model's remarks on its way to the answer
        parts = [replace(part, kind="thought") for part in parts]
    return Turn(role, tuple(parts), item.get("name"))


def _parts(content: Any) -> list[Part]:
    if content is None:
        return []
    if isinstance(content, str):
        return [Part("text", cell_text(content))]
    return list(map(_part, content if isinstance(content, list | tuple) else [content]))


def _part(given: Any) -> Part:
    if not isinstance(given, Mapping):
        raise refusal_of(given)
    given = {name: value for name, value in given.items() if value is not None}  # Parquet gives every part every field
    part = anthropic.part_of(given, _text_of)
    for form in (openai_chat, openai_responses, open_telemetry):
        part = part or form.part_of(given)
    if part is None:
        raise refusal_of(given)
    return part


def _text_of(content: Any) -> str:
    """Read content that may hold nothing but text and documents."""
    parts = _parts(content)
    if any(part.kind != "text" for part in parts):
        raise ValueError("a tool's result or a document may hold only text")
    return _words(parts)


def _words(parts: Sequence[Part], is_reply: bool = False) -> str:
    """Join the parts of text. A reply is cut into blocks at each citation, so those join with nothing between."""
    words = ""
    for part in parts:
        if part.kind == "text":
            words += part.text if not words or (is_reply and part.goes_on) else PART_SEPARATOR + part.text
    return words


def _with_items_joined(turns: Sequence[Turn]) -> list[Turn]:
    """Make one turn of the assistant's items that follow each other, such as its thought, its words and its calls."""
    joined: list[Turn] = []
    for is_assistant, alike in groupby(turns, key=lambda turn: turn.role == "assistant"):
        in_a_row = list(alike)
        if is_assistant:
            parts = [
                replace(part, goes_on=part.goes_on and n > 0) for one in in_a_row for n, part in enumerate(one.parts)
            ]
            in_a_row = [replace(in_a_row[0], parts=tuple(parts))]
        joined += in_a_row
    return joined


def _chat_messages(turn: Turn) -> Iterator[dict[str, Any]]:
    """Write a turn as transformers' templates take it. Each result of a tool is a message of its own."""
    results = [part for part in turn.parts if part.kind == "result"]
    for result in results:
        yield {"role": "tool", "content": result.text} | ({"tool_call_id": result.call_id} if result.call_id else {})
    if results and len(results) == len(turn.parts):
        return
    message: dict[str, Any] = {"role": turn.role, "content": _words(turn.parts, is_reply=turn.role == "assistant")}
    if turn.name:
        message["name"] = turn.name
    if thoughts := [part.text for part in turn.parts if part.kind == "thought" and part.text]:
        message["reasoning_content"] = PART_SEPARATOR.join(thoughts)
    if calls := [part for part in turn.parts if part.kind == "call"]:
        message["tool_calls"] = list(map(_chat_call, calls))
    yield message


def _chat_call(call: Part) -> dict[str, Any]:
    named = {"id": call.call_id} if call.call_id else {}
    return named | {"type": "function", "function": {"name": call.tool, "arguments": call.text}}


def _tool(definition: Any) -> dict[str, Any]:
    """Read the definition of a tool that the model was offered."""
    function = definition.get("function") or definition if isinstance(definition, Mapping) else {}
    if not function.get("name"):
        kind = definition.get("type") if isinstance(definition, Mapping) else type(definition).__name__
        raise ValueError(f"the tool of type {kind} runs at the vendor, and the log lacks what it showed the model")
    require_only(function, ("name", "description", "parameters", "input_schema"), f"the tool {function['name']}")
    described = {"name": function["name"], "description": function.get("description") or ""}
    parameters = function.get("parameters") or function.get("input_schema") or {}
    return {"type": "function", "function": described | {"parameters": parameters}}
