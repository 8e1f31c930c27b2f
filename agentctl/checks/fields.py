"""Faults in a frame's fields. The codecs forgive much of this, as some clients do, but other clients do not."""

import re
from datetime import datetime
from typing import Any

from agentctl.checks.finding import Problem, Rule, Severity, quote, rule
from agentctl.protocol.model import STATES, JsonObject, Version
from agentctl.protocol.wire.codec import KINDS
from agentctl.protocol.wire.shapes import ShapeError, camel_case, role_of, state_of
from agentctl.protocol.wire.versions import CODECS

MISSING_FIELD = rule("missing-field", "error", "A frame lacks a field that its version requires.")
INVALID_FIELD = rule("invalid-field", "error", "A field has the wrong type, or a value that it cannot have.")
SNAKE_CASE = rule("snake-case", "error", "A protocol key is in snake_case. Keys in your own data may be.")
MIXED_VERSIONS = rule("mixed-versions", "error", "A2A 0.3 and 1.0 are mixed. A warning for a spare `kind` or `final`.")
NAIVE_TIME = rule("time-without-zone", "error", "A timestamp has no time zone. A warning in 0.3.")
TIME_OFFSET = rule("time-offset", "error", "A running agent's 1.0 timestamp has an offset, where A2A allows only `Z`.")
EMPTY_PARTS = rule("empty-parts", "error", "A running agent's message or artifact has no parts. A warning in a chunk.")
BAD_BASE64 = rule("bad-base64", "error", "A file's bytes are not base64.")

Fault = tuple[Rule, Problem]

# For each kind of object, the fields that hold further protocol objects.
_CHILDREN: dict[str, dict[str, str]] = {
    "task": {"status": "status", "history": "message", "artifacts": "artifact"},
    "statusUpdate": {"status": "status"},
    "artifactUpdate": {"artifact": "artifact"},
    "status": {"message": "message"},
    "message": {"parts": "part"},
    "artifact": {"parts": "part"},
    "part": {"file": "file"},
    "file": {},
}
_REQUIRED: dict[Version, dict[str, tuple[str, ...]]] = {
    "0.3": {
        "task": ("kind", "contextId"),
        "statusUpdate": ("kind", "taskId", "contextId", "final"),
        "artifactUpdate": ("kind", "taskId", "contextId"),
        "message": ("kind", "parts"),
        "artifact": ("parts",),
        "part": ("kind",),
    },
    "1.0": {"statusUpdate": ("taskId", "contextId"), "artifactUpdate": ("taskId", "contextId")},
}
# These are the protocol's keys of more than one word. Any other key is unknown, and the spec has readers ignore it.
_LONG_KEYS = {
    *KINDS,
    "taskId",
    "contextId",
    "messageId",
    "artifactId",
    "referenceTaskIds",
    "lastChunk",
    "mimeType",
    "mediaType",
}
_FLAGS = ("final", "append", "lastChunk")
_WORDS = {
    version: {*map(codec.state, STATES), codec.role("user"), codec.role("agent")} for version, codec in CODECS.items()
}


def field_of(path: str) -> str:
    """Return the end of a path, which is the same wherever one line of an agent's code makes the same mistake."""
    return ".".join(re.sub(r"\[\d+\]", "", path).split(".")[-2:])


def missing(path: str) -> Fault:
    name = path.rpartition(".")[2]
    return MISSING_FIELD, Problem(f"The required field `{name}` is missing.", "Add it.", path, name)


def shape_fault(error: ShapeError, path: str, value: object, version: Version) -> Fault:
    name = field_of(path).rpartition(".")[2]
    if error.problem == "This field is required":
        return missing(path)
    if error.problem == "Expected base64":
        fix = "Encode the file's bytes as base64, with no `data:` prefix."
        return BAD_BASE64, Problem(f"{quote(value, 40)} is not base64.", fix, path)
    fix = f"Correct it to match A2A {version}."
    if name == "state":
        fix = f"Use one of {', '.join(CODECS[version].state(state) for state in STATES[:-1])}."
    elif name == "role":
        fix = f"Use {CODECS[version].role('agent')}."
    shown = "" if isinstance(value, dict | list) or "Invalid enum" in error.problem else f" It is {quote(value)}."
    return INVALID_FIELD, Problem(f"`{name or 'result'}` is not valid: {error.problem}.{shown}", fix, path, name)


