"""Every yield type and its frames."""

import msgspec

from agentctl.authoring.catalog import CATALOG
from agentctl.cli.terminal import write_bytes
from agentctl.protocol.codec import Version
from agentctl.protocol.jsonrpc import dump


def show_catalog(version: Version, form: str) -> None:
    """As exact SSE with a comment above each type, as JSON with a line for each, or `pretty`."""
    if form == "pretty":
        from agentctl.cli.views.yields import show_yield_types

        show_yield_types(version)
        return
    for entry in CATALOG.values():
        frames = entry.frames(version)
        if form == "json":
            documents = [msgspec.Raw(frame.json) for frame in frames]
            described = {"kind": entry.kind, "summary": entry.summary, "source": entry.source, "frames": documents}
            write_bytes(dump(described) + b"\n")
        else:
            comment = "".join(f": {line}\n" for line in [f"{entry.kind}: {entry.summary}", *entry.source.splitlines()])
            write_bytes(b"".join([comment.encode(), b"\n", *(frame.data for frame in frames)]))
