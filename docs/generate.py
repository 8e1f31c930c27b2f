"""Rewrite the parts of the docs that come from the code: python docs/generate.py

A part lies between `<!-- generated: NAME -->` and `<!-- /generated -->`. NAME is a key of PARTS, or an agentctl
command whose output is the same on every run.
"""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from agentctl.checks import RULES
from agentctl.emit.catalog import CATALOG
from agentctl.protocol.wire.versions import CODECS

ROOT = Path(__file__).parents[1]
PART = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- /generated -->)", re.DOTALL)


def fenced(language: str, text: str) -> str:
    return f"```{language}\n{text.rstrip()}\n```"


def yield_table() -> str:
    rows = [f"| [`{entry.kind}`](#{entry.kind}) | {entry.summary} |" for entry in CATALOG.values()]
    return "\n".join(["| Kind | What it is |", "|---|---|", *rows])


def yield_frames() -> str:
    paragraphs = []
    for entry in CATALOG.values():
        code = "\n\n".join(filter(None, ["\n".join(entry.imports), entry.source]))
        paragraphs += [f"### {entry.kind}", entry.summary, fenced("py", code)]
        for version in CODECS:
            stream = b"".join(frame.data for frame in entry.frames(version)).decode()
            paragraphs += [f"A2A {version}:", fenced("text", stream)]
    return "\n\n".join(paragraphs)


def check_table() -> str:
    rows = [f"| `{rule.name}` | {rule.severity} | {rule.summary} |" for rule in RULES.values()]
    return "\n".join(["| Name | Severity | What it finds |", "|---|---|---|", *rows])


PARTS: dict[str, Callable[[], str]] = {"checks": check_table, "yield-table": yield_table, "yield-frames": yield_frames}


def transcript(command: str) -> str:
    """A command or a pipeline of them, and what it prints."""
    plain = {name: value for name, value in os.environ.items() if name != "FORCE_COLOR"}
    plain |= {"COLUMNS": "88", "PYTHONUTF8": "1"}
    output = b""
    for stage in command.split(" | "):
        arguments = [sys.executable, "-m", *shlex.split(stage)]
        done = subprocess.run(arguments, input=output, capture_output=True, env=plain, cwd=ROOT, check=False)
        output = done.stdout
    return fenced("console", f"$ {command}\n{(output + done.stderr).decode()}")


def regenerated(page: Path) -> str:
    def fill(part: re.Match[str]) -> str:
        start, name, end = part.groups()
        return f"{start}{transcript(name) if name.startswith('agentctl ') else PARTS[name]()}\n{end}"

    return PART.sub(fill, page.read_text(encoding="utf-8"))


def pages() -> list[Path]:
    everything = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    return [page for page in everything if PART.search(page.read_text(encoding="utf-8"))]


if __name__ == "__main__":
    for page in pages():
        if (text := regenerated(page)) != page.read_text(encoding="utf-8"):
            page.write_text(text, encoding="utf-8", newline="\n")
            print(f"Rewrote {page.relative_to(ROOT)}")
