"""What an engine logs as it starts. It shows the run where no command does, and the rest of it is no prose."""

import re

from workbench.inputs.issues.commands import Command, add_command
from workbench.inputs.issues.draft import MOST_KEPT, ParseState, first_matches
from workbench.inputs.issues.flags import dtype_of
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.tools import TOOLS

# By engine: the line that names the model, and one that only its server logs.
_STARTS = {
    "llama.cpp": (
        r"llama_model_loader: loaded meta data .{0,60}? tensors from (?P<model>.{1,300}?) \(version",
        r"(?i:server) (?:is )?listening(?:.{0,80}?(?:port\W{1,3}|//[\w.]{1,40}:)(\d{2,5}))?",
    ),
    "vLLM": (
        r"(?:non-default args: \{|args: Namespace\(|LLM engine .{0,60}?with config: )(?P<given>.{1,20000})",
        r"API server version|APIServer|api_server\.py",
    ),
    "SGLang": (r"server_args=ServerArgs\((?P<given>.{1,20000})", r"server_args="),
}
# Of the hundred arguments that are logged, these bear on a case.
_ARGUMENT = re.compile(
    r"(?<![\w.])(model(?:_tag|_path)?|served_model_name|port|dtype|kv_cache_dtype|quantization|max_model_len"
    r"""|context_length|(?:tool_call|reasoning)_parser|chat_template)"""
    r"""(?:=|': )\[?(?:'([^']{1,300})'|(?!None)([\w./-]+))"""
)
# What a log may say of the cause, by the names of the signs in `suspects`.
_SIGNS = {
    "truncated": r"truncating input (?:prompt|messages)|input truncated",
    "adapter-keys": r"Found missing adapter keys",
    "initialized": r"were not initialized from the model checkpoint",
}
# These hold chat markers, runs of "!" and the words "User:", yet no model wrote them.
_LOOKS_LIKE_A_REPLY = re.compile(
    r"(?m)^.{0,40}chat.template(?: example:|, chat_template:|: \{)"
    r"(?>(?:.*+\n(?!```|[a-z]+(?:_\w+| +\w+)?: |system_info)){0,400}).*"
    r"|^.{0,40}: - kv .*(?:\n +\{.*)?|^Parsed message: .*"
    r"|^(?P<lead>.{0,40}\| )?(?P<border>!{20,})\n(?:(?P=lead))?(?i:warn|error|note).*\n"
    r"(?:.*\n){0,12}?.{0,42}(?P=border)$"
    r"|^!{8,} [A-Z].{8,80} !{8,}$"
)


def take_banners(paste: Paste, draft: ParseState) -> None:
    for found in first_matches(_LOOKS_LIKE_A_REPLY, paste.rest(), 16 * MOST_KEPT):
        paste.take(*found.span())


def read_logs(paste: Paste, draft: ParseState) -> None:
    draft.signs |= {sign for sign, line in _SIGNS.items() if re.search(line, paste.text)}
    for engine, (start, of_a_server) in _STARTS.items():
        if not (found := re.search(start, paste.text)):
            continue
        logged = _ARGUMENT.findall(found.groupdict().get("given") or "")
        given = {name.removesuffix("_tag"): quoted or bare for name, quoted, bare in reversed(logged)}
        draft.logged_dtype = dtype_of(given.get("dtype", draft.logged_dtype))
        model = found.groupdict().get("model") or given.get("model") or given.get("model_path")
        # Ollama logs as llama.cpp does, and stores a model under its hash.
        if not model or "sha256" in model:
            continue
        if shown := [each for each in (*draft.launches, *draft.setups) if each.engine == engine]:
            for each in shown:
                each.assume(f"the log at line {paste.line_at(found.start())} loads it", model=model)
                each.checkpoint = {"model": each.settings["model"]} | each.checkpoint if each.is_request else {}
        elif (serves := re.search(of_a_server, paste.text)) or not draft.setups:
            is_asked = any(not each.url or re.search(r":\d|local", each.url) for each in draft.requests)
            given |= {"model": model} | ({"port": serves[1]} if serves and serves.lastindex else {})
            tool = next(each for each in TOOLS if each.engine == engine)
            add_command(found.start(), tool, Command(0, 0, [], {}, given), "", draft, bool(serves or is_asked), "log")
            if draft.launches and "port" not in given and draft.launches[-1].at == found.start():
                draft.launches[-1].assumed["endpoint"] = "the log names no port"
