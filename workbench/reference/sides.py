"""From the name of a checkpoint, an adapter, a GGUF file or a server to a lane's settings."""

import re
from collections.abc import Mapping
from typing import Any

from workbench.engines.interface import RunContext
from workbench.inputs.cases import build_case
from workbench.schema.endpoints import parse_endpoint
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import Settings


def lanes_for(good: str, bad: str, context: RunContext, key_variables: Mapping[str, str]) -> list[dict[str, Any]]:
    """`key_variables` holds the environment variable with the key for each host."""
    lanes = [
        {"name": name} | (_server(side, context, key_variables) if is_address(side) else _files(side, context))
        for name, side in (("good", good.strip()), ("bad", bad.strip()))
    ]
    servers, local = ([lane for lane in lanes if ("endpoint" in lane) == kind] for kind in (True, False))
    if servers and local:
        from workbench.engines.local.tokenizer_alone import tokenizer_alone

        # A server's own temperature is not known, and only greedy picks can be judged.
        local[0]["temperature"] = 0
        if not tokenizer_alone(Settings(model=local[0]["model"]), context.access, context.on_progress).hf.chat_template:
            servers[0]["template"] = "raw"
    return lanes


def is_address(side: str) -> bool:
    return bool(re.match(r"\s*(https?://|[\w.-]+:\d+(/|#|$))", side))


def _server(side: str, context: RunContext, key_variables: Mapping[str, str]) -> dict[str, Any]:
    from workbench.engines.server.engine import served_models

    address, _, model = side.partition("#")
    settings = build_case({"endpoint": address, "model": model or "any", "prompt": "Hi"})
    origin = parse_endpoint(address).origin
    lane: dict[str, Any] = {"endpoint": address, "temperature": 0}
    lane |= {"api_key_env": key_variables[origin]} if origin in key_variables else {}
    if not model:
        context.access.admit(settings)
        models = served_models(settings.model_copy(update=lane), context.access)
        if len(models) != 1:
            problem = (
                f"serves {', '.join(models[:8])}" if models else "cannot be reached, needs a key, or lists no model"
            )
            raise WorkbenchError(f"The server at {origin} {problem}. To name a model, write {address}#NAME.")
        model = models[0]
    return lane | {"model": model}


def _files(side: str, context: RunContext) -> dict[str, Any]:
    from workbench.engines.local.engine import LocalEngine

    if not side:
        raise WorkbenchError("A side is empty. Give a Hub id, a folder, an adapter, a GGUF file or a server's URL.")
    checkpoint = LocalEngine(context).using(lambda loader: loader.checkpoint(Settings(model=side)))
    if checkpoint.has("config.json") or not checkpoint.has("adapter_config.json"):
        return {"model": side}
    if not (base := checkpoint.json("adapter_config.json").get("base_model_name_or_path")):
        raise WorkbenchError(
            f"The adapter {side} names no base model. Write a case with `model`, `adapter` and `reference`."
        )
    return {"model": str(base), "adapter": side}
