"""Whether an agent can take a message. A part that it cannot take is refused, never dropped."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from agentctl.protocol.card import Extension
from agentctl.protocol.jsonrpc import Code, RpcError
from agentctl.protocol.model import Message


def check_parts(message: Message, text_only: bool, input_modes: list[str]) -> None:
    for index, part in enumerate(message.parts):
        if part.kind == "text":
            continue
        media_type = (part.media_type or "").partition(";")[0].strip().lower()
        if text_only:
            problem = f"This agent takes only text, and the message has a {part.kind} part."
        elif part.kind == "file" and media_type and not any(_covers(mode, media_type) for mode in input_modes):
            problem = f"This agent takes {', '.join(input_modes)}, and not {media_type[:80]}."
        else:
            continue
        raise RpcError(Code.CONTENT_TYPE_NOT_SUPPORTED, problem, field=f"message.parts[{index}]")


def _covers(mode: str, media_type: str) -> bool:
    # Many cards say just "text" or "file", which are not media types.
    return "/" not in mode or fnmatchcase(media_type, mode.lower())


def negotiate_extensions(declared: list[Extension], asked: Collection[str]) -> list[str]:
    """The URIs that both sides have."""
    for extension in declared:
        if extension.required and extension.uri not in asked:
            message = f"This agent requires the extension {extension.uri}. Name it in the A2A-Extensions header."
            raise RpcError(Code.EXTENSION_SUPPORT_REQUIRED, message)
    return [extension.uri for extension in declared if extension.uri in asked]
