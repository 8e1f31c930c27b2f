"""A scripted model behind OpenAI's chat API."""

import json
from collections import deque
from collections.abc import Mapping
from itertools import count
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from agentctl.protocol.model import JsonObject


class _ScriptedAnswer(NamedTuple):
    deltas: list[JsonObject]
    finish_reason: str | None
    status: int = 200


class MockModel:
    """Each method adds one answer to the script, and each request gets the next, streamed or whole as it asks."""

    def __init__(self) -> None:
        self.url = ""
        self.reset()

    def reset(self) -> None:
        self.requests: list[JsonObject] = []
        """The body of each request so far."""
        self.problems: list[str] = []
        self._script: deque[_ScriptedAnswer] = deque()
        self._call_numbers = count(1)

    def says(self, *tokens: str, finish_reason: str | None = "stop") -> None:
        """Answer with text. With no `finish_reason`, the stream breaks off."""
        self.streams(*({"content": token} for token in tokens), finish_reason=finish_reason)

    def calls(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> None:
        """Answer with a call of a tool. Arguments that are a str go out as they are, valid or not."""
        text = arguments if isinstance(arguments, str) else json.dumps(dict(arguments or {}))
        start = {"index": 0, "id": f"call-{next(self._call_numbers)}", "type": "function"}
        half = len(text) // 2  # Real models send the arguments in pieces.
        self.streams(
            {"tool_calls": [start | {"function": {"name": name, "arguments": text[:half]}}]},
            {"tool_calls": [{"index": 0, "function": {"arguments": text[half:]}}]},
            finish_reason="tool_calls",
        )

    def streams(self, *deltas: JsonObject, finish_reason: str | None = "stop") -> None:
        """Answer with exactly these deltas."""
        self._script.append(_ScriptedAnswer(list(deltas), finish_reason))

    def fails(self, status: int = 500) -> None:
        """Answer with an HTTP error."""
        self._script.append(_ScriptedAnswer([], None, status))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self._answer(Request(scope, receive)))(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        if not request.url.path.endswith("/chat/completions"):
            return self._refuse(f"mock_model has only /chat/completions, and the agent called {request.url.path}.")
        self.requests.append(body := await request.json())
        if not self._script:
            return self._refuse(f"mock_model has no answer for request {len(self.requests)}. Script one with says().")
        deltas, reason, status = self._script.popleft()
        if status != 200:
            return _error("The test scripted this failure.", status)
        about = {"id": f"chatcmpl-{len(self.requests)}", "created": 0, "model": body.get("model", "mock")}
        usage = {"usage": {"prompt_tokens": 1, "completion_tokens": len(deltas), "total_tokens": len(deltas) + 1}}
        if not body.get("stream"):
            choice = {"index": 0, "message": _whole(deltas), "finish_reason": reason}
            return JSONResponse(about | usage | {"object": "chat.completion", "choices": [choice]})
        choices: list[JsonObject] = [
            {"delta": delta, "finish_reason": None} for delta in [{"role": "assistant"}, *deltas]
        ]
        choices += [{"delta": {}, "finish_reason": reason}] if reason else []
        chunks: list[JsonObject] = [{"choices": [{"index": 0} | choice]} for choice in choices]
        if reason and (body.get("stream_options") or {}).get("include_usage"):
            chunks.append(usage | {"choices": []})
        lines = [json.dumps(about | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
        stream = "".join(f"data: {line}\n\n" for line in [*lines, *(["[DONE]"] if reason else [])])
        return Response(stream, media_type="text/event-stream")

    def _refuse(self, problem: str) -> Response:
        self.problems.append(problem)
        return _error(problem, 400)


def _error(message: str, status: int) -> Response:
    # Without the header, OpenAI's client would try again and take the next answers.
    return JSONResponse({"error": {"message": message, "type": "mock"}}, status, {"x-should-retry": "false"})


def _whole(deltas: list[JsonObject]) -> JsonObject:
    message: JsonObject = {"role": "assistant"}
    for name in ("content", "refusal"):
        message[name] = "".join(delta.get(name) or "" for delta in deltas) or None
    for piece in (piece for delta in deltas for piece in delta.get("tool_calls", ())):
        if "id" in piece:
            call = {"id": piece["id"], "type": "function", "function": {"arguments": ""} | piece["function"]}
            message.setdefault("tool_calls", []).append(call)
        else:
            message["tool_calls"][-1]["function"]["arguments"] += piece["function"]["arguments"]
    return message
