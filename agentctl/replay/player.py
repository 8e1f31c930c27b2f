"""Sending a conversation's messages to today's code, with its calls answered from the record."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import astuple, replace

from agentctl import faults
from agentctl.authoring.agent import Agent, Team
from agentctl.authoring.context import Caller
from agentctl.authoring.executor import CallContext
from agentctl.errors import AgentctlError
from agentctl.protocol import calls
from agentctl.protocol.errors import ProtocolError
from agentctl.protocol.log import Effect, Received, Switch, parts_in
from agentctl.protocol.model import WAITING, Origin, Record
from agentctl.protocol.stamps import Stamps
from agentctl.replay.conversation import CONTEXT_ID, Conversation, Turn, rewritten, task_token
from agentctl.replay.credentials import CredentialFilter
from agentctl.replay.differences import Change, asks_the_same, changes_in
from agentctl.replay.recorded import LogReader, as_effect
from agentctl.runtime.local import LocalAgent
from agentctl.runtime.origins import calling_line
from agentctl.runtime.replay import TIMEOUT_MARGIN
from agentctl.transcript.summary import summarize_parts

_TOKEN = re.compile(r"\{(context-id|task-id-\d+)\}")


class MissingCall(Record):
    kind: str
    key: str
    origin: Origin | None


class TurnResult(Record):
    number: int
    message: str
    changes: list[Change]
    missing: list[MissingCall]
    not_sent: str | None  # This says why.
    traceback: str | None
    stored_as: tuple[str, int] | None

    @property
    def differs(self) -> bool:
        return bool(self.changes or self.missing or self.not_sent)


class Replayed(Record):
    results: list[TurnResult]
    conversation: Conversation  # This has the new run, with no credentials. A turn that did not run is as it was.

    @property
    def differs(self) -> bool:
        return any(result.differs for result in self.results)

    @property
    def is_whole(self) -> bool:
        """Whether every turn ran to its end."""
        return not any(result.missing or result.not_sent for result in self.results)


class _ChosenStamps(Stamps):
    """The ids are new, so that what an agent keeps under them stays apart from the real conversation's."""

    def __init__(self) -> None:
        self.next_task_id: str | None = None
        self.seeds: dict[str, str] = {}

    def task_id(self) -> str:
        chosen, self.next_task_id = self.next_task_id, None
        return chosen or super().task_id()

    def artifact_id(self, task_id: str, turn: int, number: int) -> str:
        own, space, scope = task_id.partition(" ")
        return super().artifact_id(self.seeds.get(own, own) + space + scope, turn, number)


