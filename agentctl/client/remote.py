"""What can be done with an agent at the other end of HTTP: send, get, list, cancel and subscribe."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from agentctl.client.connection import Answer, Connection, ends_stream
from agentctl.client.failures import RefusedError, parse
from agentctl.errors import AgentctlError
from agentctl.protocol import calls
from agentctl.protocol.checks.wire import error_in
from agentctl.protocol.jsonrpc import Code
from agentctl.protocol.lifecycle import CLOSING
from agentctl.protocol.model import JsonObject, StatusUpdate, Task
from agentctl.protocol.shapes import ShapeError
from agentctl.protocol.versions import CODECS

_LARGEST_PAGE = 100


class RemoteAgent(Connection):
    def send(self, call: calls.Send, wait: bool = True) -> Iterator[Answer]:
        """The frames of a streaming send. Of any other, one answer: with `wait`, once the task has come to rest."""
        call.stream, message = call.stream and self.streams, call.message
        if message.task_id and not message.context_id and self.endpoint.version == "0.3":
            with suppress(RefusedError):  # or a2a-sdk 0.3 would move the task to a new context
                message.context_id = self.get(message.task_id).result.context_id or None
        if call.stream:
            yield from self.follow(call)
        elif call.blocking and self.streams and "agentstack" in str(self.card["capabilities"]):
            # Agent Stack never answers a blocking send once its agent asks a question.
            [last] = deque(self.follow(replace(call, stream=True)), maxlen=1)
            yield self.get(last.result.task_id) if isinstance(last.result, StatusUpdate) else last
        else:
            *earlier, last = self._answers(call)
            yield from earlier
            yield from self.until_rest(last) if wait else [last]

    def get(self, task_id: str, history_length: int | None = None) -> Answer:
        return self._task(calls.Get(task_id, history_length))

    def cancel(self, task_id: str) -> Answer:
        return self._task(calls.Cancel(task_id))

    def tasks(self, call: calls.List, limit: int) -> tuple[calls.Page, JsonObject]:
        """Up to `limit` tasks as one page, and as the agent wrote them."""
        tasks: list[Task] = []
        written: list[JsonObject] = []
        while True:
            call.page_size = min(limit - len(tasks), _LARGEST_PAGE)
            page, document = self._page(call)
            tasks += page.tasks
            written += document.get("tasks") or ()
            if not (page.tasks and page.next_page_token and len(tasks) < limit):
                page.tasks = tasks[:limit]
                return page, document | {"tasks": written[:limit]}
            call.page_token = page.next_page_token

    def _page(self, call: calls.List) -> tuple[calls.Page, JsonObject]:
        data = next(self._documents(call)).data
        if error_in(document := parse(data)):
            refusal = RefusedError(document)
            if self.endpoint.version == "0.3" and refusal.code in (Code.METHOD_NOT_FOUND, Code.INVALID_REQUEST):
                refusal.fix = "A2A 0.3 defines no way to list tasks over JSON-RPC. `task get ID` works."
            raise refusal
        if not (isinstance(document, dict) and isinstance(document.get("result"), dict)):
            raise self._not_a2a(data)
        try:
            return CODECS[self.endpoint.version].read("page", document["result"]), document["result"]
        except ShapeError as error:
            raise AgentctlError(f"The agent's list of tasks is not valid: {error}.") from None

    def subscribe(self, task_id: str) -> Iterator[Answer]:
        """Agents refuse to stream a task that has ended, and some stream none. A get serves for both."""
        answer = self.get(task_id)
        if not self.streams or ends_stream(answer.result, is_first=False):
            yield from self.until_rest(answer)
            return
        try:
            for number, frame in enumerate(self.follow(calls.Subscribe(task_id))):
                if not number and not isinstance(frame.result, Task):
                    yield answer  # a2a-sdk 0.3 sends no snapshot
                yield frame
        except AgentctlError as error:
            # The task may have ended between the two calls.
            if error.exit_code != 1 or not ends_stream((answer := self.get(task_id)).result, is_first=False):
                raise
            yield answer

    def follow(self, call: calls.Send | calls.Subscribe) -> Iterator[Answer]:
        """A stream, up to the frame that ends it. Raises if it stops short of that."""
        state = "unknown"
        for number, answer in enumerate(self._answers(call, stops_at_end=True)):
            yield answer
            if ends_stream(answer.result, is_first=not number):
                state = "completed"
            elif isinstance(answer.result, Task | StatusUpdate):
                state = answer.result.status.state
        if state not in CLOSING:
            raise AgentctlError(f"The stream stopped while the task was {state}.", self._how_to_look)

    def until_rest(self, answer: Answer, history_length: int | None = None) -> Iterator[Answer]:
        """`answer`, and if its task is under way, the task again once it has ended or waits."""
        yield answer
        pause, first = 0.1, answer
        while isinstance(task := answer.result, Task) and task.status.state not in CLOSING:
            time.sleep(min(pause, self.transport.patience(f"task {task.id}")))
            pause, answer = min(pause * 1.5, 2), self.get(task.id, history_length)
        if answer is not first:
            yield answer

    def _task(self, call: calls.Get | calls.Cancel) -> Answer:
        answer = list(self._answers(call))[-1]
        if not isinstance(answer.result, Task):
            raise AgentctlError("The agent answered with something other than a Task.")
        return answer
