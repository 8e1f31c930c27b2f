"""Checks of artifact chunks and of tokens."""

from collections.abc import Iterator

from agentctl.checks.finding import Problem, check, quote
from agentctl.checks.stream import End, Stream, said_in
from agentctl.protocol.model import ArtifactUpdate, StatusUpdate


@check("error", ArtifactUpdate)
def append_unopened(stream: Stream, update: ArtifactUpdate) -> Iterator[Problem]:
    """A chunk is appended to an artifact that was never opened. A warning if an unseen turn may have opened it."""
    task, name = stream.task, update.artifact.artifact_id
    if update.append and name not in task.takes_chunks and not (stream.partial or task.has_gaps):
        cause = f"This chunk is appended to the artifact {quote(name)}, which was never opened, so clients drop it."
        fix = "Send an artifact's first chunk with `append: false`, and keep one artifactId for all its chunks."
        yield Problem(cause, fix, "append", severity=None if task.is_known_from_start else "warning")


@check("error", ArtifactUpdate)
def chunk_after_last(stream: Stream, update: ArtifactUpdate) -> Iterator[Problem]:
    """A chunk is appended to an artifact after its `lastChunk`."""
    name = update.artifact.artifact_id
    if update.append and stream.task.takes_chunks.get(name) is False:
        cause = f"The artifact {quote(name)} has already had its last chunk."
        yield Problem(cause, "Set `lastChunk` on the last chunk alone.", "append")


@check("warning", StatusUpdate, ArtifactUpdate)
def cumulative_text(stream: Stream, update: StatusUpdate | ArtifactUpdate) -> Iterator[Problem]:
    """Tokens repeat all the text so far, instead of adding to it."""
    if isinstance(update, StatusUpdate):
        owner, parts, is_added = "", said_in(update), update.status.state == "working"
    else:
        owner, parts, is_added = update.artifact.artifact_id, update.artifact.parts, update.append
    if not (parts and (text := parts[0].text)):
        return
    (last_owner, last), stream.last_text = stream.last_text, (owner, text)
    if not (is_added and len(text) > len(last) > 0 and owner == last_owner and text.startswith(last)):
        stream.extensions = 0
        return
    stream.extensions += 1
    # Short tokens extend each other by chance ("a", "an", "and"), and so do rows of dots or digits.
    is_short_word = len(text) < 8 and text.isascii() and " " not in text.strip()
    is_beyond_chance = not is_short_word if stream.extensions > 1 else len(last) >= 16
    if is_beyond_chance and any(map(str.isalpha, last)):
        cause = f"Each token repeats the text before it ({quote(last, 30)}, then {quote(text, 40)})."
        path = "artifact.parts[0].text" if owner else "status.message.parts[0].text"
        yield Problem(f"{cause} Clients join tokens, so users read it many times.", "Send only the new text.", path)


@check("note", End)
def text_only_in_status(stream: Stream, end: End) -> Iterator[Problem]:
    """A task completes with its text only in `working` messages, which several frameworks do not read."""
    # An agent of our own does this only if its author chose to.
    is_whole = stream.ended_by == "completed" and not (stream.partial or stream.task.has_gaps or stream.is_own)
    if is_whole and stream.first_token and not stream.has_result_text:
        missing_it = "Google ADK and Strands get an empty answer, and so may Microsoft Agent Framework"
        cause = f"The answer's text is only in `working` messages. {missing_it}."
        fix = 'If they call this agent, send the whole text as an artifact too. In agentctl, that is answer="both".'
        yield Problem(cause, fix, place=stream.first_token)
