"""A local agent, run in this process."""

from contextlib import ExitStack

from agentctl import faults
from agentctl.authoring.agent import Agent, Team, local_agents
from agentctl.authoring.executor import CallContext
from agentctl.cli.client_options import read_timeout, run_within
from agentctl.cli.inspect.conversation import OwnFrames, Script
from agentctl.cli.inspect.options import InspectOptions
from agentctl.cli.views.report import Report
from agentctl.client.saving import CaptureFile
from agentctl.errors import AgentctlError, AuthorError
from agentctl.loader import load_agents
from agentctl.project import find_target
from agentctl.protocol.calls import Send
from agentctl.protocol.card import agent_card, first_example
from agentctl.protocol.log import Relayed
from agentctl.protocol.stamps import StableStamps, Stamps
from agentctl.protocol.wire.versions import WIRES
from agentctl.runtime.hooks import Hooks
from agentctl.runtime.local import LocalAgent


def read(options: InspectOptions, report: Report, resources: ExitStack) -> None:
    script, timeout = Script(options), read_timeout(options.timeout)
    frames = OwnFrames(report, resources.enter_context(CaptureFile(options.save)).write)
    target = find_target(options.target)
    agent, team = load_agents(target)
    report.start(agent.profile.name, f"{target} · {WIRES[options.wire()].label}", is_ours=True)
    if errors := run_within(_converse(agent, team, script, options, report, frames), timeout):
        raise _raised(errors[0])
    script.conclude(report)


async def _converse(
    agent: Agent, team: Team, script: Script, options: InspectOptions, report: Report, frames: OwnFrames
) -> list[BaseException]:
    """Play the script. Returns what the agent raised."""
    version = options.wire()
    extensions = [*(options.extension or ()), *(each.uri for each in agent.profile.extensions if each.required)]
    who = CallContext(extensions=extensions)
    script.task_id = script.context_id = None
    try:
        stamps = StableStamps() if options.stable else Stamps()
        async with Hooks(*local_agents(agent, team).values()), LocalAgent(agent, stamps, team) as local:
            for parts in script.messages(first_example(agent_card(agent.profile, ""))):
                frames.begin_turn(parts, version, agent.is_executor)
                message = local.message(parts, script.task_id, script.context_id)
                message.metadata = script.metadata
                async for item in local.exchange(Send(message, stream=True), version, who):
                    if isinstance(item, Relayed):
                        report.relayed(item)
                    else:
                        frames.add(item, version)
                        script.observe(item.result)
                    report.flush()
                frames.end_turn()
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
