"""The card that `@server.agent()` makes."""

import functools
import json

import a2a.types
import pytest

from agentctl import Server, types
from agentctl.checks import check_card
from agentctl.errors import AuthorError
from agentctl.protocol.card import agent_card
from agentctl.protocol.wire.jsonrpc import dump

pytestmark = pytest.mark.sdk


def weather(text: str):
    """Tells the weather.

    Anywhere.
    """


def card_of(function=weather, **options):
    server = Server()
    assert server.agent(**options)(function) is function
    card = json.loads(dump(agent_card(server.definition.profile, "https://agent.test/")))
    types.AgentCard.model_validate(card)
    assert check_card(card) == []
    return card


@pytest.mark.parametrize("function", [weather, functools.partial(weather)])
def test_the_name_and_docstring_fill_the_card_and_one_skill(function):
    card, description = card_of(function), "Tells the weather.\n\nAnywhere."
    assert (card["name"], card["description"], card["defaultInputModes"]) == ("weather", description, ["text/plain"])
    assert card["skills"] == [{"id": "weather", "name": "weather", "description": description, "tags": ["weather"]}]


@pytest.mark.parametrize("name", ["My Agent", "天気", "!!!"])
def test_with_no_docstring_the_name_serves(name):
    card = card_of(lambda: None, name=name)
    assert card["description"] == card["skills"][0]["description"] == name


def test_options_reach_the_card():
    provider = {"organization": "Acme", "url": "https://acme.test"}
    card = card_of(version="2.0", examples=["Lima?"], provider=provider, icon_url="https://acme.test/i.png")
    assert (card["version"], card["provider"], card["iconUrl"]) == ("2.0", provider, "https://acme.test/i.png")
    assert card["skills"][0]["examples"] == ["Lima?"]


@pytest.mark.parametrize("make", [dict, types.AgentSkill, a2a.types.AgentSkill])
def test_skills_are_dicts_or_the_sdks_objects(make):
    skill = {"id": "s", "name": "S", "description": "D", "tags": ["t"], "examples": ["e"]}
    card = card_of(lambda message: None, skills=[make(**skill, input_modes=["a/b"])])
    assert card["skills"] == [skill | {"inputModes": ["a/b"]}]


def test_a_function_that_takes_a_str_offers_only_text(caplog):
    card = card_of(skills=[{"input_modes": ["image/png", "text/markdown"]}], default_input_modes=["application/pdf"])
    assert (card["defaultInputModes"], card["skills"][0]["inputModes"]) == (["text/plain"], ["text/markdown"])
    assert "does not offer image/png" in caplog.text


@pytest.mark.parametrize("sdk", [types, a2a.types])
def test_the_sdks_capabilities_are_read(sdk):
    capabilities = sdk.AgentCapabilities(push_notifications=True, extensions=[sdk.AgentExtension(uri="urn:x")])
    expected = {"extensions": [{"uri": "urn:x"}], "pushNotifications": True, "streaming": True}
    assert card_of(capabilities=capabilities)["capabilities"] == expected


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"skill": []}, "no option 'skill'.*skills"),
        ({"version": 1}, "version=.*Expected `str`"),
        ({"examples": "one"}, "examples=.*Expected `array`"),
        ({"provider": {"url": "https://a.test"}}, "organization: This field is required"),
    ],
)
def test_a_bad_option_is_named(options, complaint):
    with pytest.raises(AuthorError, match=complaint):
        card_of(**options)
