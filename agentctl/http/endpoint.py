"""The JSON-RPC endpoint: from a request's bytes to the runtime, and from there to the answer's bytes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from starlette.types import Receive, Scope, Send

from agentctl import faults
from agentctl.errors import StoreError
from agentctl.http.authenticator import Authenticator
from agentctl.http.body import read_json_body
from agentctl.http.guards import Headers, is_direct_local
from agentctl.http.responder import ClientLeft, Responder, refuse, requested_codec, requested_version
from agentctl.protocol import calls, jsonrpc, versions
from agentctl.protocol.codec import Codec
from agentctl.protocol.frames import Framer
from agentctl.protocol.jsonrpc import Code, RequestId, RpcError
from agentctl.protocol.log import Received, Unsent
from agentctl.protocol.model import Event, Message
from agentctl.runtime.follower import Follower
from agentctl.runtime.inbox import Inbox
from agentctl.runtime.intake import negotiate_extensions
from agentctl.runtime.observer import request_headers
from agentctl.runtime.owner import Owner
from agentctl.runtime.tasks import Requester, Tasks

if TYPE_CHECKING:
    from agentctl.http.push import Push

Mode = Literal["dev", "serve", "mounted"]
"""In `dev`, direct local callers see why things failed. Only a mounted app has other people's middleware before it."""


class Endpoint:
    def __init__(self, owner: Owner, auth: Authenticator | None, push: "Push | None", mode: Mode) -> None:
        self.owner = owner
        self._tasks = Tasks(owner)
        self._inbox = Inbox(owner)
        self._auth = auth
        self._push = push
        self._mode = mode

    async def __call__(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        settings = self.owner.settings
        request_headers.set(headers)
        is_developer = self._mode == "dev" and is_direct_local(scope, headers)
        try:
            requester = Requester(await self._auth.identify(scope) if self._auth else None, is_developer)
        except (Exception, SystemExit) as error:
            return await refuse(scope, headers, receive, send, self._public(error, is_developer))
        try:
            body = await read_json_body(receive, headers, settings.max_body)
            document = jsonrpc.parse_document(body, settings.max_depth)
        except RpcError as error:
            return await refuse(scope, headers, receive, send, error)

        version = requested_version(scope, headers)
        codec = versions.codec_for(version)
        request_id = jsonrpc.id_of(document)
        with Responder(receive, send, versions.is_streaming(document)) as responder:
            try:
                request = jsonrpc.read_request(document)
                if codec is None:
                    raise versions.unknown_version(version)
                if request.method not in codec.methods:
                    raise versions.unknown_method(codec, request.method)
                if versions.OPERATIONS[request.method] == "webhook":
                    self._require_push()
                call = codec.read_call(request)
                if isinstance(call, calls.Send):
                    received = self._received(call, codec, request_id, headers, requester, responder)
                    received.request = body.decode() if self.owner.observer.traces else None
                    del body, document, request  # a large file need not stay in memory three more times
                    result = await self._send(call, received, codec, requester)
                else:
                    result = await self._answer(call, codec, requester)
                if isinstance(result, Follower):
                    framer = Framer(codec, request_id, result.task.id, result.task.context_id)
                    await _stream(result, framer, responder, is_direct=self._mode != "mounted")
                else:
                    await responder.finish(jsonrpc.dump_result(request_id, result))
            except ClientLeft:
                raise
            except (Exception, SystemExit) as error:
                public = self._public(error, is_developer)
                details = requested_codec(scope, headers).error(public)
                await responder.finish(jsonrpc.dump_error(request_id, details), public.http_status)

    def _public(self, error: BaseException, is_developer: bool) -> RpcError:
        """What a client may know of an error. The rest goes to the log."""
        if isinstance(error, RpcError):
            self.owner.observer.refused(error)
            return error
        reference = self.owner.stamps.reference()
        self.owner.observer.failed(None, reference, error)
        if is_developer:
            return RpcError(Code.INTERNAL_ERROR, faults.summary(error).encode(errors="replace").decode())
        subject = f"The task store {error.problem}" if isinstance(error, StoreError) else "The agent failed"
        return RpcError(Code.INTERNAL_ERROR, f"{subject} (reference {reference}).")

    def _require_push(self) -> "Push":
        if self._push is None:
            raise RpcError(Code.PUSH_NOTIFICATION_NOT_SUPPORTED, "This agent does not send push notifications.")
        return self._push

    def _received(
        self,
        call: calls.Send,
        codec: Codec,
        request_id: RequestId,
        headers: Headers,
        requester: Requester,
        responder: Responder,
    ) -> Received:
        active = None
        if declared := self.owner.agent.profile.extensions:
            listed = b",".join(headers.get(name, b"") for name in (b"a2a-extensions", b"x-a2a-extensions"))
            asked = {uri.strip() for uri in listed.decode(errors="replace").split(",")}
            active = negotiate_extensions(declared, asked)
            if active:
                responder.headers.append((codec.extensions_header.lower().encode(), ", ".join(active).encode()))
        now, trusted = self.owner.stamps.now(), requester.is_developer
        return Received(
            call.message, now, codec.version, request_id, call.history_length, active, call.metadata, trusted
        )

    async def _send(self, call: calls.Send, received: Received, codec: Codec, requester: Requester) -> object:
        if call.webhook:
            await self._require_push().check(call.webhook)
        answer = await self._inbox.send(received, requester)
        if isinstance(answer, Message):
            return codec.result(answer)
        if call.webhook:
            await self._require_push().register(answer.task.id, call.webhook, codec, answer.position)
        if call.stream:
            return answer
        task = await self._inbox.outcome(answer, call.history_length, requester) if call.blocking else answer.task
        return codec.result(task)

    async def _answer(self, call: calls.Call, codec: Codec, requester: Requester) -> object:
        match call:
            case calls.Get():
                return codec.task(await self._tasks.get(call, requester))
            case calls.List():
                return codec.page(await self._tasks.page(call, requester))
            case calls.Cancel():
                return codec.task(await self._tasks.cancel(call, requester))
            case calls.Subscribe():
                return await self._tasks.subscribe(call, requester)
            case calls.SetWebhook() | calls.GetWebhook() | calls.ListWebhooks() | calls.DeleteWebhook():
                return await self._require_push().answer(call, await self._tasks.row(call.task_id, requester), codec)
        code = Code.EXTENDED_AGENT_CARD_NOT_CONFIGURED if codec.version == "0.3" else Code.UNSUPPORTED_OPERATION
        raise RpcError(code, "This agent has no extended card.")


async def _stream(follower: Follower, framer: Framer, responder: Responder, is_direct: bool) -> None:
    def sink(events: Sequence[Event]) -> bool:
        frames = framer.encode(events[0]) if len(events) == 1 else b"".join(map(framer.encode, events))
        return responder.write_now(frames)

    frames = [framer.encode(follower.task)]
    while not follower.is_done:
        # The opening Task shares a write with what is there already, and waits for nothing.
        if not frames or follower.is_behind:
            entries = await follower.next(sink if is_direct else None)
            frames += [framer.encode(entry) for entry in entries if not isinstance(entry, Unsent)]
        await responder.write(b"".join(frames), follower.is_done)
        frames = []
