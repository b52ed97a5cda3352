"""Likely causes, ranked from what a report shows. None is proven, so each comes with the check that would settle it."""

import re
from collections.abc import Iterator

from workbench.analysis import catalogue
from workbench.analysis.markers import SPECIAL_TOKEN
from workbench.inputs.issues.draft import LaneDraft, ParseState
from workbench.inputs.issues.flags import TALK
from workbench.inputs.issues.keywords import SYMPTOMS
from workbench.inputs.issues.tools import OLLAMA_ASKS_IN
from workbench.schema.causes import Cause
from workbench.schema.reported import lacks_bfloat16

_MOST = 4
# Models' cards recommend up to this.
_STRONG_PENALTY = 1.2
# Likeliest first: the cause, the signs that must all show (one of each group), the reason, and the check.
_SUSPECTS = (
    (Cause.STREAMER, "strict|per-token", "A character can take several tokens, and the app decodes each alone",
     "Decode all the tokens at once, and see whether the text is whole"),
    (Cause.STREAMER, "stall transformers-streamer|no-spaces", "TextStreamer holds text back until a space comes",
     "Print each token id as it is made, and see whether they keep coming during the pause"),
    (Cause.TOKENIZER, "token-names", "The tokens' names are shown in place of their text",
     "Encode a sentence with that tokenizer and decode it, and see whether the spaces come back"),
    (Cause.TOKEN_LIMIT, "cut-short", "The reply ends too early", "Count its tokens, and run it with a higher limit"),
    (Cause.CONTEXT_LENGTH, "truncated", "The server logs that it cut the prompt",
     "Run it with a context that holds the whole prompt and the reply"),
    (Cause.ADAPTER, "adapter-keys", "peft warns that it did not find the adapter's weights",
     "Run `workbench check` on the model with its adapter"),
    (Cause.BAD_WEIGHTS, "initialized", "transformers warns that it made some weights up",
     "Run `workbench check` on the model"),
    (Cause.SAMPLER, "penalised garbage|worse", "A strong repetition penalty pushes out the common words",
     "Run it with a penalty of 1"),
    (Cause.MERGE, "quantized-merge no-effect|worse|garbage", "A merge into quantized weights is rounded",
     "Merge into the unquantized base, and run `workbench compare ADAPTER MERGED`"),
    (Cause.ADAPTER, "tuned no-effect", "The adapter may not be applied, or only in part",
     "Run the same prompt greedily with and without it, and run `workbench check` on it"),
    (Cause.TEMPLATE, "tuned no-effect", "A fine-tune may act only in the format that it was trained on",
     "Ask one of its training rows, with the same template and system prompt"),
    (Cause.TRAINING, "tuned reserved", "A base model's chat tokens are untrained, and so all alike",
     "Run `workbench diagnose` with its rows as `trained_on`, and look for `end-token-unlearned`"),
    (Cause.SERVER, "feature served", "Its title names a feature of the engine",
     "Start the server without that feature, and send the same request"),
    (Cause.SERVER, "concurrent served", "It is said to break when requests run together",
     "Send one request alone, and then several copies of it at once"),
    (Cause.SERVER, "parallel served", "It is said to break when the model is split over GPUs",
     "Run it on one GPU, or with a smaller model of the family on one and on two"),
    (Cause.PROMPT_WORDING, "prompts-differ", "One prompt works and another fails",
     "Reword the failing prompt at the same number of tokens"),
    (Cause.PROMPT_LENGTH, "prompts-differ", "The two prompts may also differ in length, which picks the kernel",
     "Pad the failing prompt to the working one's number of tokens"),
    (Cause.SERVER, "flags-differ", "Two runs differ in their flags", "Change those flags one at a time"),
    (Cause.SERVER, "flag-helps served", "A flag of the engine is said to matter", "Change those flags one at a time"),
    (Cause.SERVER, "release served", "Another release works", "Find the first release that fails"),
    (Cause.FP16_OVERFLOW, "collapse float16", 'It runs in float16, and from NaN argmax picks token 0, often "!"',
     "Run the same prompt in bfloat16 or float32"),
    (Cause.PARSER, "invalid-call", "The server's parser may have broken the call",
     "Send the same request with and without streaming, and compare both with the model's raw text"),
    (Cause.TEMPLATE, "tools jinja", "The template writes the tools, and earlier calls and results, into the prompt",
     "Print the prompt as the model gets it, and look for each tool, call and result in it"),
    (Cause.PARSER, "tools|reasoning", "It is about tool calls or reasoning, which a parser takes out of the text",
     "Send the same request to a server with the parser that the model's card names"),
    (Cause.STOP_TOKENS, "runs-on", "The reply does not end",
     "Print the reply with its special tokens, and see whether the one that ends the turn is a stop token"),
    (Cause.PADDING, "pads-right", "The batch is padded on the right", "Run the prompt alone"),
    (Cause.SERVER, "cache garbage|loop|collapse|worse", "The KV cache is quantized", "Run it with the default cache"),
    (Cause.CONFIG, "rope garbage|loop|worse", "The model's config is overridden", "Run it without the override"),
    (Cause.CONTEXT_LENGTH, "long garbage|loop|collapse|worse|empty", "It breaks on long input",
     "Count the prompt's tokens, and run it with a context that holds them and the reply"),
    (Cause.SERVER, "kernel garbage|loop|collapse", "A flag picks other kernels", "Run it without that flag"),
    (Cause.TEMPLATE, "template|tuned|raw|works-elsewhere|markers garbage|loop|runs-on|empty|worse|markers",
     "The prompt may not have the format that the model was trained on",
     "Print the prompt as the model gets it, beside the output of the tokenizer's `apply_chat_template`"),
    (Cause.FP16_OVERFLOW, "collapse unknown-dtype", "One token over and over is what NaN logits give",
     "Run the same prompt in bfloat16 or float32"),
    (Cause.MERGE, "merged garbage|loop|collapse|worse|no-effect", "The adapter may have gone into another base",
     "Run `workbench compare ADAPTER MERGED`"),
    (Cause.QUANTIZATION, "quantization garbage|loop|collapse|worse", "A quantization is named",
     "Run the same prompt on the unquantized model"),
    (Cause.ADAPTER, "adapter garbage|loop|collapse|empty|worse", "An adapter is loaded", "Run it without the adapter"),
    (Cause.PADDING, "batch garbage|collapse|empty|worse", "It runs in a padded batch", "Run the prompt alone"),
    (Cause.SAMPLER, "garbage|worse hot", "The temperature is above 1", "Run it at temperature 0"),
    (Cause.SAMPLER, "loop cold", "Greedy and cold sampling loop",
     "Run it with the sampling settings of the model's card"),
    (Cause.STREAMER, "bytes", "Characters are broken", "Ask without streaming, and see whether they are whole"),
    (Cause.SERVER, "served garbage|loop|collapse|worse|empty", "An engine's kernels or cache may be wrong",
     "Run the same checkpoint and prompt in transformers, greedily"),
    (Cause.TRAINING, "tuned garbage|loop|collapse|no-effect", "Training may have diverged, or been too short",
     "Ask the base model and an earlier checkpoint the same"),
    (Cause.BAD_WEIGHTS, "garbage|collapse", "Damaged weights give such text", "Run `workbench check` on them"),
)  # fmt: skip
_OF_A_FINDING = {
    catalogue.COLLAPSED_DISTRIBUTION.code: "collapse",
    catalogue.REPETITION_LOOP.code: "loop",
    catalogue.GIBBERISH.code: "garbage",
    catalogue.UNDECODED_TOKENS.code: "token-names",
    catalogue.MISSED_STOP.code: "runs-on",
    catalogue.EMPTY_REPLY.code: "empty",
    catalogue.INVALID_UTF8.code: "bytes",
    catalogue.TOOL_CALL_UNPARSED.code: "tools",
    catalogue.TOOL_CALL_INVALID.code: "invalid-call",
    catalogue.REASONING_LEAKED.code: "reasoning",
}
_OF_A_SYMPTOM = {*SYMPTOMS} - {"long", "tuned", "merged", "no-effect", "concurrent", "parallel", "jinja"}
_ON_TRANSFORMERS = ("Unsloth", "axolotl")
_QUANTIZED = re.compile(r"(?i)gptq|awq|int[48]|[48]-?bit|fp[48](?!\.py)|q\d_")
_FEATURE = re.compile(
    r"(?i)speculative|spec(?:.?decod|.?v2)|\beagle|\bmtp\b|disaggregat|cuda.?graph|torch.compile|dp.attention|\beplb"
    r"|attention.dp|hicache|(?:prefix|radix).?cach|chunked.prefill|expert.parallel|sleep mode|wake.up"
)
# Longer than any word or address.
_NO_SPACES = re.compile(r"[!-~]{100}")


