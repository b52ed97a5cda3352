"""A request to OpenAI's Responses API or Anthropic's Messages API, as one for chat completions."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from workbench.chat.openai import items, mapping, read_turn

_RENAMED = {"instructions": "system", "max_output_tokens": "max_tokens", "stop_sequences": "stop"}
_CHOICES = {"auto": "auto", "none": "none", "any": "required"}


def as_chat(body: dict[str, Any], *, may_be_responses: bool) -> dict[str, Any]:
    """One for chat completions stays as it is. Embeddings and speech have an `input` too."""
    body = {_RENAMED.get(name, name): value for name, value in body.items()}
    if may_be_responses and "messages" not in body and (asked := body.pop("input", None)) is not None:
        body["messages"] = asked if isinstance(asked, list) else [{"role": "user", "content": asked}]
    if isinstance(body.get("messages"), list):
        body["messages"] = [each for turn in _with_calls_joined(body["messages"]) for each in _turns(turn)]
    if isinstance(body.get("system"), list):
        body["system"] = read_turn(body["system"]).text
    if isinstance(body.get("tools"), list):
        body["tools"] = [*map(_tool, body["tools"])]
    if name := (choice := mapping(body.get("tool_choice"))).get("name"):
        body["tool_choice"] = {"type": "function", "function": {"name": name}}
    elif str(choice.get("type")) in _CHOICES:
        body["tool_choice"] = _CHOICES[choice["type"]]
    return body


def _tool(tool: Any) -> Any:
    if "name" not in mapping(tool) or not ("input_schema" in tool or tool.get("type") == "function"):
        return tool
    function = {"parameters" if key == "input_schema" else key: value for key, value in tool.items() if key != "type"}
    return {"type": "function", "function": function}


def _with_calls_joined(turns: list[Any]) -> Iterator[Any]:
    """Calls that the model made at once are items in a row."""
    for are_calls, group in groupby(turns, lambda each: mapping(each).get("type") == "function_call"):
        own = [*group]
        yield from [{"role": "assistant", "content": own}] if are_calls else own


def _turns(turn: Any) -> list[Any]:
    """Both APIs write a call and its result as items, where chat completions have turns."""
    parts = [turn] if "role" not in mapping(turn) else items(turn.get("content"))
    calls, results = (
        [each for each in parts if mapping(each).get("type") in kinds]
        for kinds in (("tool_use", "function_call"), ("tool_result", "function_call_output"))
    )
    if not (calls or results):
        return [turn]
    text = read_turn([each for each in parts if mapping(each).get("type") == "text"]).text
    turns = [_result(each) for each in results]
    if calls:
        return [*turns, {"role": "assistant", "content": text, "tool_calls": [*map(_call, calls)]}]
    return turns + [{"role": "user", "content": text}] * bool(text)


def _call(item: dict[str, Any]) -> dict[str, Any]:
    (call,) = read_turn({"function_call": {"arguments": item.get("input")} | item}).tool_calls
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": item.get("call_id", item.get("id")), "type": "function", "function": function}


def _result(item: dict[str, Any]) -> dict[str, Any]:
    text = read_turn({"content": item.get("output", item.get("content"))}).text
    return {"role": "tool", "tool_call_id": item.get("call_id", item.get("tool_use_id")), "content": text}
