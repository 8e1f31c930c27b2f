"""One frame's JSON, read into the model as far as it can be, with whatever is wrong with it."""

import re
from typing import Any, Literal

import msgspec

from agentctl.checks.fields import MISSING_FIELD, MIXED_VERSIONS, Fault, Linter, missing, shape_fault
from agentctl.checks.finding import Problem, quote, rule
from agentctl.protocol.model import JsonObject, RequestId, Result, Version, Wire
from agentctl.protocol.wire.codec import KINDS
from agentctl.protocol.wire.jsonrpc import id_of
from agentctl.protocol.wire.rest import as_1_0, is_0_3
from agentctl.protocol.wire.shapes import ShapeError, camel_case, read
from agentctl.protocol.wire.versions import CODECS

INVALID_JSON = rule("invalid-json", "error", "A frame is not JSON.")
NOT_A2A = rule("not-a2a", "error", "A frame is JSON, but not a Task, a message or an update.")
AGENT_ERROR = rule("agent-error", "error", "The agent answered with a JSON-RPC, JSON or HTTP error.")

_NOT_UTF8 = Problem("The frame is not UTF-8 text.", "Send and save JSON as UTF-8.", key="encoding")
_HALF_PAIR = re.compile(rb"(?i)\\ud[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..)\\ud[c-f]")
_MAX_REPAIRS = 8
_NAMES = {kind: name for name, kind in KINDS.items()}
_CARD_KEYS = frozenset({"skills", "capabilities", "supportedInterfaces", "protocolVersion", "defaultInputModes"})


class Decoded(msgspec.Struct):
    kind: Literal["result", "error", "card", "request", "unreadable"]
    result: Result | None = None
    version: Version | None = None
    request_id: RequestId = None
    path: str = ""  # This is the path of the result's own object.
    final: bool | None = None
    faults: list[Fault] = []  # Their paths start at the frame's root.
    has_gaps: bool = False
    document: Any = None  # Only a card or a request has this.
    is_old_rest: bool = False  # The frame is 0.3's HTTP+JSON, and has been read as 1.0.


def decode(
    data: bytes, is_event: bool, usual: Version | None, is_live: bool = False, wire: Wire | None = None
) -> Decoded:
    """Read one frame. `usual` is the version of the frames so far. A live frame is held to stricter rules."""
    try:
        document = msgspec.json.decode(data)
        is_bare = isinstance(document, dict) and not document.keys() & {"result", "jsonrpc", "error", "code"}
        if not (is_bare and (wire == "0.3-rest" or (wire is None and is_0_3(document)))):
            return _read_document(document, is_event, usual, is_live)
        # This binding has no way to say that a list is empty, and 0.3 allows a message with only metadata.
        frame = _read_document(as_1_0(document), is_event, usual, is_live=False)
        update = document.get("statusUpdate")
        frame.is_old_rest, frame.final = True, update.get("final") is True if isinstance(update, dict) else None
        return frame
    except RecursionError:
        problem = Problem("The JSON nests too deeply to be read.", "Flatten the data.", key="depth")
    except UnicodeDecodeError:
        problem = _NOT_UTF8
    except msgspec.DecodeError as error:
        problem = _why_not_json(data, str(error))
    return Decoded("unreadable", faults=[(INVALID_JSON, problem)])


def _why_not_json(data: bytes, error: str) -> Problem:
    if data == b"[DONE]":
        return Problem("`[DONE]` is not JSON, and A2A has no such marker.", "End with the closing update.", key="done")
    if data.startswith(b"{'"):
        return Problem("This is a Python dict's repr, not JSON.", "Write it with json.dumps.", key="repr")
    if "UTF-8" in error:
        return _NOT_UTF8
    if _HALF_PAIR.search(data):
        cause = "A string holds half of a surrogate pair, as when an emoji is split between tokens."
        return Problem(f"{cause} Strict parsers refuse it.", "Split text between characters.", key="surrogate")
    if "truncated" in error:
        return Problem("The JSON stops before its end.", "See what cut the frame short.", key="cut")
    offset = re.search(r"\(byte (\d+)\)", error)
    start = max(int(offset[1]) - 20, 0) if offset else 0
    near = quote(data[start : start + 50].decode(errors="replace"))
    cause = f"The frame is not valid JSON: {error.removeprefix('JSON is malformed: ')}, near {near}."
    return Problem(cause, "Write each frame with a JSON encoder.")


def looks_like_card(value: object) -> bool:
    return isinstance(value, dict) and (not _CARD_KEYS.isdisjoint(value) or ("name" in value and "url" in value))


def error_in(document: object) -> str | None:
    """Return what a JSON-RPC error says, or the plain JSON error of a framework or a gateway."""
    if not isinstance(document, dict) or document.get("result") is not None:
        return None
    error = document.get("error") or document.get("detail") or document.get("errors")
    if isinstance(error, dict) and isinstance(error.get("message"), str):
        code = f" ({quote(error['code'])})" if "code" in error else ""
        return f"{error['message'][:500].rstrip('.')}{code}"
    if not error and isinstance(document.get("message"), str) and "kind" not in document:
        error = document["message"]
    return (error[:500].rstrip(".") if isinstance(error, str) else quote(error, 200)) if error else None


