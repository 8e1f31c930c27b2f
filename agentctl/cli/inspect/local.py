"""A local agent, run in this process."""

import asyncio
from contextlib import ExitStack

from agentctl import faults
from agentctl.authoring.agent import Agent
from agentctl.cli.client_options import read_timeout
from agentctl.cli.inspect.conversation import OwnFrames, Script
from agentctl.cli.inspect.options import InspectOptions
from agentctl.cli.views.report import Report
from agentctl.client.saving import CaptureFile
from agentctl.errors import AgentctlError, AuthorError, TimedOutError
from agentctl.loader import load_server
from agentctl.project import find_target
from agentctl.protocol.card import agent_card, first_example
from agentctl.protocol.stamps import StableStamps, Stamps
from agentctl.runtime.hooks import Hooks
from agentctl.runtime.local import LocalAgent


def read(options: InspectOptions, report: Report, resources: ExitStack) -> None:
    script, timeout = Script(options), read_timeout(options.timeout)
    frames = OwnFrames(report, resources.enter_context(CaptureFile(options.save)).write)
    target = find_target(options.target)
    agent = load_server(target).definition
    report.start(agent.profile.name, f"{target} · A2A {options.a2a_version or '0.3'}", is_ours=True)
    try:
        errors = asyncio.run(asyncio.wait_for(_converse(agent, script, options, report, frames), timeout))
    except TimeoutError:
        raise TimedOutError(f"The agent did not finish within {timeout:g} s.", "Raise --timeout.") from None
    if errors:
        raise _raised(errors[0])
    script.conclude(report)


async def _converse(
    agent: Agent, script: Script, options: InspectOptions, report: Report, frames: OwnFrames
) -> list[BaseException]:
    """Play the script. Returns what the agent raised."""
    version = options.a2a_version or "0.3"
    extensions = [*(options.extension or ()), *(each.uri for each in agent.profile.extensions if each.required)]
    script.task_id = script.context_id = None
    try:
        async with Hooks(agent), LocalAgent(agent, StableStamps() if options.stable else Stamps()) as local:
            for parts in script.messages(first_example(agent_card(agent.profile, ""))):
                report.begin_turn(parts)
                message = local.message(parts, script.task_id, script.context_id)
                message.metadata = script.metadata
                async for frame in local.stream(message, version, extensions=extensions):
                    frames.add(frame, version)
                    script.observe(frame.result)
                    report.flush()
                report.end_turn()
    except (AgentctlError, BrokenPipeError):
        raise
    except Exception as error:  # The quick reply raised it.
        return [error]
    return local.errors


def _raised(error: BaseException) -> AgentctlError:
    if isinstance(error, AgentctlError):
        return AuthorError(error.cause, error.fix)
    failure = AuthorError(f"The agent raised {faults.summary(error)}")
    failure.trace = faults.author_traceback(error)
    return failure
