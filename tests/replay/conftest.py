import asyncio

import pytest

from agentctl import Server
from agentctl.protocol.calls import Cancel, Send
from agentctl.protocol.model import WAITING, Part
from agentctl.replay.conversation import read_conversation, write_conversation
from agentctl.replay.credentials import CredentialFilter
from agentctl.replay.player import Player
from agentctl.replay.recorded import stored_conversation
from agentctl.runtime.local import LocalAgent


def defined(function, **options):
    server = Server()
    server.agent(**options)(function)
    return server.definition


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
                [row] = await local.store.newest_tasks(1)
                task_id, context_id = row.id if row.state in WAITING else None, row.context_id
            conversation, _ = await stored_conversation(local.store, row)
        write_conversation(CredentialFilter(variables, conversation).left_out_of(conversation), file)
        return file.read_text("utf-8")

    def run(function, *messages, team=None, variables=None, **options):
        team = {name: defined(child) for name, child in (team or {}).items()}
        return asyncio.run(talk(function, messages, team, variables or {}, options))

    return run


@pytest.fixture
def replay(file):
    """Play the saved conversation to a function."""

    def run(function, live=False, team=None, **options):
        team = {name: defined(child) for name, child in (team or {}).items()}
        return asyncio.run(Player(read_conversation(file), live).play(defined(function, **options), team, {}))

    return run
