"""Playing a saved conversation to code that has or has not changed."""

import asyncio
import inspect
import uuid

import pytest

from agentctl import (
    AgentArtifact,
    ArtifactChunk,
    AuthRequired,
    InputRequired,
    Progress,
    RunContext,
    TaskFailed,
    Tool,
    UserMessage,
)
from agentctl.protocol.model import Part
from agentctl.replay.conversation import write_conversation
from agentctl.replay.report import as_text


def line_of(function, words):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if words in line)


def shop(made, price="24 euros", question="Pay?"):
    def note(name, value):
        made.append(name)
        return value

    async def agent(text: str, context: RunContext):
        item = await context.step("find", lambda: note("find", "teapot"))
        async for token in context.stream("pitch", lambda: note("pitch", ["A fine ", item, ". "])):
            yield token
        yield f"It costs {price} today."
        if (yield InputRequired(question)) == "yes":
            yield Tool("pay", result=await context.once("pay", lambda: note("pay", "receipt 7")))

    return agent


def test_the_same_code_gives_the_same_and_calls_nothing(record, replay):
    record(shop(made := []), "tea", "yes")
    assert as_text(replay(shop(made))) == "Both turns are the same."
    assert made == ["find", "pitch", "pay"]


def test_a_changed_word_is_shown_with_its_line(record, replay):
    record(shop([]), "tea", "yes")
    assert as_text(replay(agent := shop([], price="30 euros"))).splitlines() == [
        "Turn 1  tea",
        f"  text  tests/replay/test_player.py:{line_of(agent, 'It costs')}",
        "    A fine teapot. It costs [-24-]{+30+} euros today.",
        "",
        "1 of 2 turns differs.",
    ]


def test_a_reply_never_goes_to_another_question(record, replay):
    record(shop([]), "tea", "yes", "more tea")
    first, second, third = replay(shop([], question="Delete your account?")).results
    assert first.changes[0].words[:2] == [("removed", "Pay"), ("added", "Delete your account")]
    assert second.not_sent == "It answers turn 1, which no longer asks the same."
    assert (third.not_sent, third.changes[0].kind) == (None, "question")


def test_live_calls_everything_again_but_once(record, replay, file):
    saved = record(shop([]), "tea", "yes")
    replayed = replay(shop(made := []), live=True)
    assert (replayed.differs, made) == (False, ["find", "pitch"])
    write_conversation(replayed.conversation, file)
    assert file.read_text() == saved


@pytest.mark.parametrize("kind", ["step", "stream", "once", "delegate"])
@pytest.mark.parametrize("is_sync", [False, True])
def test_a_call_that_the_record_lacks_is_reported_and_not_made(record, replay, kind, is_sync):
    made = []

    def arguments():
        return ("new", "text") if kind == "delegate" else ("new", lambda: made.append("made") or [])

    async def asynchronous(context: RunContext):
        yield "One. "
        try:
            result = getattr(context, kind)(*arguments())
            await (anext(result, None) if kind == "stream" else result)
        except Exception:
            yield "This must not be caught."

    def synchronous(context: RunContext):
        yield "One. "
        try:
            list(getattr(context, kind)(*arguments()) or ())
        except Exception:
            yield "This must not be caught."

    record(lambda: "One. Two.", "go")
    agent = synchronous if is_sync else asynchronous
    [result] = replay(agent, team={"new": lambda: made.append("made")}).results
    [call] = result.missing
    assert (call.kind, call.key, call.origin.line) == (kind, "new", line_of(agent, "getattr"))
    assert (result.changes, made) == ([], [])


def test_live_never_makes_a_new_once_not_even_in_a_child(record, replay):
    made = []

    async def child(context: RunContext):
        yield await context.once("pay", lambda: made.append("paid") or "Paid.")

    async def parent(context: RunContext):
        await context.delegate("child", "go", forward=True)

    record(parent, "go", team={"child": child})
    assert not replay(parent, team={"child": child}).differs
    [result] = replay(parent, live=True, team={"child": child}).results
    assert ([call.key for call in result.missing], made) == (["pay"], ["paid"])


def test_ids_tokens_progress_and_chunks_are_no_difference(record, replay):
    async def before(message: UserMessage, context: RunContext):
        card = Tool("clock", result="...")
        yield f"Task {context.task_id} of {context.context_id}, for {message.message_id} and {card.artifact_id}."
        yield card
        yield AgentArtifact(["ab"], name="notes")

    async def after(message: UserMessage, context: RunContext):
        yield Progress("Thinking")
        card = Tool("clock", result="Running")
        for (
            letter
        ) in f"Task {context.task_id} of {context.context_id}, for {message.message_id} and {card.artifact_id}.":
            yield letter
        yield card
        card.result = "..."
        yield card
        yield ArtifactChunk(["a"], artifact_id=(name := str(uuid.uuid4())), name="notes")
        yield ArtifactChunk(["b"], artifact_id=name, last_chunk=True)

    assert record(before, "a", "b") == record(before, "a", "b")
    assert not replay(after, answer="artifact").differs


