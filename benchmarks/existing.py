"""Agents that were written without agentctl. Each function gives one table, as rows that start with the header."""

from statistics import median

import load
from servers import A2A_SDK, AGENTCTL, running

_ROUNDS = 5


def _rates(server, version="1.0"):
    load.run_tasks(server, 1, version)
    frames = median(load.frames_per_second(server, 3000, version) for _ in range(_ROUNDS))
    return frames, load.run_tasks(server, 3, version)[1]


def executor():
    """One a2a-sdk executor on two servers"""
    ways = {"a2a-sdk's": (A2A_SDK, ""), "agentctl serve": (AGENTCTL, "agentctl serve executor_on_agentctl.py")}
    runs = {name: [] for name in ways}
    for _ in range(_ROUNDS):
        for name, way in ways.items():
            with running(*way) as server:
                runs[name].append(_rates(server))
    theirs, ours = ([median(column) for column in zip(*seen, strict=True)] for seen in runs.values())
    yield ["Server", "Frames/s, 3,000 tokens", "Five-token tasks/s"]
    yield from ([name, *(f"{rate:,.0f}" for rate in rates)] for name, rates in zip(ways, (theirs, ours), strict=True))
    yield ["agentctl / a2a-sdk", *(f"{one / other:.1f}" for one, other in zip(ours, theirs, strict=True))]


def proxy():
    """Through dev URL, with its log on"""
    yield ["Way", "Frames/s, 3,000 tokens", "Five-token tasks/s", "One-token task, ms"]
    with running(AGENTCTL) as agent, running(AGENTCTL, f"agentctl dev http://127.0.0.1:{agent.port}") as front:
        for name, server in (("Directly", agent), ("Through `dev URL`", front)):
            rates, seconds = _rates(server), median(load.seconds_for(server, 1, "1.0") for _ in range(101))
            yield [name, *(f"{rate:,.0f}" for rate in rates), f"{seconds * 1000:.1f}"]
