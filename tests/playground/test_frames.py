"""The frames pane, and how it ties in with the conversation."""

import json
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from tests.playground.driver import blocks_of
from tests.support.processes import agentctl, environment
from tests.support.requirements import require
from tests.support.wire import refused, results_in, text_in

MARKED_WORDS = "[...CSS.highlights.get('words') ?? []].map(range => [range.toString(), range.startOffset])"


def frames_in(stream):
    return [frame + b"\n\n" for frame in stream.split(b"\n\n") if frame.startswith(b"data: ")]


def over_the_socket(client, text, **fields):
    """A request that is spaced as agentctl never would, and the frames that answer it."""
    request = client.request("stream", client.message(text, **fields)) | {"id": "é-7"}
    body = json.dumps(request, indent=1, ensure_ascii=False).encode()
    return body, frames_in(
        client.http.post(client.url, content=body, headers={"content-type": "application/json"}).content
    )


def open_context(ui, dev, context_id):
    ui.page.goto(f"{dev.url}#context={context_id}")


def test_the_bytes_on_the_page_are_the_bytes_that_a_client_got(ui, dev, version):
    request, frames = over_the_socket(dev.client(version), "mixed \u2028é", contextId=f"exact-{version}")
    open_context(ui, dev, f"exact-{version}")
    assert [ui.select(number) for number in range(len(frames) + 1)] == [request, *frames]
    assert ui.copy(ui.find("#detail").get_by_role("button", name="Copy")).encode() == frames[-1]
    assert not any(b"agent.py" in frame for frame in frames)


def test_the_capture_is_every_stream_that_the_client_got(dev, version):
    client, context, got = dev.client(version), f"capture-{version}", []
    for text in "prose", "ping", "raise", "ask":
        got += over_the_socket(client, text, contextId=context, configuration={"historyLength": 1})[1]
    task_id = results_in(got[-1], version)[0]["taskId"]
    got += over_the_socket(client, "Oslo", taskId=task_id)[1]
    got += over_the_socket(client, "ask", contextId=context)[1]
    client.cancel(results_in(got[-1], version)[0]["taskId"])  # no stream is open to get this
    assert frames_in(client.http.get(f"{dev.url}_agentctl/capture?context={context}").content) == got


def test_a_capture_of_running_tasks_and_quick_replies_passes_inspect(dev, version):
    client, context = dev.client(version), f"unfinished-{version}"
    for text in "ping", "ping", "hang", "say more", "hang":
        client.start(text, contextId=context)
    capture = client.http.get(f"{dev.url}_agentctl/capture?context={context}").content
    inspected = agentctl("inspect", "-", "--check", "--strict", stdin=capture)
    assert inspected.returncode == 0, inspected.stdout


def test_an_open_frame_gets_a_finding_that_comes_later(ui, dev):
    ui.say("lost later.gate", until="working")
    ui.select(3)
    (dev.folder / "later.gate").touch()
    expect(ui.find("#detail .notice")).to_contain_text("placeholder-without-artifact")


def test_a_quick_reply_has_its_line_and_so_has_its_exception(ui):
    ui.say("ping")
    ui.select(1)
    expect(ui.find("#detail .origin")).to_contain_text('return "pong" if')
    ui.type("trip")
    expect(ui.find("#refusal")).to_contain_text('raise KeyError("tripped")')


def test_on_a_narrow_screen_the_frame_buttons_and_copy_show_what_they_did(visit, dev):
    ui = visit(dev, width=460)
    ui.say("say hello").get_by_role("button", name="5 frames").click()
    expect(ui.find("#detail h2")).to_be_visible()
    assert ui.label_after_click(ui.find("#curl")) == {"label": "Copied", "size": "13px"}


def test_every_clients_requests_are_listed_with_what_they_got(ui, dev):
    client = dev.client(Authorization="Bearer someone-elses-secret")
    task_id = client.send("ask")["id"]
    client.get(task_id)
    with client.open("subscribe", {"id": task_id}) as results:
        next(results)
        with refused(-32001):
            client.cancel("someone-elses-secret")
        expect(ui.button("Requests")).to_have_class("is-unread")
        ui.button("Requests").click()
        rows = ui.find(".exchange")
        expect(rows.nth(0)).to_contain_text("tasks/cancel200-32001 Task '[redacted]' not found.")
        expect(rows.nth(1)).to_contain_text("tasks/resubscribe200still open")
        expect(rows.nth(2)).to_contain_text("tasks/get")
    rows.nth(2).locator("summary").click()
    expect(rows.nth(2).locator("pre")).to_contain_text([task_id, "Which city?"])


def test_a_frame_has_its_time_and_the_line_that_yielded_it(ui, dev):
    ui.say("mixed")
    ui.select(5)
    source = 'yield Tool("calculator", result="42")'
    lines = [line.strip() for line in (dev.folder / "agent.py").read_text().splitlines()]
    place = f"agent.py:{lines.index(source) + 1}"
    expect(ui.find("#detail .origin")).to_have_text(f"{place}Tool{source}")
    expect(ui.find("#row-5 .place")).to_have_text(place)
    assert all(time.endswith("s") for time in ui.find(".row:not(.request) .time").all_text_contents())


