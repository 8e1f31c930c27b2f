"""A task in a project's store."""

from contextlib import ExitStack, closing
from pathlib import Path

from agentctl.cli.inspect.feed import Feed
from agentctl.cli.inspect.options import Options
from agentctl.cli.views.report import Report
from agentctl.client.capture_file import CaptureFile
from agentctl.errors import AgentctlError, UsageError
from agentctl.project import find_target, target_of_file
from agentctl.protocol.frames import Framer
from agentctl.protocol.log import Entry
from agentctl.protocol.model import StatusUpdate, closes_stream
from agentctl.protocol.turns import recorded_turns
from agentctl.protocol.versions import CODECS
from agentctl.settings import Settings, load_settings
from agentctl.store import queries
from agentctl.store.records import TaskRow
from agentctl.store.store import open_database

_SEARCHED_TASKS = 2000  # the newest ones, for an id of which only the end is given


def read(options: Options, report: Report, resources: ExitStack) -> None:
    """With no task id, the newest task."""
    needs_no_agent = options.store and not options.target
    target = target_of_file(Path.cwd() / "agent.py") if needs_no_agent else find_target(options.target)
    feed = Feed(report, resources.enter_context(CaptureFile(options.save)))
    row, entries = _load(load_settings(target, {"store": options.store}), options.task_id)
    version = options.a2a_version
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


def _load(settings: Settings, task_id: str | None) -> tuple[TaskRow, list[Entry]]:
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
