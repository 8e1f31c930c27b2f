"""Connections that offer an upgrade, stall or say nothing."""

import json
import shutil
import socket
import subprocess
from urllib.parse import urlsplit

import pytest

from tests.support.requirements import require

COMMANDS = pytest.mark.parametrize("command", ["serve", "dev"])


def connect(server):
    address = urlsplit(server.url)
    return socket.create_connection((address.hostname, address.port), timeout=60)


def head(length, *more):
    lines = ["POST / HTTP/1.1", "Host: localhost", "Content-Type: application/json", f"Content-Length: {length}", *more]
    return "".join(f"{line}\r\n" for line in [*lines, ""]).encode()


def read_answer(reader):
    status, length = int(reader.readline().split()[1]), 0
    while line := reader.readline().strip().lower():
        length = int(line.partition(b":")[2]) if line.startswith(b"content-length") else length
    return status, reader.read(length)


@COMMANDS
def test_curl_with_http2_gets_its_answer(lab, command):
    client = lab(command=command).client()
    body = json.dumps(client.request("send", client.message("Upgrade: h2c\nupgrade: kept")))
    curl = [require(shutil.which("curl"), "curl"), "-s", "--http2", "-H", "Content-Type: application/json", "-d", body]
    answer = json.loads(subprocess.run([*curl, client.url], capture_output=True, check=True).stdout)
    assert answer["result"]["status"]["message"]["parts"][0]["text"] == "Upgrade: h2c\nupgrade: kept"


def test_any_request_of_a_connection_may_offer_an_upgrade_however_it_is_split(shared_lab):
    client = shared_lab.client()
    body = json.dumps(client.request("send", client.message("hello"))).encode()
    offer = "Connection: Upgrade, HTTP2-Settings", "HTTP2-Settings: AAEAAEAA", "Upgrade: h2c"
    with connect(shared_lab) as connection, connection.makefile("rb") as reader:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for more, size in (((), 9999), (offer, 9999), (offer, 1), (offer[::-1], 7)):
            request = head(len(body), *more) + body
            for start in range(0, len(request), size):
                connection.sendall(request[start : start + size])
            assert json.loads(read_answer(reader)[1])["result"]["status"]["state"] == "completed"


@COMMANDS
def test_a_request_that_stalls_is_closed_and_a_slow_answer_is_not(lab, command):
    server = lab(command=command, env={"AGENTCTL_REQUEST_TIMEOUT": "0.6"})
    client = server.client()
    client.send()
    with client.open("stream", client.message("gate open")) as results:
        stalled = [(connect(server), sent) for sent in (b"", b"POST / HT", head(2**21) + b" " * 2**20, b"\r\n")]
        for connection, sent in stalled:
            connection.sendall(sent)
        for connection, _ in stalled:
            with connection, connection.makefile("rb") as reader:
                assert (read_answer(reader)[0], reader.read()) == (408, b"")
        server.touch("open")
        assert list(results)[-1].state == "completed"


def test_a_trickle_does_not_keep_an_upload_open(lab):
    with connect(lab(env={"AGENTCTL_REQUEST_TIMEOUT": "0.3"})) as connection:
        connection.sendall(head(2**20))
        connection.settimeout(0.02)
        for _ in range(3000):
            try:
                answer = connection.recv(100)
                break
            except TimeoutError:
                connection.sendall(b" ")
        assert answer.startswith(b"HTTP/1.1 408")
