"""A whole report as a case, with an account of how it was read."""

import re
from dataclasses import dataclass
from typing import Any

from workbench.inputs.issues import prose
from workbench.inputs.issues.bodies import read_bodies
from workbench.inputs.issues.commands import read_commands, read_curl
from workbench.inputs.issues.conversions import read_conversions, unrun_results
from workbench.inputs.issues.draft import MOST_KEPT, LaneDraft, ParseState
from workbench.inputs.issues.environment import read_environment
from workbench.inputs.issues.github import OTHER_COMMENT, OWN_COMMENT, issue_address
from workbench.inputs.issues.keywords import OF_GENERATION, REMEDY
from workbench.inputs.issues.lanes import as_case, complete, distinct, offer_expectation
from workbench.inputs.issues.launches import join_launches, read_modelfiles
from workbench.inputs.issues.llama_factory import read_llama_factory
from workbench.inputs.issues.logs import read_logs, take_banners
from workbench.inputs.issues.loose_settings import read_loose_settings
from workbench.inputs.issues.model_names import broken_model, mentioned_models, saved_result
from workbench.inputs.issues.needs import private_files, reply_to_post
from workbench.inputs.issues.opencompass import read_opencompass
from workbench.inputs.issues.outputs import broken_reply, check_replies
from workbench.inputs.issues.passages import passages_in
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.quoted_prompt import quoted_prompt
from workbench.inputs.issues.reference import choose_reference, judge
from workbench.inputs.issues.replay import replay_case
from workbench.inputs.issues.requests import requests_to_setups
from workbench.inputs.issues.scripts import read_scripts
from workbench.inputs.issues.summary import account
from workbench.inputs.issues.suspects import suspects
from workbench.inputs.issues.tools import main_engine
from workbench.inputs.issues.tracebacks import read_tracebacks
from workbench.inputs.issues.transcripts import read_transcripts
from workbench.inputs.issues.unused import list_unused
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_PASTE_BYTES
from workbench.schema.trace import Finding

# In the order in which they read. Each takes its part of the text, and leaves the rest to the next.
FORMATS = {
    "a traceback of a known kind, such as UnicodeDecodeError": read_tracebacks,
    "a curl command, in bash, cmd or PowerShell quoting": read_curl,
    "a command of vLLM, SGLang, llama.cpp, Ollama, MLX or another engine, also in docker": read_commands,
    "a command that merges, converts or quantizes": read_conversions,
    "a Modelfile": read_modelfiles,
    "a chat in a terminal, or a reply that a program printed": read_transcripts,
    "a script for transformers, Unsloth, vLLM, or a client such as OpenAI's SDK or LangChain": read_scripts,
    "LLaMA-Factory YAML": read_llama_factory,
    "an OpenCompass model config": read_opencompass,
    "a request's JSON body, a server's answer, or a prediction": read_bodies,
    "the log of vLLM, SGLang or llama.cpp": read_logs,
}
_BY_OTHERS = re.compile(rf"(?ms)^{OTHER_COMMENT}$.*?(?=^{OWN_COMMENT}$|\Z)")


@dataclass(frozen=True)
class Imported:
    """`case` is plain data, and may lack what the account lists as still needed."""

    case: dict[str, Any]
    account: dict[str, list[str]]
    # A case that forces the quoted output, and what it would show.
    replay: dict[str, Any] | None = None
    replay_shows: str = ""
    # For each line of the account about the quoted output, the finding that it tells of.
    findings: tuple[Finding | None, ...] = ()
    # To post: it asks for what is missing.
    reply: str | None = None


