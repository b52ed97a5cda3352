"""What a server says of itself and of the prompt. Each answer is optional."""

import json
import re
from contextlib import suppress
from pathlib import PureWindowsPath
from typing import Any

from pydantic import ValidationError

from workbench.chat.for_templates import for_template
from workbench.chat.openai import items, mapping
from workbench.engines.server.connection import Connection
from workbench.engines.server.failures import quotation
from workbench.engines.server.frames import piece_bytes, token_ids
from workbench.engines.server.request import Body
from workbench.schema.server import SAMPLERS_OFF, ServedLora, ServerExchange
from workbench.text.names import is_gguf

_OWNERS = {"vllm": "vLLM", "sglang": "SGLang", "llamacpp": "llama.cpp", "library": "Ollama"}
_MOST_MODELS = 200
# Its start is enough to know it in a prompt.
_LONGEST_SYSTEM = 200
_OF_THE_PROMPT = ("model", "prompt", "messages", "tools", "tool_choice", "chat_template_kwargs")
_STOP = re.compile(r'(?m)^stop +(".{1,200}")$')
_SOURCE = re.compile(r"(?m)^FROM (.+)$")
_RENDER_ONLY = {"_debug_render_only": True, "stream": False}


async def describe_once(connection: Connection, model: str, served: ServerExchange, known: dict[str, Any]) -> None:
    """`known` keeps the answers for later requests to the same model."""
    key = f"{connection.endpoint.base} {model}"
    if key not in known:
        await describe(connection, model, fresh := ServerExchange(url=""))
        known[key] = {name: getattr(fresh, name) for name in fresh.model_fields_set - {"url"}}
    for name, value in known[key].items():
        setattr(served, name, value)


async def describe(connection: Connection, model: str, served: ServerExchange) -> None:
    endpoint = connection.endpoint
    cards = [mapping(card) for card in items((await connection.ask(f"{endpoint.base}/models")).get("data"))]
    served.models = [name for card in cards[:_MOST_MODELS] if (name := _word(card.get("id")))]
    own = next((card for card in cards if card.get("id") in (model, f"{model}:latest")), {})
    served.software = _OWNERS.get(str((own or mapping(next(iter(cards), None))).get("owned_by")))
    served.checkpoint = _word(own.get("root"))
    if parent := own.get("parent"):
        # A LoRA's card has its own path as `root`, and its base's served name as `parent`.
        base = next((card for card in cards if card.get("id") == parent), {})
        served.adapter, served.checkpoint = served.checkpoint, _word(base.get("root") or parent)
    if served.software is None and ":" in str(own.get("id")):
        served.software = "Ollama" if "version" in await connection.ask(f"{endpoint.root}/api/version") else None
    if served.software == "llama.cpp" and len(cards) == 1:
        # It answers to any name.
        served.checkpoint = served.models[0] if served.models else None
        own = cards[0]
    if served.software == "llama.cpp":
        size, count = (mapping(own.get("meta")).get(name) for name in ("size", "n_params"))
        if type(size) is int and type(count) is int and 0 < count < 2**53 and count <= 8 * size <= 64 * count:
            served.bits_a_weight = round(8 * size / count, 2)
        props = await connection.ask(f"{endpoint.root}/props")
        defaults, served.end_token = mapping(props.get("default_generation_settings")), _word(props.get("eos_token"))
        served.loras = _loras(await connection.ask_for_json(f"{endpoint.root}/lora-adapters"))
        served.context_length = next(iter(token_ids([defaults.get("n_ctx")])), None) or None
        served.own_samplers = _samplers(mapping(defaults.get("params")))
        served.ignores_the_end = mapping(defaults.get("params")).get("ignore_eos") is True
        served.file = None if served.loras else _file(props.get("model_path"), connection)
    if served.software == "Ollama":
        shown = await connection.ask(f"{endpoint.root}/api/show", {"model": model})
        served.quantization = _word(mapping(shown.get("details")).get("quantization_level"))
        stops = _STOP.findall(str(shown.get("parameters")))[:_MOST_MODELS]
        served.own_stops = [_as_written(each).encode(errors="replace").decode() for each in stops]
        served.own_system = _opening(str(shown.get("system") or ""))
        served.own_turns = len(items(shown.get("messages")))
        source = _SOURCE.search(str(shown.get("modelfile")))
        served.file = _file(source[1], connection) if source and "\nADAPTER " not in source.string else None
    if served.software == "vLLM":
        served.context_length = next(iter(token_ids([own.get("max_model_len")])), None)
    if served.software == "SGLang":
        info = await connection.ask(f"{endpoint.root}/server_info")
        info = info or await connection.ask(f"{endpoint.root}/get_server_info")
        served.checkpoint = _word(info.get("model_path")) or served.checkpoint
        served.quantization, served.dtype = _word(info.get("quantization")), _word(info.get("dtype"))


