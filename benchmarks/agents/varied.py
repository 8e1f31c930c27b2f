"""For agentctl alone. The message names what to yield, and how many of it."""

import os

import pydantic
from a2a import types as protobuf

from agentctl import AgentArtifact, AgentMessage, ArtifactChunk, Metadata, RunContext, Server, Tool, UserMessage, types


class Progress(pydantic.BaseModel):
    note: str
    done: float


def sdk_message(text):
    return types.Message(role="agent", message_id="m", parts=[types.Part(root=types.TextPart(text=text))])


YIELDS = {
    "str": lambda text: text,
    "str, not ASCII": lambda text: f"{text}漢字 🙂",
    "dict": lambda text: {"note": text, "done": 0.5, "error": None},
    "pydantic model": lambda text: Progress(note=text, done=0.5),
    "Metadata": lambda text: Metadata(note=text),
    "AgentMessage": lambda text: AgentMessage(text=text),
    "SDK Message": sdk_message,
    "SDK protobuf Part": lambda text: protobuf.Part(text=text),
    "ArtifactChunk": lambda text: ArtifactChunk(artifact_id="story", parts=[text]),
    "AgentArtifact": lambda text: AgentArtifact(parts=[text]),
    "Tool": lambda text: Tool("search", result=text),
}


def values(message: UserMessage, context: RunContext):
    kind, _, count = message.text.rpartition(" ")
    if message.files:
        yield AgentArtifact(parts=message.files)
    elif kind == "history":
        yield f"{len(context.history)} messages. "
        kind = "str"
    for number in range(int(count)):
        yield YIELDS[kind](f"token {number} ")


async def on_the_loop(message: UserMessage, context: RunContext):
    for value in values(message, context):
        yield value


server = Server()
server.agent()(values if os.environ.get("SYNC") else on_the_loop)
