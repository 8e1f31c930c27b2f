"""The agent that wrote tasks.sql, under agentctl 0.1.0."""

from agentctl import AgentMessage, InputRequired, RunContext, Server, Tool
from agentctl.types import TaskState, TaskStatus

server = Server()


@server.quick_reply
def ping(text: str):
    return "pong" if text == "ping" else None


@server.agent(resumable=True)
async def agent(text: str, context: RunContext):
    if text == "history":
        yield {"history": [message.text for message in context.history]}
    elif text == "refund":
        yield TaskStatus(state=TaskState.working, message=AgentMessage(text="Looking it up..."))
        amount = await context.once("amount", lambda: 10)
        yield Tool("orders", result=amount)
        yield f"Refund {amount} EUR. "
        yield InputRequired("Send it?")
        yield f"Sent {amount} EUR."
    else:
        yield f"You said {text}."
