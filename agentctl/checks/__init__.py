"""What can be wrong with an agent's stream or card.

To add a check, write a function under `@check` in the module of its topic. Its docstring is its line in the docs.
"""

from agentctl.checks import content, delivery, order, sensespace  # noqa: F401
from agentctl.checks.agent_card import check_card
from agentctl.checks.captured import CaptureChecker, Reading
from agentctl.checks.checker import Checker
from agentctl.checks.finding import RULES, Finding, Rule, Severity
from agentctl.checks.stream import Asked

__all__ = ["RULES", "Asked", "CaptureChecker", "Checker", "Finding", "Reading", "Rule", "Severity", "check_card"]