def suspects(worst: LaneDraft, setups: list[LaneDraft], codes: list[str], draft: ParseState) -> list[str]:
    signs = {*_signs(worst, setups, draft), *draft.signs, *(_OF_A_FINDING.get(code, code) for code in codes)}
    if "empty" in signs and (worst.unasked_at or "only-loaded" in signs):
        return [_without_a_prompt(worst.unasked_at)]
    # A reply that reads well and is reported all the same is a wrong one.
    signs |= {"worse"} if draft.reported.get("output") and not codes and not signs & _OF_A_SYMPTOM else set()
    # No sampler makes a healthy model write garbage at a low temperature.
    signs -= {"cold"} if signs & {"garbage", "bytes", "collapse"} else set()
    found: dict[Cause | str, str] = {}
    for cause, needed, reason, check in _SUSPECTS:
        if all(signs.intersection(group.split("|")) for group in needed.split()):
            # Many things in a server can be wrong, each with a check of its own.
            found.setdefault(
                check if cause is Cause.SERVER else cause,
                f"{cause.headline} ({cause}). {reason}. To settle it: {check}.",
            )
    return [f"{rank}. Unproven: {line}" for rank, line in enumerate(list(found.values())[:_MOST], start=1)]


def _without_a_prompt(sent_to: str) -> str:
    send = ", or ".join(f"`{field}` to {path}" for path, field in OLLAMA_ASKS_IN.items() if sent_to in ("", path))
    return (
        "1. Unproven: Ollama finds no prompt in the request. It then only loads the model, and answers with no text. "
        f"To settle it: Send {send}."
    )