def read_report(text: str, stand_in: str | None = None) -> Imported:
    """`stand_in` is a tokenizer for the replay. Raises `WorkbenchError` if there is nothing to use."""
    if len(text) > MAX_PASTE_BYTES or len(text.encode(errors="replace")) > MAX_PASTE_BYTES:
        raise WorkbenchError(f"The report is over the limit of {MAX_PASTE_BYTES // 2**20} MiB. Leave out its logs.")
    if issue_address(text):
        raise WorkbenchError("This is only the address of an issue. Give it in place of the file, to have it fetched.")
    paste, draft = _read_formats(text)
    passages, is_served = passages_in(paste), draft.answered_by or any(each.is_request for each in draft.setups)
    lines, names = prose.prose_lines(passages), mentioned_models(REMEDY.sub("", paste.rest()), not is_served)
    model = broken_model(names, lines, paste.rest()) or draft.answered_by
    check_replies(passages, paste, draft)
    if not (draft.setups or draft.meanings or draft.replies or model or OF_GENERATION.search(paste.rest())):
        listed = "".join(f"\n- {name}" for name in (*FORMATS, "prose about a model, or its output"))
        raise WorkbenchError(f"Nothing in this text can be made into a case. These can be read:{listed}")
    setups = sorted(draft.setups, key=lambda each: each.at)[:MOST_KEPT] or [LaneDraft(0, "", "report", is_whole=False)]
    judge(setups, lines, model or "", paste, draft)
    setups += unrun_results(setups, paste, draft)
    broken = broken_reply(setups, paste, draft)
    output = broken.output if broken else None
    symptom = prose.symptom(passages, output or "") or draft.reported.get("error")
    draft.reported = {"symptom": symptom, "output": output} | draft.reported
    read_loose_settings(setups, paste)
    prompt = quoted_prompt(passages, model or "", bool(draft.meanings), broken.at if broken else 0, paste)
    saved = saved_result(lines)
    for setup in (each for each in setups if not each.is_request):
        setup.assume("the report says that the result was saved there", model=saved)
    complete(setups, prompt, model, draft)
    offer_expectation(setups, *prose.wished_for(passages), draft)
    setups = distinct(setups, draft)
    list_unused(setups, passages, paste, draft)
    return _imported(setups, model or "", stand_in, paste, draft)


def _read_formats(text: str) -> tuple[Paste, ParseState]:
    # Other people's comments hold advice and their own set-ups.
    own = _BY_OTHERS.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    paste = Paste(own)
    draft = ParseState(engine=main_engine(paste.text))
    draft.ignored += ["Other people's comments. Paste one by itself to read it."] * (own != text)
    read_environment(paste, draft)
    for read in (take_banners, *FORMATS.values()):
        read(paste, draft)
    requests_to_setups(paste, draft)
    join_launches(paste, draft)
    draft.setups = draft.setups or unrun_results([], paste, draft)
    return paste, draft


def _imported(setups: list[LaneDraft], model: str, stand_in: str | None, paste: Paste, draft: ParseState) -> Imported:
    output = draft.reported["output"]
    worst = min(setups, key=lambda each: (each.works, each.output != output, not each.fails))
    reference = choose_reference(setups, worst, draft)
    # Once someone puts their own files in, a clean run can say what the reporter had instead.
    had: dict[str, Any] = {name: worst.settings[name] for name in private_files(worst)}
    had |= {"batch_size": worst.batch_size} if worst.batch_size > 1 else {}
    draft.reported = {name: value for name, value in (draft.reported | had).items() if value is not None}
    kept = {"reported": draft.reported} if draft.reported else {}
    case = as_case(setups, output) | ({"reference": reference.name} if reference else {}) | kept
    codes = [fault.code for reply in draft.replies[:1] for fault in reply.faults]
    likely = suspects(worst, setups, codes, draft)
    replay, shows = replay_case(worst, output, model, stand_in)
    # Undoing a string's escapes can put together a key that the raw text did not show.
    shown = paste.redactor.masked_data([case, account(paste, draft, setups, likely), replay and replay | kept, shows])
    findings = tuple(fault for reply in draft.replies for fault in reply.faults or (None,))
    reply = reply_to_post(worst, model, draft.reported, likely)
    return Imported(shown[0], shown[1], shown[2], shown[3], findings, reply)