def test_a_finding_is_shown_at_its_frame(ui):
    ui.say("ask", until="input-required")
    ui.say("Oslo")
    turn = ui.say("early")
    expect(turn.locator("footer")).to_contain_text("1 error")
    ui.button("1 finding").click()
    expect(ui.find("#detail .notice")).to_contain_text("placeholder-without-artifact")
    expect(ui.find("#detail .bytes")).to_contain_text("<artifact>lost</artifact>")
    expect(ui.find(".row:has(.error)")).to_have_attribute("aria-selected", "true")


def test_a_selection_on_either_side_lights_up_the_other(ui):
    turn = ui.say("prose")
    blocks_of(turn).nth(1).click()
    expect(ui.find(".row.is-lit .number")).to_have_text(["5", "6", "7", "8", "9"])
    ui.select(10)
    expect(ui.find(".is-selected")).to_have_text(["last"])
    ui.select(8)
    assert ui.page.evaluate(MARKED_WORDS) == [["one", 1]]  # the second "one", which follows the bold word
    ui.select(0)
    expect(ui.find(".is-selected")).to_have_text(["prose"])
    ui.say("mixed").locator(".tool").click()
    expect(ui.find(".row.is-lit .kind")).to_have_text(["text", "card"])


def test_both_sides_work_by_keyboard(ui):
    ui.say("prose")
    press = ui.page.keyboard.press
    ui.find("#transcript").focus()
    for key in "ArrowUp", "ArrowUp":
        press(key)
    expect(ui.find("#detail h2")).to_have_text("Frame 5")
    ui.find("#capture").focus()
    for key in "Tab", "Home", "ArrowDown", "ArrowDown", "ArrowDown":
        press(key)
    expect(ui.find(".is-selected")).to_have_text(["Title"])
    expect(ui.find("#frame-list")).to_have_attribute("aria-activedescendant", "row-3")
    press("Escape")
    expect(ui.find("#detail")).to_be_hidden()


def test_the_version_switch_changes_what_is_shown_captured_and_sent(ui):
    ui.say("say hello")
    assert text_in(results_in(ui.select(3), "0.3")) == "hello"
    ui.button("1.0").click()
    expect(ui.find("#detail")).to_contain_text("The client spoke A2A 0.3. This is the same in A2A 1.0.")
    assert text_in(results_in(ui.select(3), "1.0")) == "hello"
    assert json.loads(ui.select(0))["method"] == "SendStreamingMessage"
    ui.say("say again")
    expect(ui.find(".row.request .place")).to_have_text(["sent as 0.3", "A2A 1.0"])
    name, capture = ui.download(ui.find("#capture"))
    assert (name, text_in(results_in(capture, "1.0"))) == ("capture.sse", "helloagain")
    inspected = agentctl("inspect", "-", stdin=capture, text=False)
    assert (inspected.returncode, inspected.stdout) == (0, capture)


def test_frames_that_no_client_got_say_so(ui, dev):
    client = dev.client()
    client.cancel(client.send("ask", contextId="unsent")["id"])
    open_context(ui, dev, "unsent")
    ui.select(1)
    expect(ui.find("#detail")).to_contain_text("The client did not stream")
    ui.select(6)
    expect(ui.find("#detail")).to_contain_text("after the stream had closed")
    expect(ui.find("#next-finding")).to_be_hidden()


@pytest.mark.parametrize("repeats", [1, 10_000], ids=["short", "longer than an argument may be"])
def test_the_curl_command_sends_the_same_message(ui, repeats):
    require(shutil.which("curl"), "curl")
    text = 'it\'s "$HOME" `é` \\n 100%s' * repeats
    ui.button("1.0").click()
    ui.say(f"say {text}")
    command = ui.copy(ui.button("Copy as curl")).encode()
    done = subprocess.run(["sh"], input=command, capture_output=True, check=True, env=environment(no_proxy="*"))
    assert text_in(results_in(done.stdout, "1.0")) == text
    expect(ui.turns).to_have_count(2)


def test_the_page_shows_and_sends_http_json(ui, dev, version):
    client = dev.client(f"{version}-rest")
    request = client.build("stream", client.message("mixed", contextId=f"rest-{version}"))
    frames = frames_in(client.http.send(request).content)
    open_context(ui, dev, f"rest-{version}")
    assert [ui.select(number) for number in range(len(frames) + 1)] == [request.content, *frames]

    ui.page.goto(dev.url)
    ui.find(f"button[value='{version}']").click()
    ui.find("#rest").click()
    with ui.page.expect_request(f"**/{client.prefix}message:stream"):
        ui.say("say hello")
    expect(ui.find("main")).to_contain_text("hello")
    assert b"jsonrpc" not in ui.select(1)
