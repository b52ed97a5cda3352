"""What a set-up lacks and another part of the report holds."""

from workbench.inputs.issues.draft import LaneDraft, ParseState
from workbench.inputs.issues.flags import SAMPLING
from workbench.inputs.issues.lanes import check_settings, fill_batch
from workbench.inputs.issues.paste import REMOVED, Paste
from workbench.inputs.issues.prose import Mention
from workbench.inputs.issues.turns import TALK, set_turns

_ASKED = ("prompt", "messages")
_OF_A_REQUEST = ("system", "template", "tools", "chat_template_kwargs", *SAMPLING.values())


def asked_in_code(paste: Paste) -> Mention | None:
    """Libraries that no reader knows, such as qwen.cpp's, still take their prompt first."""
    for call in paste.scripts[0].calls:
        given = call.argument(0, "query", "prompt") if call.verb in ("chat", "stream_chat", "generate") else None
        if isinstance(text := given[0] if isinstance(given, list) and len(given) == 1 else given, str):
            return Mention(call.at, text, f"the script gives it to `{call.verb}`")
    return None


def complete(setups: list[LaneDraft], prompt: Mention | None, model: Mention | None, draft: ParseState) -> None:
    rows = [LaneDraft(reply.at, "quoted conversation", "") for reply in draft.replies]
    for row, reply in zip(rows, draft.replies, strict=True):
        set_turns(row, reply.turns)
    for setup in (*setups, *rows):
        check_settings(setup)
    lender = next((each for each in (*rows, *setups) if each.settings.keys() & _ASKED), None)
    shown = sorted((each for each in setups if each.source and not each.is_named), key=lambda each: not each.is_whole)
    for setup in setups:
        # A lane that shows no request of its own runs what the report shows for another.
        if shown and (setup.is_named or (shown[0].is_whole and setup.checkpoint and not setup.is_whole)):
            same = {name: shown[0].settings.get(name) for name in _OF_A_REQUEST}
            same["model"] = None if model else (shown[0].settings | shown[0].checkpoint).get("model")
            setup.assume(f"as in the {shown[0].source}", **same)
        if lender and not setup.settings.keys() & _ASKED:
            setup.assume(f"the {lender.source} asks it", **{name: lender.settings.get(name) for name in _ASKED})
        elif prompt and not setup.settings.keys() & _ASKED:
            setup.assume(prompt.why or "the report labels it so", prompt=prompt.text)
        if model:
            setup.assume(model.why, model=model.text)
        for name, (value, why) in draft.implied.items():
            setup.settings[name], setup.assumed[name] = value, why
        if setup.is_request and "not JSON compliant" in draft.reported.get("error", ""):
            setup.assume("a server raises that error only when it does not stream", stream=False)
        others = (row.settings.get("prompt") for row in rows)
        fill_batch(setup, [each for each in others if each and each != setup.settings.get("prompt")])
        if REMOVED in str([setup.settings.get(name) for name in TALK]):
            draft.assumed.append(f"Part of the prompt looks like a key, and now reads {REMOVED}.")
