"""Starlette and uvicorn sending frames of the right size, with no protocol logic, validation or store."""

import os
from datetime import UTC, datetime

from msgspec import json
from script import tokens
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route


async def stream(request):
    call = json.decode(await request.body())
    ids = {"contextId": os.urandom(18).hex(), "taskId": os.urandom(18).hex()}

    def frame(state, text=""):
        said = {"kind": "message", "messageId": os.urandom(18).hex(), "role": "agent", **ids}
        said["parts"] = [{"kind": "text", "text": text}]
        status = {"message": said, "state": state, "timestamp": datetime.now(UTC)}
        result = {"final": False, "kind": "status-update", "status": status, **ids}
        return b"data: %b\n\n" % json.encode({"id": call["id"], "jsonrpc": "2.0", "result": result})

    async def frames():
        yield frame("submitted") + frame("working")
        async for token in tokens(call["params"]["message"]["parts"][0]["text"]):
            yield frame("working", token)
        yield frame("completed")

    return StreamingResponse(frames(), media_type="text/event-stream")


app = Starlette(routes=[Route("/", stream, methods=["POST"]), Route("/.well-known/agent-card.json", JSONResponse({}))])
