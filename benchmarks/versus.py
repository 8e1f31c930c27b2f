"""agentctl beside its peers. Each function gives one table, as rows that start with the header."""

import asyncio
import re
import time
from contextlib import ExitStack
from statistics import median

import load
from servers import AGENTCTL, EVERYONE, PEERS, running, scratch_folder

_LENGTHS = (300, 1_000, 3_000, 10_000, 100_000)
_LONGEST_RUN = 12  # seconds; a server that would need more for one stream is left out at that length
_ROUNDS = 5


def _entrants(stack):
    """Every server at once, so that rounds can take turns and a noisy moment falls on all alike."""
    return {(c.name, v): stack.enter_context(running(c)) for c in EVERYONE for v in c.versions}


def _label(name, version):
    return f"{name}, A2A {version}" if name in ("agentctl", "a2a-sdk") else name


def _leads(*columns, best=max):
    """The rows that have agentctl's worse figure over FastA2A's, and over the best peer's."""

    def lead(figures, peers):
        ours = [figure for (name, _), figure in figures.items() if name == "agentctl"]
        theirs = [figure for (name, _), figure in figures.items() if name in peers]
        return f"{(min if best is max else max)(ours) / best(theirs):.2f}" if theirs else ""

    for label, peers in (("FastA2A", ["FastA2A"]), ("best peer", [peer.name for peer in PEERS])):
        yield [f"agentctl / {label}", *(lead(column, peers) for column in columns)]


def frames():
    """Frames a second on one stream"""
    with ExitStack() as stack:
        servers = _entrants(stack)
        rates = {key: load.frames_per_second(server, 300, key[1]) for key, server in servers.items()}
        columns = []
        for length in _LENGTHS:
            runs = {key: [] for key, rate in rates.items() if length / rate < _LONGEST_RUN}
            for _ in range(_ROUNDS * (3 if length <= 1000 else 1)):
                for key, seen in runs.items():
                    if sum(length / rate for rate in seen) < _LONGEST_RUN:
                        seen.append(load.frames_per_second(servers[key], length, key[1]))
            rates = {key: median(seen) for key, seen in runs.items()}
            columns.append(rates)
    yield ["Tokens", *(f"{length:,}" for length in _LENGTHS)]
    for key in servers:
        yield [_label(*key), *(f"{column[key]:,.0f}" if key in column else "too slow" for column in columns)]
    yield from _leads(*columns)


def tasks():
    """Five-token tasks a second, on 16 connections"""
    runs = {(c, v): [] for c in EVERYONE for v in c.versions}
    for _ in range(3):
        for (contestant, version), seen in runs.items():
            with running(contestant) as server:
                load.run_tasks(server, 1, version)
                seen.append(load.run_tasks(server, 3, version)[1])
    rates = {(contestant.name, version): median(seen) for (contestant, version), seen in runs.items()}
    yield ["Server", "Tasks/s"]
    yield from ([_label(*key), f"{rate:,.0f}"] for key, rate in rates.items())
    yield from _leads(rates)


def start():
    """From starting the process to the first card"""
    runs = {contestant: [] for contestant in EVERYONE}
    with scratch_folder() as folder:
        for _ in range(2 * _ROUNDS - 1):
            for contestant, seen in runs.items():
                with running(contestant, folder=folder) as server:
                    seen.append(server.start_seconds)
    times = {(contestant.name, ""): median(seen) for contestant, seen in runs.items()}
    yield ["Server", "ms"]
    yield from ([name, f"{seconds * 1000:,.0f}"] for (name, _), seconds in times.items())
    yield from _leads(times, best=min)


def _reload_seconds(contestant, imports="", rest=1.2):
    with scratch_folder() as folder:
        script = folder / "script.py"
        source = imports + script.read_text()
        script.write_text(source)
        with running(contestant, contestant.reload_command, folder) as server:
            times = []
            for number in range(_ROUNDS + 2):
                time.sleep(rest)
                word = f"version{number}"
                started = time.perf_counter()
                script.write_text(re.sub('"token"', f'"{word}"', source))
                while word.encode() not in _try_stream(server):
                    time.sleep(0.002)
                times.append(time.perf_counter() - started)
    return median(times)


def _try_stream(server):
    try:
        return load.exchange(server, load.request(server, "stream", load.message("1")))[0]
    except OSError:
        return b""


def reload():
    """From a save to the first answer by the new code"""
    times = {(c.name, ""): _reload_seconds(c) for c in (AGENTCTL, *PEERS) if c.reload_command}
    heavy = _reload_seconds(AGENTCTL, "import a2a.client, a2a.types, psycopg, pytest, jinja2\n", rest=3)
    yield ["Server", "ms"]
    yield from ([name, f"{seconds * 1000:,.0f}"] for (name, _), seconds in times.items())
    yield ["agentctl, importing a2a-sdk, psycopg, pytest and jinja2", f"{heavy * 1000:,.0f}"]
    yield from _leads(times, best=min)


def streams():
    """1,000 open streams, each of 200 tokens at 20 a second"""
    yield ["Server", "Tokens within 30 s", "Seconds for all", "p99 delay, ms", "KiB a stream"]
    for contestant in EVERYONE:
        with running(contestant) as server:
            load.frames_per_second(server, 5, contestant.versions[0])
            before, started = server.memory, time.perf_counter()
            delays, peak = asyncio.run(load.hold_streams(server, 1000, 200, 0.05, patience=30))
            seconds = f"{time.perf_counter() - started:.1f}" if len(delays) == 200_000 else "unfinished"
        p99 = sorted(delays)[len(delays) * 99 // 100] * 1000
        # A garbage collector can free more than the streams take.
        memory = f"{(peak - before) / 1000 / 1024:,.0f}" if peak > before else "not measurable"
        yield [contestant.name, f"{len(delays):,}", seconds, f"{p99:,.0f}", memory]
