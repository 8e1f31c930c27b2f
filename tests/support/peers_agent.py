"""The agentctl agent that the client's tests talk to. The first word of a message picks what it does."""

import asyncio

from agentctl import (
    AgentArtifact,
    AgentMessage,
    ArtifactChunk,
    AuthRequired,
    InputRequired,
    Metadata,
    MiniApp,
    Payment,
    RunContext,
    Server,
    Tool,
    UserMessage,
)

server = Server()


@server.agent()
async def peer(message: UserMessage, context: RunContext):
    """Does what it is told."""
    match message.text:
        case "ask":
            answer = yield InputRequired(text="Which city?")
            yield f"You said {answer.text}."
        case "draft":
            yield AgentArtifact(["First draft"], name="draft")
            yield Tool("search", result="found")
            yield InputRequired(text="Go on?")
            yield AgentArtifact(["Last draft"], name="final")
        case "hang":
            yield "You said "
            await asyncio.Event().wait()
        case "fail":
            raise RuntimeError("It broke.")
        case "parts":
            yield {"files": [[file.name, file.media_type, file.url or file.bytes.hex()] for file in message.files]}
            yield {"data": [part.data for part in message.parts if part.kind == "data"]}
        case "count":
            yield f"{len(context.history)} messages so far."
        case "file":
            yield AgentArtifact(name="../../notes.bin", parts=[b"\x00\x01"])
        case "everything":
            for token in ("ha", "ha", "ha", ".", ".", ".", " a <b> c "):
                yield token
            yield {"progress": 50, "snake_key": None}
            yield [1, 2]
            yield Metadata({"step": 1})
            yield AgentMessage("Hello.", metadata={"a_b": 1})
            yield AgentArtifact(name="bytes", parts=[b"\xff\xfe", "text", {"type": "other"}])
            yield Tool("search", result="running", artifact_id="search")
            yield Tool("search", result="found", artifact_id="search")
            yield MiniApp("app", url="https://example.com", text="Open this.")
            yield Payment("pi_1")
            yield ArtifactChunk(artifact_id="story", name="story", parts=["one "])
            yield InputRequired(text="More?")
            yield Tool("search", result="done", artifact_id="search")
            yield ArtifactChunk(artifact_id="story", parts=["two"], last_chunk=True)
            yield AuthRequired(text="Sign in.")
            yield "Bye."
        case text:
            yield "You said "
            yield f"{text}."
