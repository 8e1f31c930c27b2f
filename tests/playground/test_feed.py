"""The event stream that keeps a page up to date."""

import json
import subprocess
import sys

from tests.playground.test_reload import AGENT


def test_a_page_is_told_everything_once_and_then_only_changes(serve, store_location):
    server = serve(AGENT, "--store", store_location, command="dev")
    client = server.client()
    for text, context in ("Ada", "shown"), ("Grace", "other"), ("Edsger", "shown"):
        client.send(text, contextId=context)
    located = client.http.get(f"{server.url}_agentctl/locate?context=shown").json()
    with server.client().http.stream("GET", f"{server.url}_agentctl/events", params=located) as response:
        updates = (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))
        first = next(updates)
        assert [(each["context"], each["title"]) for each in first["conversations"]] == [
            ("shown", "Ada"),
            ("other", "Grace"),
        ]
        assert [turn["blocks"][0]["html"] for turn in first["turns"]] == [
            "<p>Hello, Ada.</p>\n",
            "<p>Hello, Edsger.</p>\n",
        ]
        task_id = client.send("Barbara", contextId="shown")["id"]
        change = next(update for update in updates if "turns" in update)
        assert "status" not in change and [turn["task"] for turn in change["turns"]] == [task_id]


def test_dev_starts_without_loading_what_only_a_page_needs():
    code = "import sys, agentctl.playground.app as p; p.Playground(None, None); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "agentctl.playground" in loaded
    assert {"markdown_it", "agentctl.playground.routes"}.isdisjoint(loaded)
