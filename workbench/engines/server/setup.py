"""A server lane before it is sent, and what cannot be seen of it from outside."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

from workbench.chat.openai import cut_off_by
from workbench.engines.interface import RunContext, RunOptions
from workbench.engines.lane_record import blank_lane
from workbench.engines.server.assembler import ReplyAssembler
from workbench.schema.conversation import conversation, raw_text
from workbench.schema.endpoints import Endpoint, parse_endpoint
from workbench.schema.errors import WorkbenchError
from workbench.schema.server import ServerExchange
from workbench.schema.settings import SAMPLER, TRAITS, Settings
from workbench.schema.trace import LaneTrace
from workbench.schema.traits import OnServer
from workbench.text.vocabulary import Vocabulary

_THE_SERVERS_OWN = tuple(name for name, traits in TRAITS.items() if traits.on_server is OnServer.FIXED)
_LOCAL_ONLY = tuple(name for name, traits in TRAITS.items() if traits.on_server is OnServer.IGNORED)


@dataclass(frozen=True)
class ServerLane:
    """`prompt` is what a plain completion sends. Without one, the lane uses the chat API."""

    name: str
    settings: Settings
    endpoint: Endpoint
    prompt: str | list[int] | None
    vocabulary: Vocabulary | None = field(repr=False)
    key: str | None = field(repr=False)

    @property
    def url(self) -> str:
        return self.endpoint.url(chat=self.prompt is None)

    def header(self) -> LaneTrace:
        lane = blank_lane(self.name, self.settings.model_copy(update=dict.fromkeys(_THE_SERVERS_OWN + _LOCAL_ONLY)))
        lane.settings |= dict.fromkeys(_LOCAL_ONLY) | {"tokenizer": self.settings.tokenizer}
        lane.sources = {name: source for name, source in lane.sources.items() if lane.settings[name] is not None}
        lane.assumed, lane.server = [], ServerExchange(url=self.url)
        return lane


def prepare(name: str, settings: Settings, seed: int, options: RunOptions, context: RunContext) -> ServerLane:
    """Only a tokenizer loads transformers."""
    access, at_hand = context.access, options.tokenizers.get(settings.model)
    if settings.seed is None and settings.temperature != 0:
        settings = settings.model_copy(update={"seed": seed})
    endpoint, prompt, vocabulary = parse_endpoint(settings.endpoint or ""), None, None
    if settings.template == "raw" or (settings.template is None and endpoint.wants_chat is False):
        prompt = raw_text(conversation(settings))
    needs_one = settings.template not in (None, "raw")
    if tokenizer := settings.tokenizer or at_hand:
        from workbench.engines.local.tokenizer_alone import tokenizer_for_server_lane

        # If the local lane's cannot be loaded, that lane says so.
        with nullcontext() if settings.tokenizer or needs_one else suppress(WorkbenchError):
            vocabulary, rendered = tokenizer_for_server_lane(
                settings.model_copy(update={"tokenizer": tokenizer}), access, context.on_progress
            )
            prompt = prompt or rendered
    elif needs_one:
        raise WorkbenchError(
            f'Lane "{name}" has a `template`, which a server does not take. Set `tokenizer`, so that it can be '
            "rendered here, or remove it."
        )
    return ServerLane(name, settings, endpoint, options.prompt_ids or prompt, vocabulary, access.keys.of(settings))


def not_observed(
    lane: ServerLane, served: ServerExchange, ignored: list[str], reply: ReplyAssembler | None, has_ids: bool
) -> list[str]:
    """`reply` is given once the lane has ended."""
    given, missing = lane.settings, ["entropy", "raw logits", "the weights"]
    if reply and reply.made:
        gaps = {
            "logprobs": not served.logprobs,
            "token ids": not reply.ids,
            "bytes of partial characters": not served.bytes_from_ids or served.doubts.merged,
            "the prompt's token ids": not has_ids,
            "token counts": not served.completion_tokens,
            "when each token was made": not served.streamed,
            "why the reply ended": cut_off_by(served.finish_reason) is None and not served.failure and not reply.left,
            "bytes from `tokenizer` (its ids are not the server's)": reply.rows.wrong_vocabulary,
        }
        missing += [what for what, is_missing in gaps.items() if is_missing]
    if unset := [name for name in SAMPLER if getattr(given, name) is None and given.temperature != 0]:
        missing.append(f"the server's own {' and '.join(unset)}" if len(unset) == 1 else "the server's own sampler")
    missing += [f"the effect of {name} (a request cannot set it)" for name in _THE_SERVERS_OWN if getattr(given, name)]
    missing += [f"the effect of {name} ({served.software} ignores it)" for name in ignored]
    return missing + [f"{name} (refused, so the request was sent again without it)" for name in served.refused]