class Player:
    """Plays one conversation once. With `is_live`, only `once` is answered from the record."""

    def __init__(self, conversation: Conversation, is_live: bool = False) -> None:
        self.is_live = is_live
        self._conversation = conversation
        self._stamps = _ChosenStamps()
        self._context_id = self._stamps.context_id()
        self._task_ids: list[str] = []
        ids = {CONTEXT_ID: self._context_id}
        for number, turn in enumerate(conversation.turns, 1):
            task_id = self._task_ids[turn.reply_to - 1] if turn.reply_to else self._stamps.task_id()
            self._task_ids.append(ids.setdefault(task_token(number), task_id))
            if turn.artifact_seed:
                self._stamps.seeds[task_id] = turn.artifact_seed
        self._turns = [
            rewritten(turn, _TOKEN, lambda token: ids.get(token[0], token[0])) for turn in conversation.turns
        ]
        self._reader = LogReader(self._context_id)
        self._playing = 0  # This is the index of the turn.
        self._lines: dict[tuple[str, str, str, int], Origin | None] = {}
        self._missing: list[MissingCall] = []

    # What the agent's steps call

    def recorded(self, task_id: str, is_per_turn: bool) -> list[Effect]:
        return [
            as_effect(call, task_id, self._context_id, self._stamps.now())
            for turn, is_played_back in self._turns_of(task_id, is_per_turn)
            for call in turn.calls
            if is_played_back or call.kind == "once"
        ]

    def switches(self, task_id: str, is_per_turn: bool) -> tuple[list[Switch], bool]:
        turns = [turn for turn, is_played_back in self._turns_of(task_id, is_per_turn) if is_played_back]
        switches = [Switch(*astuple(switch)) for turn in turns for switch in turn.switches]
        return switches, bool(turns) and turns[-1].state in WAITING

    def _turns_of(self, task_id: str, is_per_turn: bool) -> list[tuple[Turn, bool]]:
        """Return a task's turns, and whether this run of its function takes each one's calls from the record."""
        return [
            (turn, not (self.is_live or (is_per_turn and index != self._playing)))
            for index, turn in enumerate(self._turns)
            if self._task_ids[index] == task_id
        ]

    def note_call(self, effect: Effect) -> None:
        self._lines[effect.kind, effect.scope, effect.key, effect.number] = calling_line()

    def forbids(self, effect: Effect) -> bool:
        if self.is_live and effect.kind != "once":
            return False
        origin = self._lines.get((effect.kind, effect.scope, effect.key, effect.number))
        self._missing.append(MissingCall(effect.kind, effect.key, origin))
        return True

    # Playing

    async def play(self, main: Agent, team: Team, variables: Mapping[str, str]) -> Replayed:
        """The caller runs the agents' hooks. Credentials among `variables` are kept out of the result."""
        recorded = self._conversation
        agent = team.get(recorded.agent) if recorded.agent else main
        if not isinstance(agent, Agent):
            raise AgentctlError(f"The conversation was with {recorded.agent!r}, which is no agent of this project.")
        played: list[tuple[Turn | str, list[MissingCall]]] = []
        async with LocalAgent(agent, self._stamps, team, playback=self) as local:
            for self._playing, turn in enumerate(recorded.turns):
                self._missing, asked = [], played[turn.reply_to - 1] if turn.reply_to else None
                obstacle = asked and turn.reply_to and self._obstacle(turn.reply_to, *asked, variables)
                played.append((obstacle or await self._send(local), self._missing))
        new = [self._kept(old, *now) for old, now in zip(recorded.turns, played, strict=True)]
        credentials = CredentialFilter(variables, recorded, replace(recorded, turns=new))
        before, after = credentials.left_out_of(recorded), credentials.left_out_of(replace(recorded, turns=new))
        results = []
        for number, (old, (now, missing)) in enumerate(zip(before.turns, played, strict=True), 1):
            message = " ".join(summarize_parts([item.as_part() for item in old.message]).split())
            if isinstance(now, str):
                results.append(TurnResult(number, message, [], missing, now, None, old.stored_as))
            else:
                now = credentials.left_out_of_turn(now)
                changes = changes_in(old, now, is_cut_short=bool(missing))
                traceback = now.traceback if changes else None
                results.append(TurnResult(number, message, changes, missing, None, traceback, old.stored_as))
        return Replayed(results, after)

    def _obstacle(self, number: int, now: Turn | str, missing: list[MissingCall], variables: Mapping[str, str]) -> str:
        """Return why the reply to a turn must not be sent, if it must not."""
        if isinstance(now, str) or missing:
            return f"It answers turn {number}, which did not reach its question."
        pair = Conversation(format=0, turns=[replace(self._conversation.turns[number - 1], reply_to=None), now])
        if asks_the_same(*CredentialFilter(variables, pair).left_out_of(pair).turns):
            return ""
        return f"It answers turn {number}, which no longer asks the same."

    def _kept(self, old: Turn, now: Turn | str, missing: list[MissingCall]) -> Turn:
        """Return a turn as it would be saved after this run."""
        if isinstance(now, str) or missing:
            return old
        if not self.is_live:
            seen = replace(old, output=now.output, state=now.state, question=now.question, reason=now.reason)
            return replace(seen, switches=now.switches)
        calls = [*now.calls, *(call for call in old.calls if call.kind == "once")]
        seed = old.artifact_seed or now.artifact_seed
        return replace(now, reply_to=old.reply_to, calls=calls, artifact_seed=seed, claims=old.claims)

    async def _send(self, local: LocalAgent) -> Turn | str:
        """Play the current turn. Returns what came of it, or why the agent did not take it."""
        turn, task_id, caller = self._turns[self._playing], self._task_ids[self._playing], self._conversation.caller
        self._stamps.next_task_id = None if turn.reply_to else task_id
        parts = [item.as_part() for item in turn.message]
        message = local.message(parts, task_id if turn.reply_to else None, self._context_id)
        message.metadata, message.reference_task_ids = turn.metadata, turn.reference_task_ids
        who = CallContext(Caller(caller, turn.claims or {}) if caller else None, None, turn.extensions or ())
        try:
            await local.finish(calls.Send(message, stream=True, metadata=turn.request_metadata), who)
        except ProtocolError as error:
            return f"The agent refuses it: {error}"
        except Exception as error:  # The quick reply raised it.
            return f"The agent raised {faults.summary(error)}"
        for seconds in turn.timeouts:
            with suppress(TimeoutError, ProtocolError):
                await asyncio.wait_for(local.finish(calls.Subscribe(task_id), who), seconds + TIMEOUT_MARGIN)
        row = await local.store.row(task_id)
        assert row
        entries = (await local.store.excerpt(row, turns=1)).entries
        entries = entries[max(index for index, entry in enumerate(entries) if type(entry) is Received) :]
        await local.store.load_files(part for entry in entries for part in parts_in(entry))
        return self._reader.read(row, entries, self._playing + 1)
