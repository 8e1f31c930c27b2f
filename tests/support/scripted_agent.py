"""An agent that yields what its message lists. A step is [kind, text]."""

import json
import os

from agentctl import AgentArtifact, AgentMessage, InputRequired, Progress, RunContext, Server, TaskFailed, Tool
from agentctl.types import TaskState, TaskStatus

YIELDS = {
    "token": str,
    "message": lambda text: AgentMessage(text, metadata={"source": "atlas"}),
    "progress": Progress,
    "status": lambda text: TaskStatus(state=TaskState.working, message=AgentMessage(text)),
    "data": lambda text: {"value": text},
    "card": lambda text: Tool("search", args={"q": text}, result=text),
    "artifact": lambda text: AgentArtifact(name="report", parts=[text]),
    "complete": lambda text: TaskStatus(state=TaskState.completed, message=AgentMessage(text)),
    "question": InputRequired,
    "fail": TaskFailed,
}


def scripted(answer):
    server = Server()

    @server.agent(push_notifications=True, **{"answer": answer} if answer else {})
    async def agent(text: str, context: RunContext):
        if text == "recall":
            yield {"history": [each.text for each in context.history[1:]], "artifacts": len(context.artifacts)}
            return
        for kind, words, *times in json.loads(text):
            yield YIELDS[kind](words * (times[0] if times else 1))

    return server


server = scripted(os.environ.get("ANSWER"))
