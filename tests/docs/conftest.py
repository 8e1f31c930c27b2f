import re

import pytest

from tests.support.wheel import ROOT


@pytest.fixture
def code_blocks():
    """(language, text) for each fenced block of a page."""
    return lambda page: re.findall(
        r"^```(\w*)\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE
    )


@pytest.fixture
def sides_of():
    """The text before a diff, and after it."""
    return lambda diff: ["".join(f"{line[1:]}\n" for line in diff.splitlines() if line[:1] != other) for other in "+-"]
