"""The agent of these tests. A message's first word names the scene to play, and the rest is its argument."""

import asyncio
import base64
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Literal

from agentctl import (
    AgentArtifact,
    AgentMessage,
    ArtifactChunk,
    InputRequired,
    Metadata,
    MiniApp,
    Payment,
    RunContext,
    Server,
    Tool,
    UserMessage,
)

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
CODE = "# area\nif __name__ == '__main__':\n    print(2*3*4)\n"
SCRIPT = "<script>window.ran = true</script><img src=x onerror='window.ran = true'>"

server = Server()


@dataclass
class Guest:
    name: str


@dataclass
class Trip:
    city: str
    people: int
    day: date
    seat: Literal["aisle", "window"]
    budget: float = 9.5
    is_urgent: bool = False
    guests: list[Guest] = field(default_factory=list)
    host: Guest | None = None

    def __post_init__(self):
        if self.city == "Atlantis":
            raise ValueError("No train goes there.")


async def gate(name):
    """Holds the scene until the test makes this file."""
    while not Path(name).exists():
        await asyncio.sleep(0.01)


def saved(name, content):
    Path("out").mkdir(exist_ok=True)
    Path("out", name).write_bytes(content)
    return Path("out", name)


@server.quick_reply
def ping(text: str):
    if text == "trip":
        raise KeyError("tripped")
    return "pong" if text == "ping" else None


@server.agent(
    name="Scenes",
    extensions=[{"uri": "urn:tea"}],
    skills=[{"name": "Play", "description": "Plays a scene.", "examples": ["prose"]}],
)
async def scenes(message: UserMessage, context: RunContext):
    """Plays whatever scene it is asked for."""
    scene, _, argument = message.text.partition(" ")
    match scene:
        case "say":
            yield argument
        case "prose":
            for token in ["# Ti", "tle\n\n", "one ", "**two", "** ", "one ", "caf\u00e9 \u2028\n\n", "- last"]:
                yield token
        case "mixed":
            yield "Before "
            yield Tool("calculator", result="42")
            yield " after."
            yield {"big": 2**53 + 1}
            yield Metadata(step=1)
            yield saved("dot.png", PIXEL)
            yield AgentArtifact(["A *summary*."], name="summary")
        case "grow":
            yield ArtifactChunk(artifact_id="story", name="story", parts=["Once upon "])
            yield "<artifact>late</artifact>"
            await gate(argument)
            yield ArtifactChunk(artifact_id="story", parts=["a time."], last_chunk=True)
            yield AgentArtifact([{"type": "tool", "payload": {"tool": "slow", "result": "done"}}], artifact_id="late")
        case "early":
            yield AgentArtifact([{"type": "tool", "payload": {"tool": "first", "result": 1}}], artifact_id="early")
            for token in ["Above <arti", "fact>early</artifact> below <artifact>lost</artifact>"]:
                yield token
        case "ask":
            yield Tool("lookup", result="waiting", artifact_id="lookup")
            reply = yield InputRequired("Which city?")
            yield Tool("lookup", result="found", artifact_id="lookup")
            yield f"Off to {reply.text}."
        case "chat":
            while True:
                message = yield InputRequired(f"You said {message.text}.")
        case "pay":
            for intent in argument.split():
                yield Payment(intent)
                code = yield InputRequired("Enter the code.")
                yield f"Paid {intent} with {code.text}."
        case "form":
            yield {"trip": repr((yield InputRequired("Where to?", form=Trip)))}
        case "echo":
            yield [message.data, message.metadata, context.metadata, sorted(context.extensions)]
        case "lost":
            yield "<artifact>lost</artifact>"
            await gate(argument)
        case "artifacts":
            yield AgentArtifact([CODE], name="main.py")
            yield AgentArtifact(["# Notes"], name="notes.md")
            yield AgentArtifact([b"%PDF\xff"], name="report.pdf")
            for number in range(3):
                yield ArtifactChunk([bytes([number]) * 9], artifact_id="f", name="data.bin", last_chunk=number == 2)
            yield AgentArtifact(["Words", {"n": 1}, b"\xff"], name="mixed")
        case "nested":
            yield "1. First "
            yield Tool("inside", result="a list")
            yield "\n2. Second\n\n```xml\n<artifact>quoted</artifact>\nmore\n```\n"
            yield "See https://example.com/?state=_a_b_&x=*y*z or main.py."
        case "code":
            yield "```\n" + "line\n" * 100
            yield ArtifactChunk(["row\n" * 100], artifact_id="rows")
            await gate(argument)
            yield "last line\n```"
            yield ArtifactChunk(["last row"], artifact_id="rows", last_chunk=True)
        case "files":
            for file in message.files:
                yield saved(file.name, file.bytes)
        case "remote":
            yield f"![chart]({argument}/chart.png)\n\n"
            yield MiniApp("maps", url=f"{argument}/app")
            from agentctl.types import FileWithUri

            yield FileWithUri(uri=f"{argument}/photo.png", mime_type="image/png", name="photo.png")
        case "markup":
            from agentctl.types import FileWithUri

            yield f"{SCRIPT} [a](javascript:window.ran=true) <javascript:window.ran=true> [b](/_agentctl/card)"
            yield Tool(SCRIPT, result=SCRIPT)
            yield Payment(SCRIPT)
            yield AgentArtifact([{"type": "miniapp", "payload": {"id": SCRIPT, "url": "javascript:window.ran=true"}}])
            yield AgentArtifact([SCRIPT], name=SCRIPT, description=SCRIPT)
            yield AgentMessage(parts=[{SCRIPT: SCRIPT}, FileWithUri(uri="javascript:window.ran=true", name=SCRIPT)])
            yield saved("page.html", SCRIPT.encode())
            svg = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"><script>top.ran = true</script></svg>'
            yield saved("drawing.svg", svg.encode())
        case "tokens":
            for number in range(int(argument)):
                yield f"word{number}" + ("\n\n" if number % 40 == 39 else " ")
        case "pages":
            for number in range(200):
                if number == 100:
                    await gate(argument)
                yield f"Paragraph {number}. " + "word " * 60 + "\n\n"
        case "rows":
            for number in range(int(argument)):
                yield {"row": number}
        case "large":
            yield saved("large.bin", bytes(int(argument)))
        case "hang":
            yield "Thinking"
            await asyncio.Event().wait()
        case "raise":
            yield "So far so good."
            raise ValueError("Order.__init__() fell down")
