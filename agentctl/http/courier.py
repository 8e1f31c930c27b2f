"""Delivering to one webhook. It follows its task's log at its own pace, so it never slows the task."""

import asyncio
import ssl
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby

import httpx
from msgspec.structs import replace

from agentctl.errors import StoreError
from agentctl.http.webhook_rules import RefusedWebhookError, parse_webhook, resolve
from agentctl.protocol.jsonrpc import RpcError, dump
from agentctl.protocol.log import Entry, Unsent
from agentctl.protocol.model import Event, StatusUpdate, Token, closes_stream
from agentctl.protocol.transcript import fold
from agentctl.protocol.versions import CODECS
from agentctl.runtime.follower import next_entries
from agentctl.runtime.observer import logger
from agentctl.runtime.owner import Owner
from agentctl.store import queries, webhooks
from agentctl.store.records import Subscription

RETRY_DELAYS = (0.25, 1, 4, 16)
_ATTEMPT_SECONDS = 10


class _Withdrawn(Exception):
    """The webhook was deleted, or another process delivers to it now."""


class Courier:
    def __init__(self, owner: Owner, subscription: Subscription, tls: ssl.SSLContext, allows_private: bool) -> None:
        self._owner = owner
        self._store = owner.store
        self._subscription = subscription
        self._allows_private = allows_private
        # A client of its own: connections are pooled by address, and one proved for one name must not serve another.
        self._client = httpx.AsyncClient(verify=tls, trust_env=False, timeout=_ATTEMPT_SECONDS)

    async def follow(self, position: int) -> None:
        async with self._client:
            while True:
                try:
                    entries = await next_entries(self._owner, self._subscription.task_id, position)
                    if not entries:
                        await self._advance(position, None)
                        return
                    for length, event in _joined(entries):
                        if body := await self._payload(event, position + length):
                            await self._deliver(position, body)
                        position += length
                except StoreError:
                    await asyncio.sleep(1)
                except (_Withdrawn, RpcError):  # or the server is stopping, and another will adopt it
                    return

    async def _payload(self, event: Event | None, until: int) -> bytes | None:
        """1.0 sends each event. 0.3 sends the whole Task, so only when a turn opens or closes."""
        codec = CODECS[self._subscription.version]
        opens = isinstance(event, StatusUpdate) and not (event.status.message or event.metadata)
        if event is None or (codec.version == "0.3" and not (opens or closes_stream(event))):
            return None
        if codec.version == "1.0" and not isinstance(event, Token):
            return dump(codec.result(event))
        row = await self._store.read(queries.row, self._subscription.task_id)
        if row is None:
            raise _Withdrawn
        if isinstance(event, Token):
            return dump(codec.result(event.as_update(row.id, row.context_id)))
        entries = await self._store.entries(row._replace(length=until))
        return dump(codec.task(fold(row.id, row.context_id, entries))) if entries else None

    async def _deliver(self, position: int, body: bytes) -> None:
        """After the last retry a notification is dropped, so that the later ones get their turn."""
        for delay in (*RETRY_DELAYS, None):
            if not await self._advance(position, self._store.owner):
                raise _Withdrawn
            try:
                async with asyncio.timeout(_ATTEMPT_SECONDS):
                    status = await self._post(body)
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
        logger.warning(
            "A push notification was not delivered: %s.", problem, extra={"task_id": self._subscription.task_id}
        )

    async def _post(self, body: bytes) -> int:
        webhook = self._subscription.webhook
        url = parse_webhook(webhook)
        media_type = "application/json" if self._subscription.version == "0.3" else "application/a2a+json"
        headers = {"Content-Type": media_type, "Host": url.netloc.decode()}
        if webhook.token:
            headers["X-A2A-Notification-Token"] = webhook.token
        if webhook.scheme and webhook.credentials:
            headers["Authorization"] = f"{webhook.scheme} {webhook.credentials}"

        async def post_to(address: str) -> int:
            name = {"sni_hostname": url.raw_host.decode()}
            request = self._client.stream(
                "POST", url.copy_with(host=address), content=body, headers=headers, extensions=name
            )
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

    async def _advance(self, position: int, new_owner: str | None) -> bool:
        return await self._store.write(webhooks.advance, self._subscription, self._store.owner, position, new_owner)


def _joined(entries: list[Entry]) -> Iterator[tuple[int, Event | None]]:
    """Each event and how many entries it stands for. Tokens that have piled up go as one."""
    for is_token, group in groupby(entries, key=lambda entry: isinstance(entry, Token)):
        if is_token:
            tokens = [entry for entry in group if isinstance(entry, Token)]
            yield len(tokens), replace(tokens[0], text="".join([token.text for token in tokens]))
        else:
            yield from ((1, None if isinstance(entry, Unsent) else entry) for entry in group)
