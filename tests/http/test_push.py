"""Push notifications. Delivery goes to a loopback receiver, and the rule on addresses is tested without connecting."""

import json
import threading

import pytest

from agentctl.http.push import is_public
from tests.support.processes import AGENTCTL, LAB_AGENT, eventually
from tests.support.receiver import Receiver
from tests.support.wire import refused, text_in, unwrap

PUSH = {"LAB_PUSH": "1", "AGENTCTL_ALLOW_PRIVATE_WEBHOOKS": "true", "AGENTCTL_LEASE": "2"}


@pytest.fixture(scope="module")
def pusher(launch_for_module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("push")
    (folder / "agent.py").write_text(LAB_AGENT)
    return launch_for_module([*AGENTCTL, "serve", "--port", "0"], folder, PUSH)


def inline(client, url, **fields):
    return {client.pick("pushNotificationConfig", "taskPushNotificationConfig"): {"url": url, **fields}}


def set_webhook(client, task_id, url, **fields):
    config = {"url": url, **fields}
    return client.call("set_push", {"taskId": task_id} | client.pick({"pushNotificationConfig": config}, config))


def delivered(receiver, version, until, path="/"):
    def look():
        bodies = [json.loads(r.body) for r in receiver.requests if r.status == 200 and r.path == path]
        results = [unwrap({"result": body}, version) for body in bodies]
        return results if results and results[-1].state == until else None

    return eventually(look)


@pytest.mark.parametrize("operation", ["send", "stream"])
def test_notifications_come_in_order_with_the_clients_token_and_authentication(pusher, version, operation):
    client = pusher.client(version)
    login = client.pick({"schemes": ["Bearer"]}, {"scheme": "Bearer"}) | {"credentials": "hook-secret"}
    with Receiver() as receiver:
        configuration = inline(client, receiver.url, token="my-token", authentication=login)
        getattr(client, operation)("tokens 300", configuration=configuration)
        results = delivered(receiver, version, until="completed")
    reply = "".join(f"{number} " for number in range(300))
    assert results[0].state == "working"
    assert client.pick(results[-1].text, text_in(results)) == reply
    sent = {(r.headers["X-A2A-Notification-Token"], r.headers["Authorization"]) for r in receiver.requests}
    assert sent == {("my-token", "Bearer hook-secret")}


def test_configs_are_set_read_listed_and_deleted_and_a_deleted_one_gets_nothing_more(pusher, version):
    client = pusher.client(version)
    task_id = client.send("ask")["id"]

    def named(name):
        return client.pick({"id": task_id, "pushNotificationConfigId": name}, {"taskId": task_id, "id": name})

    with Receiver() as receiver:
        kept = set_webhook(client, task_id, receiver.url, id="kept")
        set_webhook(client, task_id, receiver.url + "deleted", id="deleted")
        assert client.call("get_push", named("kept")) == kept
        for _ in range(2):
            client.call("delete_push", named("deleted"))
        with refused(-32001):
            client.call("get_push", named("deleted"))
        listed = client.call("list_push", {client.pick("id", "taskId"): task_id})
        assert (listed if version == "0.3" else listed["configs"]) == [kept]
        client.send("yes", taskId=task_id)
        delivered(receiver, version, until="completed")
    assert {request.path for request in receiver.requests} == {"/"}


def test_a_receiver_that_stalls_and_fails_is_retried_in_order_and_never_slows_the_task(pusher):
    client, released = pusher.client("1.0"), threading.Event()

    def answer(request):
        released.wait()
        return 503 if len(receiver.requests) <= 2 else 200, {}, ""

    with Receiver(answer) as receiver:
        assert client.send("tokens 3", configuration=inline(client, receiver.url)).state == "completed"
        released.set()
        assert text_in(delivered(receiver, "1.0", until="completed")) == "0 1 2 "
    assert receiver.requests[0].body == receiver.requests[1].body == receiver.requests[2].body


def test_a_redirect_is_not_followed(pusher):
    client = pusher.client()
    with Receiver(lambda request: (307, {"location": "/elsewhere"}, "")) as receiver:
        task_id = client.send(configuration=inline(client, receiver.url))["id"]
        pusher.wait_for_log(f"(?s)(not delivered: HTTP 307[^\n]*{task_id}.*){{2}}")
    assert [request.path for request in receiver.requests] == ["/", "/"]


def test_another_process_takes_over_delivery_and_reports_a_killed_task(lab, store_location):
    doomed, _ = (lab("--store", store_location, env=PUSH) for _ in range(2))
    client = doomed.client("1.0")
    with Receiver() as receiver:
        client.send("ask", configuration=inline(client, receiver.url))
        delivered(receiver, "1.0", until="input-required")
        doomed.kill()
        assert "stopped" in delivered(receiver, "1.0", until="failed")[-1].text


def test_serve_refuses_a_loopback_webhook_and_headers_that_are_not_text(lab):
    client = lab(env={"LAB_PUSH": "1"}).client()
    task_id = client.send("ask")["id"]
    with Receiver() as receiver:
        for url in (receiver.url, receiver.url.replace("127.0.0.1", "localhost")):
            with refused(-32602, "private, loopback or link-local"):
                set_webhook(client, task_id, url)
            with refused(-32602, "private, loopback or link-local"):
                client.send(configuration=inline(client, url))
        with refused(-32602, "printable ASCII"):
            set_webhook(client, task_id, receiver.url, token="a\r\nX-Injected: 1")
        with refused(-32602, "http or https"):
            set_webhook(client, task_id, "file:///notes.txt")
    assert receiver.requests == []


def test_only_global_addresses_count_as_public():
    private = "127.0.0.1 10.0.0.1 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 255.255.255.255"
    private += " ::1 :: fe80::1%eth0 fd00::1 fec0::1 ff02::1 ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::a00:1 2002:a00:1::"
    assert [address for address in private.split() if is_public(address)] == []
    assert all(map(is_public, ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34"]))


def test_the_news_that_a_task_ended_is_retried_for_longer_than_the_rest(serve, version):
    no_waits = "from agentctl.http import push\npush.RETRY_DELAYS, push.LAST_RETRY_DELAYS = (0,), (0,) * 9\n"
    client = serve(LAB_AGENT + no_waits, env=PUSH).client(version)
    with Receiver(lambda _: (503 if len(receiver.requests) < 10 else 200, {}, "")) as receiver:
        client.send("hello", configuration=inline(client, receiver.url))
        results = delivered(receiver, version, until="completed")
    assert [result.text for result in results if result.text] == ["hello"]
