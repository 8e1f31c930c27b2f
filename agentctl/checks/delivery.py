"""Checks of how frames travel: their SSE framing, their JSON-RPC envelope and their timing."""

from collections.abc import Iterator

from agentctl.checks.finding import Place, Problem, check, quote
from agentctl.checks.stream import End, Stream
from agentctl.checks.wire import Decoded
from agentctl.protocol.wire.capture import Document

_LOST_BY_CLIENTS = {
    "no last blank line": "No blank line follows the last event, so clients drop it.",
    "space on blank line": "The blank line after this event holds a space, so clients lose the event.",
}


@check("error", Document)
def sse_framing(stream: Stream, document: Document) -> Iterator[Problem]:
    """A stream is not SSE, a line lacks `data:`, or no blank line ends an event. Files are judged more kindly."""
    place, fix = Place(stream.place.frame), "End each event with two line feeds."
    if document.flaw == "no data prefix":
        cause = "This event runs over several lines, and clients ignore those that do not start with `data:`."
        yield Problem(cause, "Write the JSON on one line.", key=document.flaw, place=place)
    elif document.flaw == "no blank line":
        cause = "No blank line follows this event, so clients join it to the next and cannot parse either."
        yield Problem(cause, fix, severity=None if stream.asked else "warning", place=place)
    elif document.flaw and stream.is_live:
        yield Problem(_LOST_BY_CLIENTS[document.flaw], fix, place=place)
    elif _is_unframed(stream, document):
        cause = "The frames come as JSON lines, not as server-sent events, so clients cannot read the stream."
        fix = "Send Content-Type: text/event-stream, and each frame as `data: JSON` and a blank line."
        yield Problem(cause, fix, key="not SSE", place=place)


def _is_unframed(stream: Stream, document: Document) -> bool:
    """Clients take one plain JSON document in place of a stream, unless it is labelled as events."""
    is_stream = stream.is_live and stream.asked and stream.asked.is_stream
    return bool(is_stream and not document.is_event and (stream.frames or stream.is_labelled_sse))


@check("error", Decoded)
def request_id_changed(stream: Stream, frame: Decoded) -> Iterator[Problem]:
    """A frame's JSON-RPC id is not that of the request, or of the frames before it."""
    if frame.request_id != stream.request_id and None not in (frame.request_id, stream.request_id):
        source = "the request" if stream.asked else "the stream's first frame"
        cause = f"The JSON-RPC id is {quote(frame.request_id)}, but {source} has {quote(stream.request_id)}."
        yield Problem(cause, "Give every frame the id of the request.", place=Place(stream.place.frame, "id"))


@check("warning", End)
def buffered(stream: Stream, end: End) -> Iterator[Problem]:
    """A running agent's frames were made over time but arrived all at once, or came as plain JSON."""
    if not (stream.asked and stream.asked.is_stream) or stream.ended_by == "error":
        return
    timing = stream.timing
    waited, took = timing.first_arrival, timing.last_arrival - timing.first_arrival
    made_over = ((timing.last_stamp or 0) - (timing.first_stamp or 0)) / 1e6
    fix = "Flush each frame, and turn off buffering and compression in any proxy (nginx: `X-Accel-Buffering: no`)."
    if not stream.has_events and (stream.frames > 1 or stream.is_labelled_sse):
        return  # `sse-framing` has reported it.
    if not stream.has_events and (stream.task.id or stream.ended_by):
        cause = "The agent answered a streaming call with plain JSON, all at once."
        yield Problem(cause, "Send server-sent events, or declare `streaming: false` in the card.", place=Place())
    elif made_over >= 0.25 and took < made_over / 4 and waited > made_over * 0.75:
        cause = f"The frames were made over {made_over:.1f} s, but all arrived together after {waited:.1f} s."
        yield Problem(cause, fix, place=Place())
    elif not made_over and timing.frames >= 4 and waited >= 1 and took < waited / 20:
        cause = f"Nothing came for {waited:.1f} s, and then all {timing.frames} frames came together."
        yield Problem(cause, fix, place=Place())
