"""JSON-RPC requests: those that the page sends, and recorded ones in either version or as a curl command."""

import io
import shlex
from collections.abc import Sequence
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from agentctl.protocol import calls
from agentctl.protocol.card import capabilities_in, objects_in
from agentctl.protocol.forms import Field, value_of
from agentctl.protocol.log import Received
from agentctl.protocol.model import JsonObject, Message, Part, Record, Wire
from agentctl.protocol.stamps import Stamps, random_id
from agentctl.protocol.wire.codec import HttpRequest
from agentctl.protocol.wire.jsonrpc import Request
from agentctl.protocol.wire.versions import WIRES

# A system limits the bytes in a program's arguments, but not in those of the shell's own printf.
_MAX_ARGUMENT = 30_000


Credential = tuple[str, str, str]  # This is where a token goes (header, query or cookie), its name, and its prefix.


class Attachment(Record):
    name: str
    type: str
    size: int


class Draft(Record):
    """What the page wants done: cancel `task`, repeat a turn's message, or else send what the user has entered."""

    version: Wire
    context: str | None = None
    task: str | None = None
    turn: int | None = None  # A reply is for the question of this turn of `task`.
    text: str = ""
    files: list[Attachment] = msgspec.field(default_factory=list)
    form: JsonObject | None = None
    data: str = ""  # This and `metadata` are JSON as it was typed, because the browser would round large integers.
    metadata: str = ""
    extensions: str = ""
    repeat: str | None = None  # This is the task whose first message is to be sent again.
    cancel: bool = False


def read_draft(upload: bytes) -> tuple[Draft, list[Part]]:
    """Read the page's upload: a line of JSON, and then the files' raw bytes one after another."""
    stream = io.BytesIO(upload)
    draft = msgspec.json.decode(stream.readline(), type=Draft)
    files = [Part("file", raw=stream.read(f.size), filename=f.name, media_type=f.type or None) for f in draft.files]
    return draft, files


def entered(draft: Draft, files: list[Part], form: Field | None) -> Received:
    """Return what the user has entered. Raises ValueError, with words for them, if it cannot be sent."""
    parts = [Part("text", draft.text)] if draft.text else []
    parts += [Part("data", data=value_of(form, draft.form))] if form and draft.form is not None else []
    parts += [Part("data", data=_typed_json("Data", draft.data))] if draft.data.strip() else []
    metadata = _typed_json("Metadata", draft.metadata) if draft.metadata.strip() else None
    if not isinstance(metadata, dict | None):
        raise ValueError('Metadata must be a JSON object, such as {"locale": "en"}.')
    extensions = draft.extensions.replace(",", " ").split() or None
    if not "".join(extensions or ()).isascii():
        raise ValueError("An extension is a URI, and this has a character that a header cannot carry.")
    return Received(Message("", "user", [*parts, *files], None, None, metadata, extensions), 0, extensions=extensions)


def _typed_json(label: str, text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{label} is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}.") from None


def compose(draft: Draft, said: Received, card: JsonObject | None) -> tuple[JsonObject, bytes]:
    """Build a request that sends what was `said`. Returns its headers and conversation, and its body."""
    context_id = draft.context or Stamps().context_id()
    message = replace(said.message, message_id=random_id(), task_id=draft.task, context_id=context_id)
    capabilities = capabilities_in(card or {})
    streams = not card or capabilities.get("streaming") is True
    call = calls.Cancel(draft.task or "") if draft.cancel else calls.Send(message, streams, metadata=said.metadata)
    required = [str(each.get("uri")) for each in objects_in(capabilities, "extensions") if each.get("required")]
    headers = _headers(draft.version, list(dict.fromkeys([*required, *(said.extensions or ())])))
    request = WIRES[draft.version].request(call, 1)
    return {"headers": headers, "context": context_id, "path": request.url_under("/")}, request.body or b""


def _headers(version: Wire, extensions: Sequence[str] | None) -> dict[str, str]:
    headers = {"Content-Type": "application/json", "A2A-Version": WIRES[version].version}
    return headers | ({WIRES[version].extensions_header: ", ".join(extensions)} if extensions else {})


class _Envelope(Record):
    method: str


def _document(received: Received) -> str:
    return (received.request or "").removeprefix("\ufeff")


def was_streamed(received: Received) -> bool:
    """Return whether a request asked for a stream. `serve` does not record that, so its requests count as streams."""
    if received.request is None or received.is_streamed is not None:
        return received.is_streamed is not False
    method = msgspec.json.decode(_document(received), type=_Envelope).method
    return WIRES[received.version].methods[method][0] == "stream"


def _bare_request(received: Received, version: Wire | None) -> tuple[str, HttpRequest]:
    codec = WIRES[version or received.version]
    bare = calls.Send(replace(received.message, parts=[]), was_streamed(received))
    return codec.call(bare)[0], codec.request(bare, None, received.tenant)


def method_of(received: Received, version: Wire | None) -> str:
    method, request = _bare_request(received, version)
    return request.path or method


def request_body(received: Received, version: Wire | None) -> bytes:
    """Return a request's body as it came, or rebuilt if `version` is not the one that its client spoke."""
    call = calls.Send(received.message, stream=True, history_length=received.history_length)
    if received.request is not None:
        if version in (None, received.version):
            return received.request.encode()
        spoken, document = WIRES[received.version], msgspec.json.decode(_document(received))
        method = _bare_request(received, None)[0]
        original = spoken.read_call(Request(None, method, document if spoken.binding == "rest" else document["params"]))
        assert isinstance(original, calls.Send)
        call = original
    return WIRES[version or received.version].request(call, received.request_id).body or b""


def curl(received: Received, version: Wire | None, url: str, credential: Credential | None) -> str:
    headers = _headers(version or received.version, received.extensions)
    url = _bare_request(received, version)[1].url_under(url)
    lines = [f"curl -N {shlex.quote(url)}", *(f"-H {shlex.quote(f'{n}: {value}')}" for n, value in headers.items())]
    match credential:
        case "query", name, _:
            lines[0] = f'''curl -N {shlex.quote(f"{url}?{quote(name, safe='')}=")}"$TOKEN"'''
        case "cookie", name, _:
            lines.append(f'''-H {shlex.quote(f"Cookie: {name}=")}"$TOKEN"''')
        case _, name, prefix:
            lines.append(f'''-H {shlex.quote(f"{name}: {prefix}")}"$TOKEN"''')
    body = shlex.quote(request_body(received, version).decode())
    if len(body.encode()) > _MAX_ARGUMENT:
        return " \\\n  ".join([f"printf %s {body} |", *lines, "--data-binary @-"])
    return " \\\n  ".join([*lines, f"--data-binary {body}"])
