"""What can be wrong with an agent's stream or card.

To add a check, write a function under `@check` in the module of its topic. Its docstring is its line in the docs.
"""

from agentctl.protocol.checks import content, delivery, order, sensespace  # noqa: F401
from agentctl.protocol.checks.agent_card import check_card
from agentctl.protocol.checks.captured import CaptureChecker, Reading
from agentctl.protocol.checks.checker import Checker
from agentctl.protocol.checks.finding import RULES, Finding, Rule, Severity
from agentctl.protocol.checks.stream import Asked

__all__ = ["RULES", "Asked", "CaptureChecker", "Checker", "Finding", "Reading", "Rule", "Severity", "check_card"]