def test_each_kind_of_output_is_compared(record, replay):
    def version(number):
        async def agent():
            yield {"total": number, "is_paid": 1 if number == 1 else True}
            yield Tool("sum", result=number)
            yield AgentArtifact([f"Line one.\nTotal {number}.", bytes([0, number])], name="report")
            if number == 2:
                yield AgentArtifact(["More"], name="extra")
                raise TaskFailed("Too many.")

        return agent

    record(version(1), "go")
    replayed = replay(agent := version(2))
    changes = replayed.results[0].changes
    assert [(change.kind, change.name, change.origin and change.origin.line) for change in changes] == [
        ("data", "", line_of(agent, "total")),
        ("card", "tool", line_of(agent, "Tool")),
        ("artifact", "report", line_of(agent, "report")),
        ("artifact", "extra", line_of(agent, "extra")),
        ("state", "", None),
    ]
    for words in ('{"is_paid": [-1-]{+true+}, "total": [-1-]{+2+}}', "[-completed-]{+failed: Too many.+}", "{+More+}"):
        assert words in as_text(replayed)


def test_an_exception_is_shown_with_its_traceback(record, replay):
    record(lambda: "Fine.", "go")
    text = as_text(replay(lambda: 1 / 0))
    assert "{+failed: ZeroDivisionError: division by zero+}" in text
    assert "replay(lambda: 1 / 0)" in text


def test_concurrent_steps_errors_and_what_steps_emit_come_back(record, replay):
    made = []

    async def agent(context: RunContext):
        card = Tool("fetch", result="Running")
        yield card

        async def fetch(page):
            made.append(page)
            await asyncio.sleep(0.03 / page)
            card.result = f"Page {page}"
            await context.emit(card)
            await context.emit(f"Got {page}. ")
            return await context.step("inner", lambda: 6 // (page - 1))

        steps = (context.step("fetch", lambda page=page: fetch(page)) for page in (1, 2, 3))
        yield [str(result) for result in await asyncio.gather(*steps, return_exceptions=True)]

    assert "inner" not in record(agent, "go")
    assert (as_text(replay(agent)), sorted(made)) == ("The turn is the same.", [1, 2, 3])


def test_a_childs_questions_come_from_the_record_and_its_ids_are_left_out(record, replay):
    async def child():
        yield Tool("ask", result="soon")
        yield f"Hello, {(yield InputRequired('Who?')).text}."

    async def parent(context: RunContext):
        reply = await context.delegate("child", "go", forward=True)
        yield f" That was {reply.task_id}, with {reply.cards[0].artifact_id}."

    assert record(parent, "go", "Ada", team={"child": child}) == record(parent, "go", "Ada", team={"child": child})
    assert as_text(replay(parent, team={"child": lambda: 1 / 0})) == "Both turns are the same."
    assert not replay(parent, live=True, team={"child": child}).differs


def test_an_agent_that_is_called_per_turn_gets_each_turns_own_steps(record, replay):
    numbers = iter(range(9))

    async def agent(context: RunContext):
        yield f"{await context.step('next', lambda: next(numbers))} {await context.once('id', lambda: next(numbers))}"
        yield InputRequired("More?")

    record(agent, "go", "yes", "yes", per_turn=True)
    assert (replay(agent, per_turn=True).differs, next(numbers)) == (False, 4)


def test_files_data_and_history_reach_the_agent_again(record, replay):
    async def agent(message: UserMessage, context: RunContext):
        yield {"files": [[file.name, list(file.bytes)] for file in message.files], "data": message.data}
        yield f"{len(context.history)} before"
        yield InputRequired("And?")

    files = [Part("file", raw=raw, filename="é.txt") for raw in (b"\xef\xbb\xbfa\r\nb", b"\xff\0", b"")]
    record(agent, [*files, Part("data", data={"n": 2**70, "none": None})], None, "next")
    assert as_text(replay(agent)) == "Both turns are the same."


def test_a_reply_goes_to_the_question_after_one_that_timed_out(file, replay):
    async def agent():
        try:
            async with asyncio.timeout(0.05):
                yield InputRequired("Quick?")
        except TimeoutError:
            yield f"You said {(yield InputRequired('Slow?')).text}."

    file.parent.mkdir()
    file.write_text("""{"format": 1, "turns": [
        {"message": [{"text": "go"}], "timeouts": [1], "state": "input-required", "question": [{"text": "Slow?"}]},
        {"reply_to": 1, "message": [{"text": "yes"}], "output": [{"text": "You said yes."}], "state": "completed"}]}""")
    assert as_text(replay(agent)) == "Both turns are the same."


def test_a_saved_file_has_no_credentials_and_still_passes(record, replay):
    jwt = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhZGEifQ.c2lnbmF0dXJl"
    secrets = ["from-the-variable", "typed at sign-in", "pin1", "in-a-step-4711", "hunter22", "split-over-tokens", jwt]

    async def agent(message: UserMessage, context: RunContext):
        yield await context.step("error", lambda: f"Bad key {secrets[0]} for postgres://ada:{secrets[4]}@db/x {jwt}")
        login = await context.step("login", lambda: {"access_token": secrets[3], "max_tokens": 5, "token": "ETH"})
        yield {"sent": f"with {login['access_token']}", "coin": login["token"]}
        async for token in context.stream("model", lambda: ['{"api_key": "spl', "it-over", '-tokens"}']):
            yield token
        yield f"Welcome, {(yield AuthRequired('Sign in.')).text}"

    first = [Part("data", data={"password": secrets[2]})]
    saved = record(agent, first, secrets[1], variables={"SHOP_API_KEY": secrets[0], "CITY": "Welcome, "})
    assert [secret for secret in [*secrets, "it-over"] if secret in saved] == []
    assert '"coin": "ETH"' in saved
    assert as_text(replay(agent)) == "Both turns are the same."
