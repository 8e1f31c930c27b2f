"""An agent as its author defined it."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, TypedDict, TypeVar, get_args

from msgspec import Struct, field
from msgspec.structs import replace

from agentctl.authoring import sdk
from agentctl.authoring.context import Caller
from agentctl.authoring.executor import Executor
from agentctl.authoring.function import AgentFunction
from agentctl.errors import AuthorError
from agentctl.protocol.card import Extension, Profile, Provider, Secured, Skill, schemes_in
from agentctl.protocol.model import AnswerMode
from agentctl.protocol.values import NotJsonError, is_pydantic_class, json_copy
from agentctl.protocol.wire import shapes

T = TypeVar("T")


class CardOptions(TypedDict, total=False):
    """Skills, extensions, the provider and capabilities are dicts or the SDK's own objects."""

    version: str
    skills: Sequence[object]
    examples: Sequence[str]
    extensions: Sequence[object]
    push_notifications: bool
    capabilities: object
    provider: object
    default_input_modes: Sequence[str]
    default_output_modes: Sequence[str]
    documentation_url: str
    icon_url: str


class Agent(Struct):
    function: AgentFunction | Executor
    profile: Profile
    resumable: bool = False
    answer: AnswerMode = "both"
    per_turn: bool = False
    quick_reply: AgentFunction | None = None
    lifespan: Callable[[], AbstractAsyncContextManager[Any]] | None = None
    on_startup: list[Callable[[], Any]] = field(default_factory=list)
    on_shutdown: list[Callable[[], Any]] = field(default_factory=list)
    ready_checks: list[Callable[[], Any]] = field(default_factory=list)
    extended_card: Callable[[Caller], Any] | None = None
    checks_skills: bool = False

    @property
    def is_executor(self) -> bool:
        return isinstance(self.function, Executor)

    def __post_init__(self) -> None:
        if self.answer not in get_args(AnswerMode):
            fix = 'Use "both", "status" for tokens only, or "artifact" for the whole text only.'
            raise AuthorError(f"@server.agent(answer={self.answer!r}) is not valid.", fix)


class RemoteChild(NamedTuple):
    url: str
    token: str | None = None


Team = Mapping[str, Agent | RemoteChild]  # These are the agents that a project can delegate to, by name.


def local_agents(main: Agent, team: Team) -> dict[str, Agent]:
    """Return the agents that run in this process, by name. The main one has none."""
    return {"": main} | {name: child for name, child in team.items() if isinstance(child, Agent)}


def describe(
    function: AgentFunction | Executor, name: str | None, description: str | None, options: CardOptions
) -> Profile:
    """Return a profile that makes a valid card, whatever the author left out."""
    if unknown := sorted(set(options) - CardOptions.__optional_keys__):
        known = ", ".join(sorted(CardOptions.__optional_keys__))
        fix = f"It takes name, description, answer, per_turn, resumable, {known}."
        raise AuthorError(f"@server.agent() has no option {unknown[0]!r}.", fix)

    def option(key: str, kind: type[T], default: T) -> T:
        value = options.get(key)
        return default if value is None else _read(key, value, kind)

    name = _read("name", name or function.name, str)
    description = _read("description", description or function.docstring or name, str)
    skills = option("skills", list[Skill], []) or [Skill(name=name, description=description)]
    for skill in skills:
        skill.name = skill.name or skill.id or name
        skill.id = skill.id or re.sub(r"\W+", "-", skill.name.lower()).strip("-") or "skill"
        skill.description = skill.description or skill.name
        skill.tags = skill.tags or [skill.id]
        skill.input_modes = _modes_taken(function, skill.input_modes or []) or None
    skills[0].examples = [*option("examples", list[str], []), *(skills[0].examples or ())] or None
    capabilities = option("capabilities", _Capabilities, _Capabilities())
    everything = ["text/plain", "application/json", "*/*"]
    input_modes = _modes_taken(function, option("default_input_modes", list[str], []))
    return Profile(
        name=name,
        description=description,
        version=option("version", str, "") or "0.1.0",
        skills=skills,
        input_modes=input_modes or everything[: 1 if function.text_only else None],
        output_modes=option("default_output_modes", list[str], []) or everything,
        extensions=option("extensions", list[Extension], []) + list(capabilities.extensions),
        push_notifications=option("push_notifications", bool, capabilities.push_notifications),
        provider=_read("provider", options["provider"], Provider) if options.get("provider") else None,
        documentation_url=option("documentation_url", str, "") or None,
        icon_url=option("icon_url", str, "") or None,
    )


