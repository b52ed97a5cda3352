"""The samples that lm-evaluation-harness writes with `--log_samples`."""

import re
from typing import Any

from workbench.inputs.evaluations.rows import Columns, Layout, Row, RowReply, UnreadableRowError
from workbench.inputs.evaluations.turns import as_prompt, replies_in

_ASSUMPTIONS = (
    "lm-eval logs a text prompt as the model got it, so `template` adds nothing to it, and BOS only once.",
    "Where the request sets neither, lm-eval is greedy and makes up to 256 tokens.",
)
_SAME_NAME = ("top_p", "top_k", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty", "seed")
# In lm-eval's order of precedence.
_NAMES_OF_THE_LIMIT = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
_DEFAULT_LIMIT = 256
_BOS = re.compile(r"<s>|<bos>|<BOS_TOKEN>|<[|｜](?:begin.of.(?:text|sentence)|startoftext|bos)[|｜]>|\[BOS\]")
# `raw` lets the tokenizer add BOS, which some do and some do not. A template is encoded as it stands.
_AFTER_BOS = "{{ bos_token }}{{ messages[-1]['content'] }}"


def lm_eval_layout(sample: list[dict[str, Any]]) -> Layout | None:
    if not any("resps" in record for record in sample):
        return None
    filter_of: dict[int, Any] = {}

    def read(record: dict[str, Any]) -> Row | None:
        row = _read(record)
        # A task with several filters logs the same replies once for each.
        same = hash((str(row.id), *(reply.text for reply in row.replies)))
        return row if filter_of.setdefault(same, record.get("filter")) == record.get("filter") else None

    return Layout("lm-eval samples", Columns("arguments", "resps"), read, assumptions=_ASSUMPTIONS)


def _read(record: dict[str, Any]) -> Row:
    answers, requests = record.get("resps"), _requests(record.get("arguments"))
    if not isinstance(answers, list) or not answers:
        raise UnreadableRowError("it has no `resps`")
    prompt, options = requests[0] if requests else (None, None)
    settings = {"template": _AFTER_BOS if _BOS.match(prompt) else "raw"} if isinstance(prompt, str) else {}
    prompt = _without_bos(prompt)
    # A generation request has options. A log-likelihood request has a continuation, or nothing.
    if not isinstance(options, dict) and (scores := _scores(answers, sure=bool(requests))):
        return Row([], record.get("doc_id"), scores, prompt, settings)
    replies: list[RowReply] = []
    for index, answer in enumerate(answers):
        replies += replies_in(answer, _without_bos(requests[index][0]) if index < len(requests) else prompt)
    return Row(replies, record.get("doc_id"), prompt=prompt, settings=settings | _sampling(options))


def _without_bos(prompt: Any) -> Any:
    return prompt[bos.end() :] if isinstance(prompt, str) and (bos := _BOS.match(prompt)) else prompt


def _requests(arguments: Any) -> list[tuple[Any, Any]]:
    """Each request's prompt and second argument. Older releases wrote lists."""
    if isinstance(arguments, dict):
        arguments = [arguments[name] for name in sorted(arguments, key=lambda name: (len(name), name))]
    requests = []
    for each in arguments if isinstance(arguments, list) else []:
        if isinstance(each, dict):
            requests.append((as_prompt(each.get("arg_0")), each.get("arg_1")))
        elif isinstance(each, list) and each:
            requests.append((as_prompt(each[0]), each[1] if len(each) > 1 else None))
    return requests


def _scores(answers: list[Any], sure: bool) -> list[float]:
    """Each request's log-likelihood, which comes alone or with a flag, and as text."""
    scores = []
    for answer in answers:
        while isinstance(answer, list) and len(answer) == 1:
            answer = answer[0]
        flagged = isinstance(answer, list) and len(answer) == 2 and answer[1] in ("True", "False", True, False)
        if not (flagged or sure):
            return []
        try:
            scores.append(float(answer[0] if flagged else answer))
        except (TypeError, ValueError, OverflowError):
            return []
    return scores


def _sampling(options: Any) -> dict[str, Any]:
    if not isinstance(options, dict):
        return {}
    settings = {name: options.get(name) for name in _SAME_NAME}
    limits = (options[name] for name in _NAMES_OF_THE_LIMIT if options.get(name) is not None)
    settings["max_new_tokens"] = next(limits, _DEFAULT_LIMIT)
    settings["temperature"] = 0 if options.get("do_sample") is False else options.get("temperature") or 0
    until = options.get("until") or None
    settings["stop"] = [until] if isinstance(until, str) else until
    return {name: value for name, value in settings.items() if value is not None}