async def prompt_tokens(
    connection: Connection, body: Body, served: ServerExchange, wait_s: float
) -> tuple[list[int], list[bytes]]:
    """The prompt's ids as the server makes them, and their bytes where it gives those too."""
    url, prompt = f"{connection.endpoint.root}/tokenize", body.get("prompt")
    sent = {name: value for name, value in body.items() if name in _OF_THE_PROMPT}
    if isinstance(prompt, list):
        return prompt, []
    if served.software == "llama.cpp":
        if "messages" in body:
            asked = await connection.ask(f"{connection.endpoint.root}/apply-template", sent)
            prompt = asked.get("prompt")
        if not isinstance(prompt, str):
            return [], []
        served.prompt_text = prompt.encode(errors="replace").decode()
        answer = await connection.ask(
            url, {"model": body.get("model"), "content": prompt, "add_special": True, "with_pieces": True}
        )
        tokens = [mapping(token) for token in items(answer.get("tokens"))]
        ids = token_ids([token.get("id") for token in tokens])
        return ids, [piece_bytes(token.get("piece")) or b"" for token in tokens[: len(ids)]]
    if served.software == "Ollama" and "messages" in body:
        # Its own API takes arguments as an object, as a template does.
        question = sent | {"messages": for_template(body["messages"], as_parts=False), "options": {"num_predict": 1}}
        # It loads the model first, as the request itself would.
        answer = await connection.ask(f"{connection.endpoint.root}/api/chat", question | _RENDER_ONLY, wait_s)
        text = mapping(answer.get("_debug_info")).get("rendered_template")
        served.prompt_text = text.encode(errors="replace").decode() if isinstance(text, str) else None
        if (served.own_system or "").strip() not in (served.prompt_text or ""):
            served.own_system = None
        loaded = list(map(mapping, items((await connection.ask(f"{connection.endpoint.root}/api/ps")).get("models"))))
        # Models that share their weights are listed under the name that was asked for first.
        named = [each for each in loaded if each.get("name") in (body["model"], f"{body['model']}:latest")]
        own = next(iter(named or (loaded if len(loaded) == 1 else [])), {})
        served.context_length = next(iter(token_ids([own.get("context_length")])), None)
    if served.software == "vLLM" or (served.software == "SGLang" and prompt):
        return token_ids((await connection.ask(url, sent)).get("tokens")), []
    return [], []


def _samplers(params: dict[str, Any]) -> dict[str, float]:
    values = {name: value for name in SAMPLERS_OFF if isinstance(value := params.get(name), int | float)}
    return {name: round(each, 4) for name, each in values.items() if abs(each) < 1e6 and each != SAMPLERS_OFF[name]}


def _loras(listed: Any) -> list[ServedLora]:
    found = []
    for each in map(mapping, items(listed)[:_MOST_MODELS]):
        with suppress(ValidationError):
            file = _word(PureWindowsPath(str(each.get("path"))).name)
            found.append(ServedLora.model_validate({"id": each.get("id"), "scale": each.get("scale"), "file": file}))
    return found


def _file(path: Any, connection: Connection) -> str | None:
    """Another machine's path would mean another file here."""
    return _word(path) if connection.endpoint.is_this_machine and is_gguf(path) else None


def _word(value: Any) -> str | None:
    return quotation(value) if isinstance(value, str) and value not in ("", "auto") else None


def _opening(text: str) -> str | None:
    """Whole words, since a part of a key would not be known as one and masked."""
    kept = text if len(text) <= _LONGEST_SYSTEM else re.sub(r"\S*\Z", "", text[:_LONGEST_SYSTEM], flags=re.ASCII)
    return kept.encode(errors="replace").decode() or None


def _as_written(literal: str) -> str:
    """Go quotes a string nearly as JSON does."""
    try:
        return str(json.loads(literal))
    except ValueError:
        return literal[1:-1]