def describe_card(executor: AgentFunction | Executor, card: Any) -> Profile:
    """Return the profile in an AgentCard of either line, or in its JSON. Its addresses are left out."""
    is_pydantic = is_pydantic_class(type(card))
    document = card.model_dump(mode="json", by_alias=True, exclude_none=True) if is_pydantic else sdk.to_json(card)
    if not isinstance(document, dict):
        raise AuthorError(f"The card is a {type(card).__name__}.", "Give an AgentCard, or its JSON as a dict.")
    fields = shapes.normalise(document)
    options: Any = {
        key: fields[name] for key in CardOptions.__optional_keys__ if (name := shapes.camel_case(key)) in fields
    }
    try:
        profile = describe(executor, fields.get("name"), fields.get("description"), options)
        profile.secured = _read("security", fields, Secured)
    except AuthorError as error:
        raise AuthorError(re.sub(r"@server.agent\((\w+)=...\)", r"The card's \1", error.cause)) from None
    # The names of schemes and scopes are the author's own, so they are read as they were written.
    listed = document.get("securitySchemes") or document.get("security_schemes")
    profile.schemes = schemes_in({"securitySchemes": listed}) or None
    return profile


def extended(agent: Agent, additions: Any) -> Profile:
    """Return the profile that an `extended_card` function gave: a whole card, or options to add to the public one."""
    if sdk.name_of(additions) == "AgentCard":
        return describe_card(agent.function, additions)
    if not isinstance(additions, Mapping | None):
        fix = "Return a dict of the card's options, such as skills, or an AgentCard."
        raise AuthorError(f"The extended card is a {type(additions).__name__}.", fix)
    public = agent.profile
    options: Any = dict(additions or {})
    name, description = options.pop("name", public.name), options.pop("description", public.description)
    given = describe(agent.function, name, description, options)
    changed = {
        name: getattr(given, name)
        for name in ("version", "provider", "documentation_url", "icon_url")
        if name in options
    }
    skills = {skill.id: skill for skill in [*public.skills, *(given.skills if options.get("skills") else ())]}
    about = {"name": given.name, "description": given.description, "extensions": public.extensions + given.extensions}
    return replace(public, skills=list(skills.values()), **about, **changed)


def _modes_taken(function: AgentFunction | Executor, modes: list[str]) -> list[str]:
    """Keep the card from offering a type of input that the function's annotation refuses."""
    refused = [mode for mode in modes if function.text_only and mode.partition("/")[0].lower() != "text"]
    if refused:
        warning = "%s() takes a str, so its card does not offer %s. Annotate the message as UserMessage to take them."
        logging.getLogger("agentctl").warning(warning, function.name, ", ".join(refused))
    return [mode for mode in modes if mode not in refused]


class _Capabilities(shapes.Shape):
    extensions: tuple[Extension, ...] = ()
    push_notifications: bool = False


def _read(key: str, value: object, kind: type[T]) -> T:
    try:
        plain = list(map(sdk.to_json, value)) if isinstance(value, list | tuple) else sdk.to_json(value)
        return shapes.read(json_copy(plain, key), kind)
    except (shapes.ShapeError, NotJsonError) as error:
        raise AuthorError(f"@server.agent({key}=...) is not valid: {error}.") from None
