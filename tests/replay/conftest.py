import asyncio

import pytest

from agentctl import Server
from agentctl.authoring.executor import CallContext
from agentctl.protocol.calls import Cancel, Send
from agentctl.protocol.model import WAITING, Event, Part, closes_stream
from agentctl.protocol.sensespace import PLACEHOLDER
from agentctl.replay.conversation import read_conversation, write_conversation
from agentctl.replay.credentials import CredentialFilter
from agentctl.replay.player import Player
from agentctl.replay.recorded import stored_conversation
from agentctl.runtime import order
from agentctl.runtime.local import LocalAgent
from agentctl.transcript.reply import reply_of


def defined(function, **options):
    server = Server()
    server.agent(**options)(function)
    return server.definition


def team_of(functions, **options):
    return {name: defined(function, **options) for name, function in (functions or {}).items()}


async def newest_task(local):
    return next(row for row in await local.store.newest_tasks(1000) if not row.agent)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "tests" / "chat.conversation.json"


@pytest.fixture
def record(file):
    """Hold a conversation with a function, and save it. A message of None cancels the task that waits."""

    async def talk(function, messages, team, variables, options):
        async with LocalAgent(defined(function, **options), team=team) as local:
            task_id = context_id = None
            for given in messages:
                message = local.message([Part("text", given)] if isinstance(given, str) else given, task_id, context_id)
                call = Cancel(task_id) if given is None else Send(message, stream=True)
                async for _ in local.exchange(call):
                    pass
                row = await newest_task(local)
                task_id, context_id = row.id if row.state in WAITING else None, row.context_id
            conversation, _ = await stored_conversation(local.store, row)
        write_conversation(CredentialFilter(variables, conversation).left_out_of(conversation), file)
        return file.read_text("utf-8")

    def run(function, *messages, team=None, variables=None, **options):
        return asyncio.run(talk(function, messages, team_of(team), variables or {}, options))

    return run


@pytest.fixture
def replay(file):
    """Play the saved conversation to a function."""

    def run(function, live=False, team=None, **options):
        return asyncio.run(Player(read_conversation(file), live).play(defined(function, **options), team_of(team), {}))

    return run


@pytest.fixture
def with_restarts():
    """Answer a function's questions, with a restart at each. Gives its last status, and its text with [] for a card."""

    async def talk(function, team):
        async with LocalAgent(defined(function, resumable=True), team=team) as local:
            row = None
            while not row or row.state in WAITING:
                message = local.message([Part("text", "yes")], row and row.id)
                await local.finish(Send(message, stream=True), CallContext())
                row = await newest_task(local)
                await local.restart()
            *events, last = [entry for entry in await local.store.entries(row) if isinstance(entry, Event)]
        text = reply_of(event for event in events if not closes_stream(event)).text
        return last.status, PLACEHOLDER.sub("[]", text).strip()

    return lambda function, team=None: asyncio.run(talk(function, team_of(team, resumable=True)))


@pytest.fixture
def no_wait_is_given_up(monkeypatch):
    monkeypatch.setattr(order, "PATIENCE", 600)
