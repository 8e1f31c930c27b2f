"""A question with a JSON Schema, as fields to fill in. The playground and `chat` both draw and read these.

What a person has entered in a field is a str, a bool, a list of such, or a dict of such by the fields' names.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time
from itertools import count
from typing import Any, Literal

import msgspec
from msgspec import Struct

from agentctl.protocol.model import JsonObject, Part, as_object

DIALECT = "https://json-schema.org/draft/2020-12/schema"
MAX_FIELDS = 500  # Past these, a field takes JSON as text. A schema may refer to itself.
MAX_NESTING = 5

Kind = Literal["text", "integer", "number", "boolean", "choice", "date", "time", "date-time", "list", "object", "json"]

_TIMES: dict[str, tuple[Any, str]] = {
    "date": (date, "2026-12-31"),
    "time": (time, "14:30"),
    "date-time": (datetime, "2026-12-31T14:30"),
}
_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


class Field(Struct, omit_defaults=True, rename="camel"):
    """`default` is as a person would enter it. A list has its one kind of item in `fields`."""

    name: str
    label: str
    kind: Kind
    description: str = ""
    is_required: bool = False
    is_nullable: bool = False
    is_secret: bool = False
    default: Any = None
    choices: dict[str, Any] = {}  # This has the value of each choice by its label.
    fields: list["Field"] = []

    @property
    def hint(self) -> str:
        if self.kind in ("choice", "boolean"):
            return " / ".join(self.choices or ("yes", "no"))
        if self.kind in _TIMES:
            return f"such as {_TIMES[self.kind][1]}"
        return {"integer": "a whole number", "number": "a number", "json": "JSON", "list": "a list"}.get(self.kind, "")


def schema_in(parts: list[Part]) -> JsonObject | None:
    """Return the schema of a question's form, if it has one."""
    for part in parts:
        match part.data:
            case {"type": "object", "properties": dict()}:
                return dict(part.data)
    return None


def form_of(schema: JsonObject) -> Field:
    form = _SchemaReader(schema).field("", schema, True, 0)
    form.kind = "object"
    return form


class _SchemaReader:
    """Another server's schema may have any shape."""

    def __init__(self, root: JsonObject) -> None:
        self._definitions = as_object(root.get("$defs") or root.get("definitions"))
        self._numbers = count()

    def _resolved(self, given: object) -> JsonObject:
        schema = as_object(given)
        return as_object(self._definitions.get(str(schema.get("$ref")).rpartition("/")[2])) | schema

    def field(self, name: str, given: object, is_required: bool, depth: int) -> Field:
        schema = self._resolved(given)
        options = [self._resolved(each) for each in _list(schema.get("anyOf") or schema.get("oneOf"))]
        options = options or [{"type": kind} for kind in _list(schema.get("type"))]
        others = [option for option in options if option.get("type") != "null"]
        label = as_object(given).get("title") or name.replace("_", " ").capitalize()
        field = Field(name, str(label), "json", str(schema.get("description") or ""), is_required, others != options)
        if others and all("const" in option or "enum" in option for option in others):
            schema = schema | {"enum": [value for option in others for value in _choices(option)]}
        elif len(others) == 1 or any(option.get("type") == "string" for option in others):
            schema = schema | next((option for option in others if option.get("type") == "string"), others[0])
        if next(self._numbers) < MAX_FIELDS and depth <= MAX_NESTING:
            self._describe(field, schema, depth)
        field.default = _as_entered(field, schema.get("default"))
        return field

    def _describe(self, field: Field, schema: JsonObject, depth: int) -> None:
        kind, layout = schema.get("type"), str(schema.get("format"))
        if choices := _choices(schema):
            field.kind, field.choices = "choice", {_as_text(value): value for value in choices if value is not None}
        elif kind == "boolean" and field.is_nullable:  # A box that is not ticked would say no.
            field.kind, field.choices = "choice", {"yes": True, "no": False}
        elif kind == "string":
            field.kind, field.is_secret = layout if layout in _TIMES else "text", layout == "password"  # type: ignore[assignment]
        elif kind in ("integer", "number", "boolean"):
            field.kind = kind
        elif kind == "array" and "prefixItems" not in schema:
            field.kind, field.fields = "list", [self.field("", schema.get("items"), True, depth + 1)]
            field.fields[0].label = field.label
        elif kind == "object" and (properties := as_object(schema.get("properties"))):
            required = _list(schema.get("required"))
            field.kind = "object"
            field.fields = [self.field(name, each, name in required, depth + 1) for name, each in properties.items()]


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _choices(schema: JsonObject) -> list[Any]:
    return [schema["const"]] if "const" in schema else _list(schema.get("enum"))


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _as_entered(field: Field, value: Any) -> Any:
    if value is None:
        return None
    if field.kind == "object":
        return {each.name: _as_entered(each, as_object(value).get(each.name)) for each in field.fields}
    if field.kind == "list":
        return [_as_entered(field.fields[0], item) for item in _list(value)]
    if field.kind == "choice":
        return next((label for label, choice in field.choices.items() if choice == value), None)
    return value is True if field.kind == "boolean" else _as_text(value)


def value_of(field: Field, entered: Any) -> Any:
    """Return the JSON for what was entered. Raises ValueError, with words for the person, if it cannot be read."""
    if field.kind == "object":
        return dict(_members(field, as_object(entered)))
    if field.kind == "list":
        return [value_of(field.fields[0], item) for item in _list(entered) if item not in ("", None)]
    if field.kind == "text" or isinstance(entered, bool):
        return entered
    text = str(entered).strip()
    with suppress(ValueError, KeyError, RecursionError):
        if field.kind == "choice":
            by_lower_case = {label.strip().casefold(): value for label, value in field.choices.items()}
            return field.choices[entered] if entered in field.choices else by_lower_case[text.casefold()]
        if field.kind in _TIMES:
            return _TIMES[field.kind][0].fromisoformat(text).isoformat()
        if field.kind == "boolean":
            return _BOOLEANS[text.lower()]
        if field.kind == "json":
            return msgspec.json.decode(text)
        with suppress(ValueError):
            return int(text)
        if field.kind == "number" and abs(number := float(text)) < float("inf"):
            return number
    raise ValueError(f"{field.label} takes {field.hint.replace('such as', f'a {field.kind} such as')}.")


def _members(form: Field, entered: JsonObject) -> Iterator[tuple[str, Any]]:
    for field in form.fields:
        given = entered.get(field.name)
        if field.kind == "boolean" and given is False:
            yield field.name, False
        elif not _is_empty(given):
            yield field.name, value_of(field, given)
        elif field.is_nullable and (field.is_required or not _is_empty(field.default)):
            yield field.name, None
        elif field.kind in ("list", "object") and (field.is_required or not _is_empty(field.default)):
            yield field.name, value_of(field, given)
        elif field.kind == "text" and field.default:  # The default was there, and has been removed.
            yield field.name, ""


def _is_empty(entered: Any) -> bool:
    if isinstance(entered, dict | list):
        return all(map(_is_empty, entered.values() if isinstance(entered, dict) else entered))
    return entered in (None, "", False)