def _read_document(document: Any, is_event: bool, usual: Version | None, is_live: bool) -> Decoded:
    if not isinstance(document, dict):
        return _not_a2a(document, "")
    if said := error_in(document):
        problem = Problem(f"The agent answered with an error: {said}.", "Its own log may say more.", key=said)
        return Decoded("error", request_id=id_of(document), faults=[(AGENT_ERROR, problem)])
    if "method" in document and "params" in document:
        return Decoded("request", request_id=id_of(document), document=document)
    has_envelope = "result" in document or "jsonrpc" in document
    body, path = (document.get("result"), "result") if has_envelope else (document, "")
    if looks_like_card(body):
        return Decoded("card", document=body)
    frame = _read_result(body, path, is_event, usual, is_live) if isinstance(body, dict) else _not_a2a(body, path)
    if has_envelope:
        frame.request_id = id_of(document)
        if frame.result and document.get("jsonrpc") != "2.0":
            frame.faults.append((MISSING_FIELD, Problem('`jsonrpc` is not "2.0".', "Set it so.", "jsonrpc", "jsonrpc")))
        if frame.result and "id" not in document:
            frame.faults.append(missing("id"))
    return frame


def _not_a2a(value: object, path: str) -> Decoded:
    found = f"an object with the keys {quote(list(value))}" if isinstance(value, dict) else quote(value)
    fix = "Send a Task, a message, a status update or an artifact update."
    return Decoded("unreadable", faults=[(NOT_A2A, Problem(f"The frame holds {found}, which is not A2A.", fix, path))])


def _name_by_fields(body: JsonObject) -> str | None:
    if isinstance(body.get("artifact"), dict):
        return "artifactUpdate"
    if isinstance(body.get("status"), dict):
        return "task" if "id" in body and not body.keys() & {"final", "taskId", "task_id"} else "statusUpdate"
    return "message" if "parts" in body and body.keys() & {"role", "messageId"} else None


def _read_result(body: JsonObject, path: str, is_event: bool, usual: Version | None, is_live: bool) -> Decoded:
    kind = body.get("kind")
    name = _NAMES.get(kind) if isinstance(kind, str) else None
    if not name and (wrapper := _wrapper_in(body)):
        linter = Linter("1.0", is_live)
        name, body, path = linter.key(wrapper, path), body[wrapper], f"{path}.{wrapper}".lstrip(".")
    elif name := name or _name_by_fields(body):
        linter = Linter("0.3" if kind else _version_by_values(body) or usual or "0.3", is_live)
        if linter.version == "1.0" and (is_event or name != "task"):  # Only a get or a cancel gives a bare Task.
            problem = Problem(f"A2A 1.0 wraps this object in `{name}`.", f'Send {{"{name}": ...}}.', path, "wrapper")
            linter.faults.append((MISSING_FIELD, problem))
    else:
        return _not_a2a(body, path)
    version = linter.version
    if usual and version != usual:
        cause = f"This frame is A2A {version}, in a stream that is A2A {usual}."
        linter.faults.append((MIXED_VERSIONS, Problem(cause, "Answer in the version of the request.", path)))
    linter.visit(name, body, path)
    result, has_gaps = _salvage(name, body, path, linter)
    final = body.get("final") if version == "0.3" and type(body.get("final")) is bool else None
    return Decoded("result" if result else "unreadable", result, version, None, path, final, linter.faults, has_gaps)


def _wrapper_in(body: JsonObject) -> str | None:
    """Return the key under which A2A 1.0 has put the result's own object."""
    return next((key for key, inner in body.items() if isinstance(inner, dict) and camel_case(key) in KINDS), None)


def _version_by_values(body: JsonObject) -> Version | None:
    status = body.get("status")
    word = status.get("state") if isinstance(status, dict) else body.get("role")
    return ("1.0" if word.isupper() else "0.3") if isinstance(word, str) else None


def _salvage(name: str, body: JsonObject, path: str, linter: Linter) -> tuple[Result | None, bool]:
    """Read `body`, leaving out what cannot be read. Only the first fault is told, as the rest may follow from it."""
    shape = CODECS[linter.version].shapes[name]
    for attempt in range(_MAX_REPAIRS):
        try:
            return read(body, shape, is_known_normal=True).model(), attempt > 0
        except ShapeError as error:
            steps = [int(step) if step.isdigit() else step for step in re.findall(r"\w+", error.path)]
            trail = _follow(body, steps)
            if not attempt:
                value = trail[-1] if len(trail) > len(steps) else None
                linter.faults.append(shape_fault(error, f"{path}.{error.path}".strip("."), value, linter.version))
            if len(trail) < 2:
                break
            del trail[-2][steps[len(trail) - 2]]
    return None, True


def _follow(value: Any, steps: list[int | str]) -> list[Any]:
    """Return the values along a path, as far as it leads."""
    trail = [value]
    for step in steps:
        try:
            trail.append(trail[-1][step])
        except (LookupError, TypeError):
            break
    return trail
