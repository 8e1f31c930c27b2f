"""What an author gave as a part, read into the model."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from agentctl.authoring import sdk
from agentctl.authoring.messages import Content, File
from agentctl.errors import AuthorError
from agentctl.protocol.model import Part
from agentctl.protocol.values import capture, capture_text, is_pydantic_model

MAX_FILE_BYTES = 256 * 2**20
_BINARY = "application/octet-stream"


def read_part(value: object, path: str = "value") -> Part | None:
    """None if `value` is not something that a part can hold."""
    if isinstance(value, str):
        return Part("text", capture_text(str.__str__(value), path))
    if isinstance(value, Mapping | list):
        return Part("data", data=capture(value, path))
    if isinstance(value, Part):
        raw, rest = value.raw, msgspec.structs.replace(value, raw=None)
        return msgspec.structs.replace(msgspec.convert(capture(rest, path), Part), raw=raw)
    if isinstance(value, File):
        return Part("file", raw=value.bytes, url=value.url, filename=value.name, media_type=value.media_type)
    if isinstance(value, bytes | bytearray):
        return Part("file", raw=bytes(value), media_type=_BINARY)
    if isinstance(value, Path):
        return file_part(value)
    if sdk.sdk_name(type(value)):
        model = sdk.to_model(value)
        return model if isinstance(model, Part) else None
    if _is_record(value) and not isinstance(value, Content) and not type(value).__module__.startswith("agentctl."):
        return Part("data", data=capture(value, path))
    return None


def _is_record(value: object) -> bool:
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return is_dataclass or is_pydantic_model(value) or isinstance(value, msgspec.Struct)


def read_parts(values: Sequence[object]) -> list[Part]:
    if not isinstance(values, list | tuple):
        raise AuthorError(f"parts is of type {type(values).__name__}.", "Make it a list: parts=[...].")
    parts = []
    for index, value in enumerate(values):
        part = read_part(value, f"parts[{index}]")
        if part is None:
            cause = f"parts[{index}] is of type {type(value).__name__}."
            raise AuthorError(cause, "A part is a str, dict, list, bytes, Path or SDK part.")
        parts.append(part)
    return parts


def file_part(path: Path) -> Part:
    import mimetypes

    try:
        if not path.is_file():
            raise AuthorError(f"{path} is not a file.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise AuthorError(f"{path} is past the limit of 256 MiB.", "Send a link to it, or ArtifactChunks.")
        raw = path.read_bytes()
    except OSError as error:
        raise AuthorError(f"Cannot read {path}: {error.strerror}.") from None
    # The built-in table alone, so that a frame does not depend on the machine's own list of types.
    media_type, compression = mimetypes.MimeTypes().guess_type(f"file{''.join(path.suffixes)}")
    media_type = _BINARY if compression else media_type or _NEWER_TYPES.get(path.suffix.lower(), _BINARY)
    return Part("file", raw=raw, filename=capture_text(path.name, "the file's name"), media_type=media_type)


_OFFICE = "application/vnd.openxmlformats-officedocument"
_NEWER_TYPES = {
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".md": "text/markdown",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".webp": "image/webp",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
}
