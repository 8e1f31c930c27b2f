import re

import pytest

from docs import generate
from tests.support.wire import text_in


@pytest.mark.parametrize("page", generate.pages(), ids=lambda page: page.name)
def test_the_generated_parts_say_what_the_code_does(page):
    assert page.read_text(encoding="utf-8") == generate.regenerated(page), "Run: python docs/generate.py"


@pytest.mark.sdk
def test_the_examples_of_writing_an_agent_run(converse):
    endings = []
    for source in re.findall(r"```python\n(.*?)```", (generate.ROOT / "docs/agents.md").read_text("utf-8"), re.DOTALL):
        namespace = {}
        exec(source, namespace)
        [results] = converse(namespace["server"].definition.function.function, "Lima")
        endings.append((text_in(results)[:13], results[-1].state))
    completed = [(text, "completed") for text in ("Looking it up", "Before 'Lima'", "LIMA")]
    assert endings == [*completed, ("", "rejected")]
