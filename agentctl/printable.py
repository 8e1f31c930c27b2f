"""Text from an agent or a client, made safe to show: it holds no control characters and no credentials."""

import os
import re
import sys
from collections.abc import Iterable, Mapping

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECRET_VARIABLE = re.compile(r"(^|_)(API_?KEY|KEY|SECRET|TOKEN|PASSWORD|PGPASSWORD)($|_)", re.IGNORECASE)
REDACTED = "[redacted]"
_SHORTEST_SECRET = 6  # Anything shorter turns up in ordinary text.


def secrets_among(variables: Mapping[str, str]) -> set[str]:
    """Return the values of the variables whose names say that they are secret."""
    # Shorter values are flags and counts, and would blot out ordinary words.
    secrets = {value for name, value in variables.items() if _SECRET_VARIABLE.search(name) and len(value) >= 8}
    return secrets | secrets_in_tokens(variables.get("AGENTCTL_TOKENS", "").split(","))


def secrets_in_tokens(entries: Iterable[str]) -> set[str]:
    return {entry.partition(":")[2].strip() or entry.strip() for entry in entries} - {""}


class Redactor:
    """Blots secrets out of what is about to be shown. Servers echo tokens in their errors."""

    def __init__(self) -> None:
        self.secrets: set[str] = set()
        self.pattern = ""

    def hide(self, *secrets: str) -> None:
        from json import dumps
        from urllib.parse import quote

        for secret in secrets:
            if len(secret) >= _SHORTEST_SECRET:
                in_json = dumps(secret, ensure_ascii=False)[1:-1]
                self.secrets |= {secret, quote(secret, ""), dumps(secret)[1:-1], in_json, in_json.replace("/", "\\/")}
        # A secret of digits is left alone within a longer number, and where it is a number in JSON.
        forms = sorted(self.secrets, key=len, reverse=True)
        self.pattern = "|".join(rf"(?<![\d.]){s}(?![\d,}}\]])" if s.isdigit() else re.escape(s) for s in forms)

    def text(self, text: str) -> str:
        return re.sub(self.pattern, REDACTED, text) if self.pattern else text

    def data(self, data: bytes) -> bytes:
        return re.sub(self.pattern.encode(), REDACTED.encode(), data) if self.pattern else data


class StreamRedactor:
    """Redacts bytes that come in chunks. It holds them back only while they could be the start of a secret."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        data = self._redactor.data(self._held + chunk)
        cut = min((_start_of_prefix(data, secret.encode()) for secret in self._redactor.secrets), default=len(data))
        self._held = data[cut:]
        return data[:cut]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held


def _start_of_prefix(data: bytes, secret: bytes) -> int:
    at = max(len(data) - len(secret), 0)
    while (at := data.find(secret[0], at)) >= 0:
        if secret.startswith(data[at:]):
            return at
        at += 1
    return len(data)


redactor = Redactor()  # A command gives this its credentials, and all that the command prints then lacks them.


def printable(text: str) -> str:
    """Write control characters as escapes, but for tab and line feed, so that a terminal does not obey them."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], redactor.text(text).replace("\r\n", "\n"))


def prepare_output() -> None:
    """Make stdout and stderr take any text."""
    # Windows gives a pipe an old code page, which holds few characters and is not what the exact bytes are in.
    encoding = "utf-8" if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ else None
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding=encoding, errors="backslashreplace")  # type: ignore[union-attr]
