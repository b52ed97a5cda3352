"""One tool, a call to it, and the same call as a past turn."""

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "Where"}, "days": {"type": "integer", "description": "N"}},
    "required": ["city"],
}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "The forecast", "parameters": CITY}}]
ARGUMENTS = {"city": "São Paulo", "days": 3}
HERMES_CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "São Paulo", "days": 3}}\n</tool_call>'


def call_turn(arguments):
    call = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}