def _signs(worst: LaneDraft, setups: list[LaneDraft], draft: ParseState) -> Iterator[str]:
    settings, reported = worst.settings | worst.checkpoint, draft.reported
    words = f"{reported.get('symptom', '')} {reported.get('error', '')}"
    yield from (sign for sign, cue in SYMPTOMS.items() if re.search(cue, words, re.IGNORECASE))
    yield from worst.risks.values()
    dtype, name = settings.get("dtype", draft.logged_dtype), str(settings.get("model"))
    dtype = "" if "gguf" in name.lower() or worst.engine == "Ollama" else dtype
    talks = {str([each.settings.get(name) for name in TALK]) for each in setups if each.works or each is worst}
    shown = {
        str(settings.get("streamer")): True,
        "transformers-streamer": settings.get("streamer") == "transformers",
        "no-spaces": _NO_SPACES.search(reported.get("output") or ""),
        "prompts-differ": len(talks) > 1 and len({each.engine for each in setups} - {"transformers"}) <= 1,
        "float16": dtype == "float16" or (dtype == "auto" and lacks_bfloat16(reported.get("gpu", ""))),
        # Further down, a report also names what it has ruled out.
        "feature": _FEATURE.search(words.partition(". ")[0]),
        "unknown-dtype": dtype == "auto",
        "quantization": settings.get("quantization") or _QUANTIZED.search(f"{name} {words}"),
        "reserved": "<|reserved_special_token" in (reported.get("output") or ""),
        "adapter": settings.get("adapter"),
        "tuned": settings.get("adapter")
        or worst.typed.keys() & {"--lora", "--lora-scaled"}
        or worst.engine == "Unsloth",
        "merged": any("adapter" in each.source for each in draft.conversions),
        "quantized-merge": settings.get("quantization") and any(each.settings.get("merge_adapter") for each in setups),
        "hot": (temperature := settings.get("temperature", 0)) > 1,
        "penalised": settings.get("repetition_penalty", 1) > _STRONG_PENALTY,
        "markers": worst.is_request and SPECIAL_TOKEN.search(reported.get("output") or ""),
        "cold": temperature < 1,
        "raw": settings.get("template") == "raw" and re.search("(?i)instruct|chat|-it", name),
        "batch": settings.get("batch_with"),
        "pads-right": settings.get("batch_with") and settings.get("padding_side") == "right",
        "served": worst.is_request or (worst.stands_in and worst.engine not in _ON_TRANSFORMERS),
    }
    yield from (sign for sign, is_shown in shown.items() if is_shown)
