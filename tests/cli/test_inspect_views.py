import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console

from agentctl.cli.views.json_view import JsonView
from agentctl.cli.views.reply import draw_reply
from agentctl.protocol.model import Artifact, ArtifactUpdate, Message, Part
from agentctl.protocol.sensespace import SenseSpaceCard
from agentctl.transcript.reply import Reply


def documents(text):
    leaves = st.none() | st.booleans() | st.integers() | text
    return st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(text, inner), max_leaves=12)


def drawn(renderable, width=60):
    console = Console(file=io.StringIO(), width=width, color_system=None)
    console.print(renderable)
    return console.file.getvalue()


@given(documents(st.text('ab"\\\n日', max_size=30)), st.integers(12, 120), st.booleans())
def test_json_fits_any_width_and_loses_nothing(value, width, is_frame):
    lines = [line.plain for line in JsonView(value, is_frame).lines(width, Console())]
    assert max(map(cell_len, lines)) <= width
    assert json.loads("".join(line.strip() for line in lines)) == value


def test_a_cut_document_says_what_it_left_out():
    shown = drawn(JsonView({"text": "x" * 5000, "rows": list(range(1000))}, is_cut=True), 300)
    assert "(5,000 characters)" in shown and "… 970 more" in shown and len(shown) < 500


def reply_of(*parts, artifacts=()):
    reply = Reply()
    reply.add(Message("m", "agent", list(parts)))
    for artifact in artifacts:
        reply.add(ArtifactUpdate("t", "c", artifact))
    return reply


@pytest.mark.parametrize(
    ("kind", "payload", "words"),
    [
        ("tool", {"tool": "sum", "result": {"n": 3}}, ["tool sum", '{"n": 3}']),
        ("miniapp", {"id": "maps", "url": "https://a.test"}, ["miniapp maps", "https://a.test"]),
        ("payment", {"intent_id": "pi_1"}, ["payment pi_1"]),
        ("chart", {"x": [1]}, ["chart", '{"x": [1]}']),
    ],
)
def test_a_card_stands_in_place_of_its_placeholder(kind, payload, words):
    text = Part("text", "Before <artifact>a</artifact> after")
    shown = drawn(draw_reply(reply_of(text, artifacts=[SenseSpaceCard("a", kind, payload).as_artifact()])))
    positions = [shown.index(word) for word in ["Before", *words, "after"]]
    assert positions == sorted(positions) and "<artifact>" not in shown


def test_links_files_and_artifacts_show_what_they_are():
    parts = Part("text", "[docs](https://a.test)\nnext"), Part("file", raw=bytes(1500), filename="a\x07.png")
    shown = drawn(draw_reply(reply_of(*parts, artifacts=[Artifact("a", [Part("text", "# raw")], "notes")])))
    assert shown.splitlines()[:3] == ["docs (https://a.test)", "next", r"file a\x07.png  1.5 kB"]
    assert "artifact notes" in shown and "# raw" in shown


def test_a_limit_keeps_a_long_reply_short():
    reply = reply_of(Part("text", "x" * 50), *[Part("data", data=1)] * 500)
    shown = drawn(draw_reply(reply, limit=10))
    assert "… 40 more characters" in shown and shown.endswith("… 401 more parts\n")
    assert len(drawn(draw_reply(reply)).splitlines()) == 501
