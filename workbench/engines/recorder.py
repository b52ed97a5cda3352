"""Write a lane's events into its trace."""

from workbench.analysis.reply_parts import split_reply
from workbench.engines.events import Event, LaneEnded, LaneUpdated, Measured, Started, TokenMade
from workbench.schema.trace import LaneTrace, Trace
from workbench.text.streamers import make_streamer


class Recorder:
    """Writes one lane's events into its trace, and works out when its streamer shows each token."""

    def __init__(self, lane: LaneTrace, releases_words: bool) -> None:
        self._lane = lane
        self._streamer = (
            None if lane.streamer == "server" else make_streamer(lane.streamer, releases_words=releases_words)
        )
        self._shown = 0

    def add(self, token: TokenMade) -> None:
        lane, stats = self._lane, vars(token.stats)
        row = stats | {"id": token.id, "bytes": token.data.hex(), "part": token.part}
        row |= {"made_ms": token.made_ms, "shown_ms": token.shown_ms}
        for column in type(lane.tokens).model_fields:
            getattr(lane.tokens, column).append(row.get(column))
        if len(lane.tokens) == 1:
            lane.first_token_ms = token.made_ms
        if token.special and token.id is not None and token.id not in lane.special_ids:
            lane.special_ids.append(token.id)
        lane.alternative_bytes.update((other, data.hex()) for other, data in token.alternative_bytes.items())
        if self._streamer:
            self._show(self._streamer.put(b"" if token.special else token.data))

    def learn(self, learned: LaneUpdated) -> None:
        for name, value in learned.fields.items():
            setattr(self._lane, name, value)

    def end(self, ending: LaneEnded) -> None:
        self._lane.finish, self._lane.error, self._lane.error_kind = ending.finish, ending.error, ending.error_kind
        if not self._streamer:
            return
        split_reply(self._lane, ending.parsed)
        # When `generate` raises, nobody flushes the streamer.
        if ending.finish != "error" and self._lane.tokens.id[-1:] != [None]:
            self._show(self._streamer.end())

    def note(self, measured: Measured) -> None:
        self._lane.peaks, self._lane.changed_on_disk = measured.peaks, measured.changed_on_disk
        self._lane.unobserved += measured.unobserved
        self._lane.training = measured.training or self._lane.training
        if self._lane.audit:
            self._lane.audit.logit_shift, self._lane.audit.predicting = measured.logit_shift, measured.predicting

    def _show(self, count: int) -> None:
        tokens = self._lane.tokens
        for index in range(self._shown, count):
            tokens.shown_at[index], tokens.shown_ms[index] = len(tokens) - 1, tokens.made_ms[-1]
        self._shown = count


class RunRecorder:
    """Writes all of a run's events into its trace."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._lanes = trace, dict[str, Recorder]()

    def take(self, event: Event) -> None:
        if isinstance(event, Started):
            self._trace.environment, self._trace.lanes = dict(event.environment), event.lanes
            self._lanes = {lane.name: Recorder(lane, event.releases_words) for lane in event.lanes}
        elif isinstance(event, TokenMade):
            self._lanes[event.lane].add(event)
        elif isinstance(event, LaneUpdated):
            self._lanes[event.lane].learn(event)
        elif isinstance(event, LaneEnded):
            self._lanes[event.lane].end(event)
        elif isinstance(event, Measured):
            self._lanes[event.lane].note(event)
