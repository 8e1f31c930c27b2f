"""Push notifications: the webhooks that clients have set, and which process delivers to each."""

import asyncio
from contextlib import suppress

import httpx
from msgspec.structs import replace

from agentctl.http.courier import Courier
from agentctl.http.webhook_rules import RefusedWebhookError, parse_webhook, resolve
from agentctl.protocol import calls
from agentctl.protocol.codec import Codec
from agentctl.protocol.jsonrpc import Code, RpcError
from agentctl.runtime.owner import Owner
from agentctl.store import webhooks
from agentctl.store.records import Subscription, TaskRow

MAX_PER_TASK = 10
_FLUSH_SECONDS = 2  # for the last notifications of a server that is stopping


class Push:
    def __init__(self, owner: Owner, allows_private: bool) -> None:
        self._owner = owner
        self._store = owner.store
        self._allows_private = allows_private
        self._deliveries: dict[tuple[str, str | None], asyncio.Task[None]] = {}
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
        if self._deliveries:
            _, unfinished = await asyncio.wait(self._deliveries.values(), timeout=_FLUSH_SECONDS)
            for job in unfinished:
                job.cancel()

    def _dispatch(self, subscription: Subscription, position: int) -> None:
        key = subscription.task_id, subscription.webhook.id
        if replaced := self._deliveries.get(key):
            replaced.cancel()
        courier = Courier(self._owner, subscription, self._tls, self._allows_private)
        job = self._deliveries[key] = asyncio.create_task(courier.follow(position))
        job.add_done_callback(lambda _: self._deliveries.get(key) is job and self._deliveries.pop(key))
