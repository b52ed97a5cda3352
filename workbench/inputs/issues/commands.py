"""Command lines of the programs in `TOOLS`, also inside docker and compose."""

import re
import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import yaml

from workbench.inputs.issues.addresses import endpoint_of, expanded, variables_in
from workbench.inputs.issues.draft import LOCAL, MOST_KEPT, LaneDraft, ParseState
from workbench.inputs.issues.flags import is_on, plain_name, set_flags
from workbench.inputs.issues.loose_json import LooseJson
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.shell_words import bash, cmd, powershell
from workbench.inputs.issues.tools import ENGINES, OLLAMA, TOOLS, Tool
from workbench.inputs.issues.work_budget import WorkBudget

_GAP = r"(?:[ \t]|[\\^`][ \t]*+\n|\n(?=[ \t]*+--?[a-z])){1,200}+"
# Prose names these programs too, so a flag must follow, or what looks like a model.
_A_MODEL = r"""[\w~-]{0,99}[/:\\$"'<\d]|\.{1,2}/|[\w.-]++(?:$|[`=]| +["'-]| \w+=)"""
_THEN = rf"""(?:\.exe)?["']?(?={_GAP}(?:--?[A-Za-z]|{_A_MODEL}))"""
_FLAG = re.compile(r"(--?[A-Za-z][\w.-]*)(?:=(.*))?", re.DOTALL)
_ENDS_A_COMMAND = re.compile(r"&&?|\d?&?>.*|#.*")
_OF_A_SERVICE = re.compile(r"(?m)^([ -]{1,40})image: ")
_LLAMA_VARIABLE = re.compile(r"""(?m)^[ "-]*+LLAMA_ARG_(\w{1,40})(?:=|: )["']?([^\s"']+)""")
_NESTED = ("model_args", "gen_kwargs", "override_generation_config")
_TAKE_SEVERAL = ("stop_words", "adapters", "lora_modules", "lora_paths", "reverse_prompt", "r", "extra_eos_token")
# How far a docker command, or a service in a compose file, reaches.
_REACH = 4_000


@dataclass(frozen=True)
class Command:
    at: int
    end: int
    name: str
    positional: list[str]
    flags: dict[str, list[str]]


def commands_in(text: str, start: str, paste: Paste) -> Iterator[Command]:
    variables, done = variables_in(paste.text), 0
    for found in islice(re.finditer(rf"(?m)(?<![A-Za-z0-9_-])({start}){_THEN}", text), MOST_KEPT):
        if found.start() < done:
            continue
        line = text[found.start() : found.end() + _REACH].partition("\n")[0].rstrip()
        on_windows = ".exe" in found[0] or line.endswith(" `") or re.search(r""" [\w.:-]*\\[\w.-]{2}""", line)
        shell = cmd if line.endswith("^") else powershell if on_windows and '\\"' not in line else bash
        words, done = shell(text, found.end())
        paste.effort.spend(done - found.end())
        positional: list[str] = []
        flags, values = dict[str, list[str]](), positional
        for word in (expanded(each, variables) for each in words):
            if _ENDS_A_COMMAND.fullmatch(word) and " " not in word:
                done = max(text.find(f" {word}", found.end(), done), 0) or done
                break
            if flag := _FLAG.fullmatch(word):
                several = plain_name(flag[1]) in _TAKE_SEVERAL
                values = flags[flag[1]] = flags.get(flag[1], []) if several else []
            values += [word] if not flag else [flag[2]] if flag[2] else []
        yield Command(found.start(), done, found[1], positional, flags)


def read_commands(paste: Paste, draft: ParseState) -> None:
    found = list(_services(paste))
    text = paste.rest()
    for tool in TOOLS:
        for command in commands_in(text, tool.command, paste):
            if _is_only_named(command, text) or not (command.flags or tool.positional):
                continue
            docker = re.split(r"\n\n|```", text[max(0, command.at - _REACH) : command.at])[-1]
            docker = "".join(docker.rpartition("docker run")[1:]) if "docker run" in docker else ""
            found.append((command.at, tool, command, docker))
            paste.take(command.at - len(docker), command.end)
    live = [each for each in found if not re.search(r"(?m)^[ \t]*# ?\S*\Z", text[max(0, each[0] - 80) : each[0]])]
    for each in found[:MOST_KEPT]:
        # `# ` is also root's prompt, so it is a comment only beside a live command.
        if live and each not in live:
            draft.ignored.append(f"The command at line {paste.line_at(each[0])}: it is commented out.")
        else:
            _add(*each, draft)


def _is_only_named(command: Command, text: str) -> bool:
    """A sentence may name a program and a flag. What really runs has a model."""
    has_a_model = command.positional or any(
        re.search("^-m$|model|hf|adapter|ckpt|^-a$", flag) for flag in command.flags
    )
    in_a_sentence = text[command.at - 1 : command.at] == "`" or any(len(each) > 2 for each in command.flags.values())
    return bool(command.flags.keys() & {"--version", "--help", "-h"}) or (in_a_sentence and not has_a_model)