class Linter:
    """Walks a frame's protocol objects, and mends in place what it reports, so that each fault is told once."""

    def __init__(self, version: Version, is_live: bool) -> None:
        self.version = version
        self._is_live = is_live
        self._is_chunk = False
        self.faults: list[Fault] = []
        self._is_mixed = False

    def key(self, key: str, path: str) -> str:
        proper = camel_case(key)
        if proper not in _LONG_KEYS or key.startswith("_"):
            return key
        if proper != key and key.islower():
            cause = f"The key {quote(key)} is in snake_case, so most clients do not see it."
            fix = f"Write every protocol key in camelCase: {quote(proper)}. With pydantic, dump with by_alias=True."
            self._add(SNAKE_CASE, Problem(cause, fix, f"{path}.{key[:80]}"))
        return proper

    def visit(self, name: str, body: JsonObject, path: str) -> None:
        if "_" in "".join(body):
            for key in list(body):
                body[self.key(key, path)] = body.pop(key)
        self._check_dialect(name, body, path)
        if name in ("statusUpdate", "artifactUpdate"):
            self._check_flags(body, path)
            self._is_chunk = name == "artifactUpdate" and body.get("append") is True
        elif name == "status" and isinstance(time := body.get("timestamp"), str):
            self._check_time(time, path)
        elif self._is_live and name in ("message", "artifact"):
            self._check_parts(name, body, path)
        for key, child in _CHILDREN[name].items():
            value = body.get(key)
            if type(value) is dict and key not in ("parts", "artifacts", "history"):
                self.visit(child, value, f"{path}.{key}")
            elif type(value) is list:
                for index, item in enumerate(value):
                    if type(item) is dict:
                        self.visit(child, item, f"{path}.{key}[{index}]")
        for key in _REQUIRED[self.version].get(name, ()):
            if body.get(key) is None and not (self._is_mixed and key in ("kind", "final")):
                self._add(*(self._old_kind(body, path) if key == "kind" else missing(f"{path}.{key}")))
        if None in body.values():  # A null is a field that was left out, except as a part's data.
            for key in [key for key, value in body.items() if value is None and key != "data"]:
                del body[key]

    def _check_flags(self, body: JsonObject, path: str) -> None:
        for key in _FLAGS:
            if (flag := body.get(key)) is not None and type(flag) is not bool:
                cause = f"`{key}` is {quote(flag)}, which is not a boolean."
                self._add(INVALID_FIELD, Problem(cause, "Use true or false.", f"{path}.{key}", key))
                body[key] = str(flag).lower() in ("true", "1")

    def _check_parts(self, name: str, body: JsonObject, path: str) -> None:
        # ProtoJSON leaves an empty list out. Agent Stack sends metadata in a 0.3 message with no parts.
        is_empty = body.get("parts") == [] or (self.version == "1.0" and body.get("parts") is None)
        is_metadata = name == "message" and bool(body.get("metadata"))
        if is_empty and not (is_metadata and self.version == "0.3"):
            cause = f"This {name} has no parts. A2A wants at least one, and strict clients refuse it."
            severity: Severity | None = "warning" if self._is_chunk or is_metadata else None
            fix = f"Leave the {name} out, or give it a part."
            self._add(EMPTY_PARTS, Problem(cause, fix, f"{path}.parts", name, severity))

    def _old_kind(self, body: JsonObject, path: str) -> Fault:
        if "type" not in body:
            return missing(f"{path}.kind")
        cause = "The required field `kind` is missing. `type` was its name in early drafts of A2A."
        return MISSING_FIELD, Problem(cause, "Rename `type` to `kind`.", f"{path}.kind", "kind")

    def _check_dialect(self, name: str, body: JsonObject, path: str) -> None:
        other: Version = "1.0" if self.version == "0.3" else "0.3"
        key = "state" if name == "status" else "role"
        word: Any = body.get(key)
        if isinstance(word, str) and word in _WORDS[other]:
            codec = CODECS[self.version]
            body[key] = codec.state(state_of(word)) if key == "state" else codec.role(role_of(word))
            self._mixed(f"{quote(word)} is A2A {other}", f"Write {quote(body[key])}.", f"{path}.{key}")
        if self.version == "1.0":
            for key in ("kind", "final"):
                if body.get(key) is not None:
                    self._mixed(f"`{key}` is A2A 0.3", "Leave it out.", f"{path}.{key}", "warning")
        elif name in KINDS and body.get("kind") not in (None, KINDS[name]):
            cause = f"`kind` is {quote(body['kind'])}, which is not the kind of this object."
            self._add(INVALID_FIELD, Problem(cause, f"Write {quote(KINDS[name])}.", f"{path}.kind", "kind"))

    def _mixed(self, what: str, fix: str, path: str, severity: Severity | None = None) -> None:
        self._is_mixed = True
        cause = f"{what}, in a frame that is A2A {self.version}."
        self._add(MIXED_VERSIONS, Problem(cause, fix, path, severity or "", severity))

    def _check_time(self, time: str, status_path: str) -> None:
        try:
            has_zone = datetime.fromisoformat(time).tzinfo is not None
        except ValueError:  # The codec reports what is no time at all.
            return
        path = f"{status_path}.timestamp"
        fix = 'Use UTC and say so: datetime.now(UTC).isoformat().replace("+00:00", "Z").'
        if not has_zone:
            cause = f"The time {quote(time)} has no zone, so clients reject it or guess one."
            self._add(NAIVE_TIME, Problem(cause, fix, path, severity="warning" if self.version == "0.3" else None))
        elif self._is_live and self.version == "1.0" and not time.endswith("Z"):
            cause = f"The time {quote(time)} has an offset, and A2A 1.0 allows only `Z`."
            self._add(TIME_OFFSET, Problem(cause, fix, path))

    def _add(self, rule: Rule, problem: Problem) -> None:
        if not any(known is rule and told.key == problem.key for known, told in self.faults):
            self.faults.append((rule, problem._replace(path=problem.path.lstrip("."))))
