import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentctl.client.saving import CaptureFile, safe_name, save_files
from agentctl.errors import AgentctlError
from agentctl.protocol.model import Artifact, ArtifactUpdate, Message, Part
from agentctl.transcript.reply import Reply
from tests.support.requirements import unix_only


def file(name, raw=b"new"):
    return Part("file", raw=raw, filename=name)


def saved(folder, *results):
    reply = Reply()
    for result in results:
        reply.add(result)
    return {path.name: path.read_bytes() for path in save_files(reply, folder)}


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("../../x.txt", "x.txt"),
        ("/tmp/x.txt", "x.txt"),
        ("C:\\a\\x.txt", "x.txt"),
        ("..", "file"),
        (".bashrc", "bashrc"),
        ("-rf", "rf"),
        ("-.-rf", "rf"),
        ("- -.", "file"),
        ("-.nul", "_nul"),
        ("NUL.txt", "_NUL.txt"),
        ("a\x00\x1b:b", "a___b"),
        ("résumé final.tar.gz", "résumé final.tar.gz"),
    ],
)
def test_any_name_stays_inside_the_folder(tmp_path, given, name):
    assert saved(tmp_path / "out", Message("m", "agent", [file(given)])) == {name: b"new"}
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / "out" / name]


@given(st.text("./\\ -é\x00a", max_size=8) | st.text(min_size=300, max_size=400))
def test_a_safe_name_is_one_visible_file(given):
    name = safe_name(given)
    assert 0 < len(name.encode()) < 240 and name[0] not in ".-" and not set(name) & set("/\\\x00")


@unix_only
def test_nothing_is_overwritten_and_no_link_is_followed(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"old")
    (tmp_path / "a-2.txt").symlink_to(tmp_path / "target")
    assert saved(tmp_path, Message("m", "agent", [file("a.txt")] * 2)) == {"a-3.txt": b"new", "a-4.txt": b"new"}
    assert (tmp_path / "a.txt").read_bytes() == b"old" and not (tmp_path / "target").exists()


def test_chunks_become_one_file_and_named_artifacts_become_files(tmp_path):
    def update(name, part, append=False):
        return ArtifactUpdate("t", "c", Artifact(name, [part], name), append)

    updates = [update("a.bin", file(None, b"1")), update("a.bin", file(None, b"2"), True)]
    updates += [update("story", Part("text", "é")), update("facts", Part("data", data=[1]))]
    assert saved(tmp_path, *updates) == {"a.bin": b"12", "story.txt": "é".encode(), "facts.json": b"[1]"}


def test_a_capture_replaces_an_older_one_only_once_it_has_bytes(tmp_path):
    (path := tmp_path / "a.sse").write_bytes(b"old")
    with CaptureFile(path) as capture:
        capture.next_response()
        assert path.read_bytes() == b"old"
        capture.write(b"{}")
        capture.next_response()
        capture.write(b"{}")
    assert path.read_bytes() == b"{}\n\n{}"
    with pytest.raises(AgentctlError, match="no folder"):
        CaptureFile(tmp_path / "missing" / "a.sse")
