"""Checks of SenseSpace's cards. An artifact may come before or after its placeholder, so most wait for the end."""

from collections.abc import Iterator

from agentctl.checks.finding import Problem, Severity, check, quote
from agentctl.checks.stream import End, Stream, said_in
from agentctl.protocol.model import StatusUpdate
from agentctl.protocol.sensespace import PAYLOAD_FIELDS, placeholder


def _said_everything(stream: Stream) -> bool:
    """Return whether the stream is whole. If it is not, the other half of a card may only have been lost."""
    is_cut_short = stream.ended_by in ("failed", "canceled", "error") or not (stream.ended_by or stream.partial)
    return not (is_cut_short or stream.task.has_gaps)


@check("error", End)
def placeholder_without_artifact(stream: Stream, end: End) -> Iterator[Problem]:
    """The text has `<artifact>ID</artifact>`, in one token or several, and no artifact has that id."""
    for name, place in stream.task.cards.placeholders.items():
        if name not in stream.task.takes_chunks and _said_everything(stream):
            cause = f"No artifact has the id {quote(name)}, so users see the placeholder instead of a card."
            fix = "Send an artifact update with exactly that artifactId."
            yield Problem(cause, fix, key=name, severity="warning" if stream.partial else None, place=place)


@check("warning", End)
def card_without_placeholder(stream: Stream, end: End) -> Iterator[Problem]:
    """An artifact holds a card, and no placeholder names it."""
    ledger = stream.task.cards
    for name, card in ledger.cards.items():
        is_card = card.type in PAYLOAD_FIELDS and card.has_payload
        may_be_placed = name in ledger.placed or name in ledger.inherited
        if is_card and not may_be_placed and _said_everything(stream) and not stream.partial:
            cause = f"No placeholder names the {card.type} card {quote(name)}, so SenseSpace does not show it."
            fix = f"Put {placeholder(name[:512])} in the text of a status update."
            yield Problem(cause, fix, key=name, place=card.place)


@check("warning", End)
def unknown_card_type(stream: Stream, end: End) -> Iterator[Problem]:
    """A placeholder names a card of a type that SenseSpace does not have."""
    ledger = stream.task.cards
    for name, card in ledger.cards.items():
        if card.type not in PAYLOAD_FIELDS and name in ledger.placed:
            cause = f"SenseSpace has no card of type {quote(card.type)}."
            yield Problem(cause, f"Use one of {', '.join(PAYLOAD_FIELDS)}.", "type", card.type, place=card.place)


@check("error", End)
def card_payload(stream: Stream, end: End) -> Iterator[Problem]:
    """A card's payload lacks a field that its type needs. A warning if no placeholder names the card."""
    ledger = stream.task.cards
    for name, card in ledger.cards.items():
        if card.missing and (card.has_payload or name in ledger.placed):
            cause = f"The {card.type} card {quote(name)} has no {' or '.join(card.missing)} in its payload."
            fix = f"Give the payload {' and '.join(PAYLOAD_FIELDS[card.type])}."
            severity: Severity = "error" if name in ledger.placed else "warning"
            yield Problem(cause, fix, "payload", f"{card.type} {card.missing}", severity, card.place)


@check("warning", StatusUpdate)
def card_in_status(stream: Stream, update: StatusUpdate) -> Iterator[Problem]:
    """Card data is sent in a status update, not in an artifact."""
    for index, part in enumerate(said_in(update)):
        match part.data:
            case {"type": str(kind), "payload": dict()} if kind in PAYLOAD_FIELDS:
                cause = f"The data of a {kind} card is in a status update, where SenseSpace does not look for it."
                fix = "Send it as an artifact with a placeholder. In agentctl, yield Tool, MiniApp or Payment."
                yield Problem(cause, fix, f"status.message.parts[{index}].data", kind)


@check("warning", End)
def inline_xml(stream: Stream, end: End) -> Iterator[Problem]:
    """The text has `<tool>`, `<miniapp>` or `<payment>` XML, which SenseSpace has deprecated."""
    for tag, place in stream.task.cards.inline_xml.items():
        fix = "Send a card: a placeholder in the text, and an artifact with the data."
        yield Problem(f"The text has inline <{tag}> XML, which SenseSpace has deprecated.", fix, key=tag, place=place)
