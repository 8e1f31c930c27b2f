"""A running agent: its card, and its answers as they come."""

from contextlib import ExitStack

from agentctl.cli.client_options import ConnectionOptions
from agentctl.cli.inspect.options import Options
from agentctl.cli.inspect.script import Outcome, Script
from agentctl.cli.views.report import Pace, Report
from agentctl.client.probe import Probe
from agentctl.protocol.card import first_example
from agentctl.protocol.checks import Reading


def read(options: Options, report: Report, resources: ExitStack) -> None:
    script, outcome = Script(options), Outcome(options.task_id, options.context_id)
    credentials = options.header, options.bearer, options.api_key
    connection = ConnectionOptions(options.target, *credentials, options.timeout, options.a2a_version)
    agent = resources.enter_context(connection.open())
    probe = resources.enter_context(Probe(agent, options.save))
    name = str(agent.card.get("name") or "An agent with no name")
    report.card(agent.card)
    try:
        report.start(name, f"{agent.address} · A2A {agent.endpoint.version}")
    finally:  # also when the card is too broken to say where to call
        report.found(probe.card_findings())
    for parts in script.messages(first_example(agent.card), outcome):
        report.begin_turn(parts)
        pace = Pace()
        try:
            for item in probe.turn(parts, outcome.task_id, outcome.context_id):
                if not isinstance(item, Reading):
                    report.wire(item.data)
                    report.flush()
                    continue
                report.reading(item, pace.add(item.number, item.at or 0) if item.number else None)
                if item.result:
                    outcome.add(item.result)
        finally:
            report.end_turn(pace)
    script.conclude(outcome, report)
