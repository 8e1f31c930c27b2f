"""A worker's lines in dev's terminal: each message, each yield and how each turn ended."""

import asyncio
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from agentctl import faults
from agentctl.cli.terminal import duration, write_bytes
from agentctl.cli.views.canvas import STATE_STYLES
from agentctl.cli.views.dev_lines import PREVIEW, Lines
from agentctl.dev.worker import WorkerObserver
from agentctl.protocol.checks import Checker
from agentctl.protocol.jsonrpc import RpcError, dump
from agentctl.protocol.log import Effect, Entry, Received
from agentctl.protocol.model import (
    ArtifactUpdate,
    Event,
    Origin,
    Part,
    Status,
    StatusUpdate,
    Task,
    Token,
    closes_stream,
)
from agentctl.protocol.sensespace import card_in

_FOLD_SECONDS = 1  # the longest that a yield goes unshown while more of its kind keep coming


@dataclass
class _Fold:
    """Yields from one line, not printed yet."""

    origin: Origin
    preview: str
    count: int = 1


@dataclass
class _Progress:
    opening: Task
    checker: Checker = field(default_factory=Checker)
    started: float = field(default_factory=time.monotonic)
    fold: _Fold | None = None
    is_streaming: bool = False


class RequestLog(WorkerObserver):
    """`detail` is errors, yields or frames."""

    def __init__(self, detail: str) -> None:
        super().__init__()
        self._detail = detail
        self._tasks: dict[str, _Progress] = {}
        self._folding: set[str] = set()
        self._lock = threading.RLock()  # a sync agent prints from its own thread
        self._timer: asyncio.TimerHandle | None = None
        self._lines = Lines(before_other_output=self._flush_all)

    def entered(self, task_id: str, context_id: str, entries: Sequence[Entry]) -> None:
        super().entered(task_id, context_id, entries)
        with self._lock:
            for entry in entries:
                if isinstance(entry, Received):
                    self._open_turn(task_id, context_id, entry)
                elif not isinstance(entry, Effect) and (progress := self._tasks.get(task_id)):
                    self._show_event(task_id, progress, entry, entries[-1])
                    self._check(task_id, progress, entry)

    def resuming(self, task: Task) -> None:
        self._tasks[task.id] = _Progress(task)

    def _open_turn(self, task_id: str, context_id: str, received: Received) -> None:
        progress = self._tasks.setdefault(task_id, _Progress(Task(task_id, context_id, Status("submitted"))))
        progress.started = time.monotonic()
        if self._detail != "errors":
            self._lines.print(task_id, (self._lines.arrow, "bold"), (_describe(received.message.parts), "bold"))

    def _show_event(self, task_id: str, progress: _Progress, event: Event, last: Entry) -> None:
        if self._detail == "errors":
            return
        # A card is one yield in two events, and the second says it all.
        is_placeholder = isinstance(event, Token) and isinstance(last, ArtifactUpdate) and last.origin is event.origin
        if event.origin and not is_placeholder:
            self._fold(task_id, progress, event, event.origin)
        if isinstance(event, StatusUpdate) and closes_stream(event):
            self._flush(task_id)
            state, seconds = event.status.state, time.monotonic() - progress.started
            took = f"in {duration(seconds)}"
            message = None if event.origin or event.traceback else event.status.message  # those are shown already
            reason = _describe(message.parts) if message else ""
            self._lines.print(task_id, (f"  {state}", f"bold {STATE_STYLES[state]}"), (took, "dim"), (reason, ""))

    def _fold(self, task_id: str, progress: _Progress, event: Event, origin: Origin) -> None:
        fold = progress.fold
        if fold and fold.origin == origin:
            fold.count += 1
            if len(fold.preview) < PREVIEW:
                fold.preview += event.text[:PREVIEW] if isinstance(event, Token) else f"  {_summary(event)}"
            return
        self._flush(task_id)
        progress.fold = _Fold(origin, event.text[:PREVIEW] if isinstance(event, Token) else _summary(event))
        self._folding.add(task_id)
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_FOLD_SECONDS, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._flush_all()

    def _flush_all(self) -> None:
        with self._lock:
            for task_id in list(self._folding):
                self._flush(task_id)

    def _flush(self, task_id: str) -> None:
        self._folding.discard(task_id)
        if (progress := self._tasks.get(task_id)) and (fold := progress.fold):
            progress.fold, origin = None, fold.origin
            kind = origin.type + (f" {self._lines.times}{fold.count:,}" if fold.count > 1 else "")
            place = f"  {origin.file}:{origin.line}"
            self._lines.print(task_id, (f"{place:<14}", "dim"), (f"{kind:<13}", "cyan"), (fold.preview, ""))

    def _check(self, task_id: str, progress: _Progress, event: Event) -> None:
        checker = progress.checker
        if not progress.is_streaming:  # a turn opens, or a waiting task ends with none
            checker.begin_stream()
            checker.add_result(progress.opening)
            progress.opening = Task(task_id, progress.opening.context_id, Status("working"))
        findings = checker.add_result(event, event.origin)
        progress.is_streaming = not closes_stream(event)
        if not progress.is_streaming:
            findings += checker.end_stream()
        for finding in findings:
            if finding.severity == "error" or self._detail != "errors":
                self._flush(task_id)
                place = f"{finding.origin.file}:{finding.origin.line}" if finding.origin else ""
                label = f"  {finding.severity}", "bold red" if finding.severity == "error" else "bold yellow"
                self._lines.print(task_id, label, (place, "dim"), (finding.name, "dim"))
                self._lines.write(f"{finding.cause} {finding.fix}")

    def left(self, task_id: str) -> None:
        with self._lock:
            self._flush(task_id)
            self._tasks.pop(task_id, None)

    def failed(self, task_id: str | None, reference: str, error: BaseException) -> None:
        with self._lock:
            self._flush_all()
            self._lines.print(task_id or "", ("  error", "bold red"), (f"reference {reference}", "dim"))
            self._lines.write(faults.author_traceback(error))

    def refused(self, error: RpcError) -> None:
        with self._lock:
            self._lines.print("", (f"refused ({error.code})", "bold yellow"))
            self._lines.write(str(error))

    def sent(self, data: bytes) -> None:
        if self._detail == "frames" and data.strip():
            self._flush_all()
            write_bytes(data if data.endswith(b"\n") else data + b"\n")


def _summary(event: StatusUpdate | ArtifactUpdate) -> str:
    if isinstance(event, StatusUpdate):
        message = event.status.message
        if message and not message.parts:
            return _json(message.metadata)
        return _describe(message.parts) if message else event.status.state
    if card := card_in(event.artifact):
        return _json(card.payload)
    name = event.artifact.name
    return (f"{name}: " if name and not event.append else "") + _describe(event.artifact.parts)


def _describe(parts: list[Part]) -> str:
    def one(part: Part) -> str:
        if part.kind == "file":
            size = "" if part.raw is None else f", {len(part.raw):,} bytes"
            return f"[{part.filename or part.url or 'file'}{size}]"
        return part.text[:PREVIEW] if part.kind == "text" else _json(part.data)

    return " ".join(map(one, parts[:20]))


def _json(value: object) -> str:
    return dump(value)[:PREVIEW].decode(errors="ignore")
