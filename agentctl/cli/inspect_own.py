"""What `inspect` reads from agentctl itself: a local agent that it runs, or a task in a project's store."""

from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from agentctl import faults
from agentctl.cli.inspect_script import Outcome, Script
from agentctl.cli.views.report import Report, Seen
from agentctl.errors import AgentctlError, AuthorError, TimedOutError, UsageError
from agentctl.project import Target
from agentctl.protocol.checks import Checker
from agentctl.protocol.codec import Version
from agentctl.protocol.frames import Frame, Framer
from agentctl.protocol.log import Entry
from agentctl.protocol.model import Part, StatusUpdate, closes_stream
from agentctl.protocol.stamps import StableStamps, Stamps
from agentctl.protocol.turns import recorded_turns
from agentctl.protocol.versions import CODECS
from agentctl.settings import Settings

if TYPE_CHECKING:
    from agentctl.authoring.agent import Agent
    from agentctl.store.records import TaskRow

Save = Callable[[bytes], object]
_SEARCHED_TASKS = 2000  # the newest ones, for an id of which only the end is given


class _Feed:
    """Checks frames that need no parsing, and passes them on."""

    def __init__(self, report: Report, save: Save) -> None:
        self._report, self._save = report, save
        self._checker = Checker()
        self.outcome = Outcome()

    def begin(self, said: list[Part], version: Version) -> None:
        self._checker.begin_stream(version)
        self._report.begin_turn(said)

    def add(self, frame: Frame) -> None:
        findings = self._checker.add_result(frame.result, frame.origin)
        self.outcome.add(frame.result)
        self._save(frame.data)
        self._report.wire(frame.data)
        self._report.frame(Seen(self._checker.frames, frame.json, frame.result, findings, frame.origin))

    def end(self, is_whole: bool = True) -> None:
        self._report.found(self._checker.end_stream() if is_whole else [])
        self._report.end_turn()


def read_agent(
    target: Target, script: Script, version: Version, is_stable: bool, timeout: float | None, report: Report, save: Save
) -> None:
    import asyncio

    from agentctl.loader import load_server

    agent = load_server(target).definition
    report.start(agent.profile.name, f"{target} · A2A {version}", is_ours=True)
    conversation = _converse(agent, script, version, StableStamps() if is_stable else Stamps(), report, save)
    try:
        errors = asyncio.run(asyncio.wait_for(conversation, timeout))
    except TimeoutError:
        raise TimedOutError(f"The agent did not finish within {timeout:g} s.", "Raise --timeout.") from None
    if errors:
        raise _raised(errors[0])


async def _converse(
    agent: "Agent", script: Script, version: Version, stamps: Stamps, report: Report, save: Save
) -> list[BaseException]:
    from agentctl.runtime.local import LocalAgent

    feed = _Feed(report, save)
    required = [extension.uri for extension in agent.profile.extensions if extension.required]
    try:
        async with LocalAgent(agent, stamps) as local:
            for parts in script.messages(next(iter(agent.profile.examples), "Hello"), feed.outcome):
                feed.begin(parts, version)
                message = local.message(parts, feed.outcome.task_id, feed.outcome.context_id)
                async for frame in local.stream(message, version, extensions=required):
                    feed.add(frame)
                    report.flush()
                feed.end()
    except (AgentctlError, BrokenPipeError):
        raise
    except Exception as error:  # in a hook, or in the quick reply
        return [error]
    if not local.errors:
        script.conclude(feed.outcome, report)
    return local.errors


def _raised(error: BaseException) -> AgentctlError:
    if isinstance(error, AgentctlError):
        return AuthorError(error.cause, error.fix)
    failure = AuthorError(f"The agent raised {faults.summary(error)}")
    failure.trace = faults.author_traceback(error)
    return failure


def read_stored(settings: Settings, task_id: str | None, version: Version | None, report: Report, save: Save) -> None:
    """With no `task_id`, the newest task."""
    row, entries = _load(settings, task_id)
    feed = _Feed(report, save)
    report.start(f"Task {row.id}", row.state, is_ours=True)
    for received, frames in recorded_turns(row.id, row.context_id, entries, version):
        spoken, last = version or received.version, frames[-1].result
        if row.state == "message" and isinstance(last, StatusUpdate) and last.status.message:  # a quick reply
            frames = [Framer(CODECS[spoken], received.request_id, "", "").frame(last.status.message)]
        feed.begin(received.message.parts, spoken)
        end = next((number for number, frame in enumerate(frames, 1) if closes_stream(frame.result)), len(frames))
        for frame in frames[:end]:
            feed.add(frame)
        feed.end(is_whole=closes_stream(last))
        for frame in frames[end:]:  # a waiting task that was canceled or expired, with no stream to say so
            feed.outcome.add(frame.result)
        if not closes_stream(last):
            report.remark("The task has not finished. These are its frames so far.")
        elif isinstance(last, StatusUpdate) and last.traceback:
            report.remark(last.traceback)
    feed.outcome.warn_if_failed(report)


def _load(settings: Settings, task_id: str | None) -> tuple["TaskRow", list[Entry]]:
    from agentctl.store import queries
    from agentctl.store.store import open_database

    if settings.store == "memory":
        raise AgentctlError("The store is `memory`, which only its own server can read.", "Give `dev` a --store file.")
    with closing(open_database(settings, may_create=False)) as database, database.session() as session:
        if task_id is None:
            rows = queries.newest(session, 1)
        elif exact := queries.row(session, task_id):
            rows = [exact]
        else:
            rows = [row for row in queries.newest(session, _SEARCHED_TASKS) if task_id and row.id.endswith(task_id)]
        if len(rows) > 1:
            raise UsageError(f"{len(rows)} tasks have ids that end in {task_id}.", f"The newest is {rows[0].id}.")
        if not rows and task_id is not None:
            raise AgentctlError(f"The store has no task {task_id!r}.", "--last shows the newest one.")
        if not rows:
            raise database.nothing_stored()
        return rows[0], queries.logs(session, rows)[rows[0].id]
