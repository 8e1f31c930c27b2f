"""A local agent, run in this process."""

import asyncio
from contextlib import ExitStack

from agentctl import faults
from agentctl.authoring.agent import Agent
from agentctl.cli.client_options import read_timeout
from agentctl.cli.inspect.feed import Feed
from agentctl.cli.inspect.options import Options
from agentctl.cli.inspect.script import Script
from agentctl.cli.views.report import Report
from agentctl.client.capture_file import CaptureFile
from agentctl.errors import AgentctlError, AuthorError, TimedOutError
from agentctl.loader import load_server
from agentctl.project import find_target
from agentctl.protocol.card import agent_card, first_example
from agentctl.protocol.codec import Version
from agentctl.protocol.stamps import StableStamps, Stamps
from agentctl.runtime.local import LocalAgent


def read(options: Options, report: Report, resources: ExitStack) -> None:
    script, timeout, version = Script(options), read_timeout(options.timeout), options.a2a_version or "0.3"
    feed = Feed(report, resources.enter_context(CaptureFile(options.save)))
    target = find_target(options.target)
    agent = load_server(target).definition
    report.start(agent.profile.name, f"{target} · A2A {version}", is_ours=True)
    conversation = _converse(agent, script, version, StableStamps() if options.stable else Stamps(), report, feed)
    try:
        errors = asyncio.run(asyncio.wait_for(conversation, timeout))
    except TimeoutError:
        raise TimedOutError(f"The agent did not finish within {timeout:g} s.", "Raise --timeout.") from None
    if errors:
        raise _raised(errors[0])


async def _converse(
    agent: Agent, script: Script, version: Version, stamps: Stamps, report: Report, feed: Feed
) -> list[BaseException]:
    required = [extension.uri for extension in agent.profile.extensions if extension.required]
    try:
        async with LocalAgent(agent, stamps) as local:
            for parts in script.messages(first_example(agent_card(agent.profile, "")), feed.outcome):
                feed.begin(parts, version)
                message = local.message(parts, feed.outcome.task_id, feed.outcome.context_id)
                async for frame in local.stream(message, version, extensions=required):
                    feed.add(frame)
                    report.flush()
                feed.end()
    except (AgentctlError, BrokenPipeError):
        raise
    except Exception as error:  # in a hook, or in the quick reply
        return [error]
    if not local.errors:
        script.conclude(feed.outcome, report)
    return local.errors


def _raised(error: BaseException) -> AgentctlError:
    if isinstance(error, AgentctlError):
        return AuthorError(error.cause, error.fix)
    failure = AuthorError(f"The agent raised {faults.summary(error)}")
    failure.trace = faults.author_traceback(error)
    return failure
