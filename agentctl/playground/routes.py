"""The page's files and its API."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from agentctl.errors import StoreError
from agentctl.http.responder import Responder
from agentctl.playground import downloads, frames, reference, replays, requests
from agentctl.playground.blocks import IMAGE_TYPES, media_type_of
from agentctl.playground.feed import ConversationKey, Feed
from agentctl.playground.recording import Recordings, TurnView
from agentctl.playground.status import DevStatus
from agentctl.playground.traffic import Traffic
from agentctl.protocol.model import Record, Wire, text_of
from agentctl.protocol.wire.frames import as_frame
from agentctl.protocol.wire.jsonrpc import dump
from agentctl.store.store import Store

T = TypeVar("T")

_STATIC = Path(__file__).parent / "static"
_PLAIN_WORD = re.compile(r"(?<!\S)[a-zA-Z']{1,15}(?=[,.?!]?(?:\s|$))")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class _Query(Record):
    version: Wire | None = None  # None is the one that each client spoke
    caller: str = ""
    context: str | None = None
    listed: int = 50
    first: int = 0
    last: int = 0
    save: bool = False
    copy: bool = False


def _query(request: Request) -> _Query:
    return msgspec.convert(dict(request.query_params), _Query, strict=False)


def _json(value: object) -> Response:
    return Response(dump(value), media_type="application/json")


def _download(content: bytes, filename: str, media_type: str = "application/octet-stream") -> Response:
    """Return a response that a browser saves or shows as an image, and never runs."""
    disposition = f"attachment; filename*=UTF-8''{quote(filename, safe='')}"
    headers = {"content-disposition": disposition, "content-security-policy": "sandbox; default-src 'none'"}
    return Response(content, headers=headers, media_type=media_type)


def _found(value: T | None, noun: str = "Task") -> T:
    if value is None:
        raise HTTPException(404, f"{noun} not found.")
    return value


class Routes:
    def __init__(self, store: Store, status: DevStatus, traffic: Traffic) -> None:
        self._traffic = traffic
        self._store = store
        self._status = status
        self._recordings = Recordings(store)

    def all(self) -> list[Route]:
        turn = "/_agentctl/tasks/{task}/{turn:int}"
        return [
            Route("/", self._static),
            Route("/_agentctl/static/{name}", self._static),
            Route("/_agentctl/events", self._events),
            Route("/_agentctl/compose", self._compose, methods=["POST"]),
            Route("/_agentctl/replay", self._replay, methods=["POST"]),
            Route("/_agentctl/locate", self._locate),
            Route("/_agentctl/capture", self._capture),
            Route("/_agentctl/requests", self._requests),
            Route("/_agentctl/requests/{number:int}", self._request),
            Route("/_agentctl/card", self._card),
            Route("/_agentctl/catalog", self._catalog),
            Route("/_agentctl/tasks/{task}/files/{key}", self._file),
            Route(f"{turn}/lines", self._lines),
            Route(f"{turn}/curl", self._curl),
            Route(turn + "/{number:int}", self._detail),
            Route(turn + "/{number:int}/bytes", self._bytes),
        ]

    async def _static(self, request: Request) -> Response:
        name = request.path_params.get("name", "index.html")
        file = _found(next((file for file in _STATIC.iterdir() if file.name == name), None), "File")
        return Response(file.read_bytes(), media_type=_MEDIA_TYPES.get(file.suffix))

    async def _events(self, request: Request) -> Callable[[Scope, Receive, Send], Awaitable[None]]:
        query = _query(request)
        shown = ConversationKey(query.caller, query.context) if query.context else None
        feed = Feed(self._store, self._status, self._recordings, shown, max(1, min(query.listed, 100_000)))
        await request.body()

        async def stream(scope: Scope, receive: Receive, send: Send) -> None:
            with Responder(receive, send, is_stream=True) as responder:
                try:
                    async for update in feed.updates():
                        await responder.write(as_frame(dump(update)))
                except StoreError as error:
                    await responder.finish(dump({"failure": str(error)}))

        return stream

    async def _compose(self, request: Request) -> Response:
        draft, files = requests.read_draft(await request.body())
        recording, form = await self._recordings.up_to_date(draft.task) if draft.task else None, None
        if recording:
            draft.task, draft.context = recording.log.ids_on_the_wire
            if draft.turn is not None and not (recording.is_waiting and draft.turn == len(recording.turns) - 1):
                raise HTTPException(409, "That question has closed, so this was not sent.")
            form = recording.turns[-1].form
        try:
            repeated = await self._turn(draft.repeat, 0) if draft.repeat else None
            said = repeated.received if repeated else requests.entered(draft, files, form)
        except ValueError as error:
            raise HTTPException(400, str(error)) from None
        envelope, body = requests.compose(draft, said, self._status.card)
        if len(body) > (limit := self._status.max_body):
            raise HTTPException(413, f"The request has {len(body):,} bytes, and the max-body setting allows {limit:,}.")
        return Response(body, headers={"envelope": json.dumps(envelope)}, media_type="application/json")

    async def _replay(self, request: Request) -> Response:
        query = _query(request)
        first, *_ = _found(await self._recordings.of_conversation(query.caller, query.context or "") or None)
        # A file's name is not redacted, so only plain words go into it.
        words = " ".join(_PLAIN_WORD.findall(text_of(first.turns[0].received.message.parts)[:200]))
        code = _found(self._status.code, "The agent's code")
        return _json(await replays.replay(*code, first.row.id, words if query.save else None))

    async def _locate(self, request: Request) -> Response:
        """Find whose conversation a context id means. Callers may each have one with that id, so it is the latest."""
        [row] = _found(await self._store.newest_tasks(1, _query(request).context or "") or None, "Conversation")
        return _json(ConversationKey(row.caller, row.context_id)._asdict())

    async def _card(self, request: Request) -> Response:
        return _json(self._status.card and reference.card_view(self._status.card))

    async def _catalog(self, request: Request) -> Response:
        return _json(await asyncio.to_thread(reference.catalog_view, _query(request).version or "0.3"))

    async def _capture(self, request: Request) -> Response:
        query = _query(request)
        recordings = _found(await self._recordings.of_conversation(query.caller, query.context or "") or None)
        return _download(await asyncio.to_thread(frames.capture, recordings, query.version), "capture.sse")

    async def _file(self, request: Request) -> Response:
        recording = _found(await self._recordings.get(request.path_params["task"]))
        artifact = _found(recording.blocks.offered.get(request.path_params["key"]), "File")
        if _query(request).copy:
            return Response(await asyncio.to_thread(downloads.as_text, artifact), media_type="text/plain")
        file = await asyncio.to_thread(downloads.as_file, artifact)
        content, name, media_type = file.raw or b"", file.filename or "file", media_type_of(file)
        return _download(content, name, media_type) if media_type in IMAGE_TYPES else _download(content, name)

    async def _requests(self, request: Request) -> Response:
        return _json([exchange.summary(self._status.card) for exchange in reversed(self._traffic.exchanges)])

    async def _request(self, request: Request) -> Response:
        found = next((each for each in self._traffic.exchanges if each.number == request.path_params["number"]), None)
        return _json(_found(found, "Request").detail(self._status.card))

    async def _turn(self, task_id: str, index: int) -> TurnView:
        recording = _found(await self._recordings.get(task_id))
        return _found(recording.turns[index] if 0 <= index < len(recording.turns) else None, "Turn")

    async def _frame(self, request: Request) -> tuple[TurnView, int, Wire | None]:
        """Return the frame that a path names. A path with no number names the request."""
        turn = await self._turn(request.path_params["task"], request.path_params["turn"])
        number = request.path_params.get("number", 0)
        return turn, _found(number if number <= len(turn.recorded) else None, "Frame"), _query(request).version

    async def _lines(self, request: Request) -> Response:
        (turn, _, version), query = await self._frame(request), _query(request)
        return _json(frames.lines(turn, max(0, query.first), query.last, version))

    async def _detail(self, request: Request) -> Response:
        return _json(await asyncio.to_thread(frames.detail, *await self._frame(request)))

    async def _bytes(self, request: Request) -> Response:
        turn, number, version = await self._frame(request)
        content = await asyncio.to_thread(frames.exact_bytes, turn, number, version)
        return _download(content, f"frame-{number}.sse" if number else "request.json")

    async def _curl(self, request: Request) -> Response:
        turn, _, version = await self._frame(request)
        credential = reference.credential_of(self._status.card)
        command = requests.curl(turn.received, version, str(request.base_url), credential)
        return Response(command, media_type="text/plain")
