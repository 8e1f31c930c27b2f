"""Push notifications. Each webhook follows its task's log at its own pace, so it never slows the task."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby

import httpx
from msgspec.structs import replace

from agentctl.errors import StoreError
from agentctl.http.webhook_rules import RefusedWebhookError, parse_webhook, resolve
from agentctl.protocol import calls
from agentctl.protocol.codec import Codec
from agentctl.protocol.jsonrpc import Code, RpcError, dump
from agentctl.protocol.log import Effect, Entry, Received
from agentctl.protocol.model import Event, StatusUpdate, Token, closes_stream
from agentctl.protocol.transcript import fold
from agentctl.protocol.versions import CODECS
from agentctl.runtime.follower import next_entries
from agentctl.runtime.observer import logger
from agentctl.runtime.owner import Owner
from agentctl.store import queries, webhooks
from agentctl.store.records import Subscription, TaskRow

RETRY_DELAYS = (0.25, 1, 4, 16)
MAX_PER_TASK = 10
_ATTEMPT_SECONDS = 10
_FLUSH_SECONDS = 2  # for the last notifications of a server that is stopping


class _Withdrawn(Exception):
    """The webhook was deleted, or another process delivers to it now."""


class Push:
    def __init__(self, owner: Owner, allows_private: bool) -> None:
        self._owner = owner
        self._store = owner.store
        self._allows_private = allows_private
        self._couriers: dict[tuple[str, str | None], asyncio.Task[None]] = {}
        self._tls = httpx.create_ssl_context()

    async def check(self, webhook: calls.Webhook) -> None:
        try:
            url = parse_webhook(webhook)
            if not self._allows_private:
                with suppress(OSError, UnicodeError):  # it may resolve later, and each delivery checks again
                    await resolve(url, allows_private=False)
        except RefusedWebhookError as error:
            raise RpcError(Code.INVALID_PARAMS, f"This webhook is refused: {error}.") from None

    async def register(self, task_id: str, webhook: calls.Webhook, codec: Codec, position: int | None) -> calls.Webhook:
        """Deliver the log from `position` on. A task that has ended has no position, and nothing to deliver."""
        subscription = Subscription(task_id, replace(webhook, id=webhook.id or task_id), codec.version)
        others = {other.webhook.id for other in await self._store.read(webhooks.of_task, task_id)}
        if len(others - {subscription.webhook.id}) >= MAX_PER_TASK:
            raise RpcError(Code.INVALID_PARAMS, f"A task can have at most {MAX_PER_TASK} webhooks.")
        await self._store.write(
            webhooks.save, subscription, None if position is None else self._store.owner, position or 0
        )
        if position is not None:
            self._dispatch(subscription, position)
        return subscription.webhook

    async def answer(self, call: calls.WebhookCall, row: TaskRow, codec: Codec) -> object:
        if isinstance(call, calls.SetWebhook):
            await self.check(call.webhook)
            position = None if row.owner is None else row.length
            return codec.webhook(row.id, await self.register(row.id, call.webhook, codec, position))
        if isinstance(call, calls.DeleteWebhook):
            await self._store.write(webhooks.delete, row.id, call.webhook_id)
            return None if codec.version == "0.3" else {}
        known = [subscription.webhook for subscription in await self._store.read(webhooks.of_task, row.id)]
        if isinstance(call, calls.ListWebhooks):
            return codec.webhooks(row.id, known)
        for webhook in known:
            if call.webhook_id in (None, webhook.id):
                return codec.webhook(row.id, webhook)
        raise RpcError(Code.TASK_NOT_FOUND, f"Task {row.id} has no such push notification config.")

    async def adopt_orphans(self) -> None:
        """Take over the webhooks of processes that are gone, from where they had got to."""
        for previous in await self._store.read(webhooks.owners):
            if not await self._store.is_alive(previous):
                for subscription, position in await self._store.read(webhooks.owned_by, previous):
                    if await self._store.write(webhooks.advance, subscription, previous, position, self._store.owner):
                        self._dispatch(subscription, position)

    async def stop(self) -> None:
        if self._couriers:
            _, unfinished = await asyncio.wait(self._couriers.values(), timeout=_FLUSH_SECONDS)
            for courier in unfinished:
                courier.cancel()

    def _dispatch(self, subscription: Subscription, position: int) -> None:
        key = subscription.task_id, subscription.webhook.id
        if replaced := self._couriers.get(key):
            replaced.cancel()
        courier = self._couriers[key] = asyncio.create_task(self._follow(subscription, position))
        courier.add_done_callback(lambda _: self._couriers.get(key) is courier and self._couriers.pop(key))

    async def _follow(self, subscription: Subscription, position: int) -> None:
        # A client of its own: connections are pooled by address, and one proved for one name must not serve another.
        async with httpx.AsyncClient(verify=self._tls, trust_env=False, timeout=_ATTEMPT_SECONDS) as client:
            me = self._store.owner
            while True:
                try:
                    entries = await next_entries(self._owner, subscription.task_id, position)
                    if not entries:
                        await self._store.write(webhooks.advance, subscription, me, position, None)
                        return
                    for length, event in _joined(entries):
                        if body := await self._payload(subscription, event, position + length):
                            await self._deliver(client, subscription, position, body)
                        position += length
                except StoreError:
                    await asyncio.sleep(1)
                except (_Withdrawn, RpcError):  # or the server is stopping, and another will adopt it
                    return

    async def _payload(self, subscription: Subscription, event: Event | None, until: int) -> bytes | None:
        """1.0 sends each event. 0.3 sends the whole Task, so only when a turn opens or closes."""
        codec = CODECS[subscription.version]
        opens = isinstance(event, StatusUpdate) and not (event.status.message or event.metadata)
        if event is None or (codec.version == "0.3" and not (opens or closes_stream(event))):
            return None
        if codec.version == "1.0" and not isinstance(event, Token):
            return dump(codec.result(event))
        row = await self._store.read(queries.row, subscription.task_id)
        if row is None:
            raise _Withdrawn
        if isinstance(event, Token):
            return dump(codec.result(event.as_update(row.id, row.context_id)))
        return dump(codec.task(fold(row.id, row.context_id, await self._store.entries(row._replace(length=until)))))

    async def _deliver(self, client: httpx.AsyncClient, subscription: Subscription, position: int, body: bytes) -> None:
        """After the last retry a notification is dropped, so that the later ones get their turn."""
        for delay in (*RETRY_DELAYS, None):
            me = self._store.owner
            if not await self._store.write(webhooks.advance, subscription, me, position, me):
                raise _Withdrawn
            try:
                async with asyncio.timeout(_ATTEMPT_SECONDS):
                    status = await self._post(client, subscription, body)
                if 200 <= status < 300:
                    return
                problem, is_final = f"HTTP {status}", status < 500 and status not in (408, 425, 429)
            except RefusedWebhookError as error:
                problem, is_final = str(error), True
            except (httpx.HTTPError, OSError, UnicodeError) as error:
                problem, is_final = type(error).__name__, False
            if is_final or delay is None:
                break
            await asyncio.sleep(delay)
        logger.warning("A push notification was not delivered: %s.", problem, extra={"task_id": subscription.task_id})

    async def _post(self, client: httpx.AsyncClient, subscription: Subscription, body: bytes) -> int:
        webhook = subscription.webhook
        url = parse_webhook(webhook)
        media_type = "application/json" if subscription.version == "0.3" else "application/a2a+json"
        headers = {"Content-Type": media_type, "Host": url.netloc.decode()}
        if webhook.token:
            headers["X-A2A-Notification-Token"] = webhook.token
        if webhook.scheme and webhook.credentials:
            headers["Authorization"] = f"{webhook.scheme} {webhook.credentials}"

        async def post_to(address: str) -> int:
            name = {"sni_hostname": url.raw_host.decode()}
            request = client.stream("POST", url.copy_with(host=address), content=body, headers=headers, extensions=name)
            async with request as response:
                if response.headers.get("content-length", "").isdigit() and len(response.headers["content-length"]) < 5:
                    async for _ in response.aiter_raw():  # a short answer is read, so that the connection can be kept
                        pass
                return response.status_code

        *others, last = await resolve(url, self._allows_private)
        for address in others:
            with suppress(httpx.ConnectError):
                return await post_to(address)
        return await post_to(last)


def _joined(entries: list[Entry]) -> Iterator[tuple[int, Event | None]]:
    """Each event and how many entries it stands for. Tokens that have piled up go as one."""
    for is_token, group in groupby(entries, key=lambda entry: isinstance(entry, Token)):
        if is_token:
            tokens = [entry for entry in group if isinstance(entry, Token)]
            yield len(tokens), replace(tokens[0], text="".join([token.text for token in tokens]))
        else:
            yield from ((1, None if isinstance(entry, Received | Effect) else entry) for entry in group)