def _services(paste: Paste) -> Iterator[tuple[int, Tool, Command, str]]:
    """A container of a compose file or a pod, read as the docker command that would start it."""
    text = paste.rest()
    for image in islice(_OF_A_SERVICE.finditer(text), MOST_KEPT):
        paste.effort.spend(_REACH)
        inside = rf"(?:(?: {{{len(image[1])}}}.*| *)\n)*"
        above = text[max(0, image.start() - _REACH) : image.start()].splitlines(keepends=True)[::-1]
        start = image.start() - ("-" not in image[1]) * next(re.finditer(inside, "".join(above))).end()
        end = image.end() + next(re.finditer(rf".*\n?{inside}", text[image.end() :][:_REACH] + "\n")).end()
        paste.effort.spend(8 * (end - start))
        block = text[start : image.start()] + " " * len(image[1]) + text[image.end(1) : end]
        try:
            service = dict(yaml.load(textwrap.dedent(block), yaml.BaseLoader))
        except (yaml.YAMLError, RecursionError, TypeError, ValueError):
            continue
        line = " ".join(_as_typed(service.get(key)) for key in ("image", "entrypoint", "command", "args"))
        line += "".join(f" --{name.lower()} {value}" for name, value in _LLAMA_VARIABLE.findall(block))
        started = ((tool, each) for tool in TOOLS for each in commands_in(line, tool.command, paste) if each.flags)
        if found := next(started, None):
            yield image.start(), *found, _as_typed(service.get("ports"))
            paste.take(start, end)


def _as_typed(value: Any) -> str:
    """A list holds one word in each item, though people also write a flag and its value as one."""
    if not isinstance(value, list):
        return re.sub(r"\\?\n", " ", value) if isinstance(value, str) else ""
    words = [each for each in value if isinstance(each, str)]
    return " ".join(_as_typed(each) if re.match(r"--[\w-]+ |[^{]* --", each) else shlex.quote(each) for each in words)


def _add(at: int, tool: Tool, command: Command, docker: str, draft: ParseState) -> None:
    engine, given = tool.engine, dict[str, Any](zip(tool.positional, command.positional, strict=False))
    if tool is OLLAMA:
        # Its flags take no word after them, so such a word is the model or the prompt.
        words = [
            *command.positional,
            *(word for flag, each in command.flags.items() for word in each[flag == "--format" :]),
        ]
        words = [word for word in words if word not in ("true", "false")]
        given = {"model": "".join(words[:1]), "prompt": words[1] if len(words) == 2 else None}
    named = {}
    for flag, values in command.flags.items():
        name = tool.flags.get(plain_name(flag), plain_name(flag))
        if name in _NESTED and "".join(values).startswith("{"):
            given |= LooseJson(values[0], 1, WorkBudget(len(values[0]))).members()
        elif name in _NESTED:
            given |= dict(re.findall(r"(\w{1,60})=([^,\s]*)", " ".join(values)))
        else:
            given[flag] = values if plain_name(flag) in _TAKE_SEVERAL else values[0] if values else True
            named[name] = flag
    setup = LaneDraft(at, f"{engine} command", engine, engine=engine, is_whole=False, typed=command.flags)

    def taken(name: str) -> Any:
        return given.pop(named.get(name, name), None)

    host, port, served, backend, url = map(taken, ("host", "port", "served_model_name", "backend", "base_url"))
    file, batch, chats = taken("hf_file"), engine == "lm-eval" and taken("batch_size"), taken("apply_chat_template")
    if engine == "ms-swift" and given.get("--quant_method") == "bnb":
        setup.settings["quantization"] = {"4": "nf4", "8": "8bit"}.get(str(given.get("--quant_bits")))
    set_flags(setup, given, {name: to for name, to in tool.flags.items() if to != "backend"})
    if engine in ("ms-swift", "lm-eval"):
        setup.engine = next((each for each in ENGINES if each.lower() == backend), LOCAL)
    if file and "model" in setup.settings:
        setup.settings["model"] = f"{setup.settings['model']}/{file}"
    if isinstance(prompt := setup.settings.get("prompt"), str) and engine in ("llama.cpp", "MLX"):
        setup.settings["prompt"] = prompt.replace("\\n", "\n").replace("\\t", "\t")
    applies_a_template = (chats and is_on(chats)) or "chat" in str(backend)
    defaults = {name: each for name, each in tool.defaults.items() if name != "template" or not applies_a_template}
    setup.assume(f"{engine}'s default", **defaults)
    setup.batch_size = int(batch) if setup.engine == LOCAL and re.fullmatch(r"[0-9]{1,4}", str(batch)) else 1
    setup.ignore([named.get("batch_size", "batch_size")] if batch and setup.batch_size == 1 else [])
    if url or tool.port:
        if "$" in f"{host}{port}":
            setup.assumed["endpoint"] = "the report does not give the value of its host or port"
        host, port = (None if "$" in str(each) else each for each in (host, port))
        port = port or tool.port
        published = re.search(rf"(\d{{2,5}}):{re.escape(str(port))}\b", docker)
        host = "localhost" if docker or host in (None, True, "0.0.0.0", "::") else host
        setup.is_request = True
        setup.settings["endpoint"] = endpoint_of(str(url or f"http://{host}:{published[1] if published else port}"))
    if tool.port and tool is not OLLAMA:
        setup.serves(served or (engine == "ms-swift" and str(setup.settings.get("model", "")).rpartition("/")[2]))
        draft.launches.append(setup)
    else:
        draft.setups.append(setup)
