"""Agent cards: writing one that clients of 0.3 and 1.0 both accept, and finding where any agent can be called."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import field, to_builtins

from agentctl.protocol.model import Binding, JsonObject, Record, as_object
from agentctl.protocol.wire.codec import present
from agentctl.protocol.wire.shapes import Name, Shape, camel_case

SERVER_HEADER = "a2a-server"  # With the card, this says that the agent is one that agentctl runs.
CARD_PATH = "/.well-known/agent-card.json"
OLD_CARD_PATH = "/.well-known/agent.json"  # Clients older than 0.3 look here.
KEYS_PATH = "/.well-known/jwks.json"  # This has the public key of a signed card.
BINDINGS: dict[str, Binding] = {"JSONRPC": "jsonrpc", "HTTP+JSON": "rest"}  # The keys are as a card writes them.
_SCHEME_KEYS = {
    "apiKey": "apiKeySecurityScheme",
    "http": "httpAuthSecurityScheme",
    "mutualTLS": "mtlsSecurityScheme",
    "oauth2": "oauth2SecurityScheme",
    "openIdConnect": "openIdConnectSecurityScheme",
}


class _Scopes(Shape):
    names: list[str] = field(default_factory=list, name="list")


class _Requirement(Shape):
    schemes: dict[str, _Scopes] = field(default_factory=dict)


class Secured(Shape, kw_only=True, omit_defaults=True):
    """What a card or a skill asks of its callers, in the forms of both versions."""

    security: list[dict[str, list[str]]] | None = None  # This is 0.3's form of the next field.
    security_requirements: list[_Requirement] | None = None

    def __post_init__(self) -> None:
        if self.security:
            self.security_requirements = [
                _Requirement({name: _Scopes(scopes) for name, scopes in each.items()}) for each in self.security
            ]
        elif self.security_requirements:
            self.security = [
                {name: scopes.names for name, scopes in each.schemes.items()} for each in self.security_requirements
            ]


class Skill(Secured, kw_only=True, omit_defaults=True):
    description: str = ""
    examples: list[str] | None = None
    id: str = ""
    input_modes: list[str] | None = None
    name: str = ""
    output_modes: list[str] | None = None
    tags: list[str] | None = None


class Extension(Shape, kw_only=True, omit_defaults=True):
    description: str | None = None
    params: JsonObject | None = None
    required: bool = False
    uri: Name


class Provider(Shape):
    organization: Name
    url: Name


class Profile(Record):
    """What an agent says about itself, wherever it is served."""

    name: str
    description: str
    version: str
    skills: list[Skill]
    input_modes: list[str]
    output_modes: list[str]
    extensions: list[Extension]
    push_notifications: bool = False
    provider: Provider | None = None
    documentation_url: str | None = None
    icon_url: str | None = None
    schemes: dict[str, JsonObject] | None = None  # An executor's own card has these, as OpenAPI writes them.
    secured: Secured | None = None

    @property
    def accepted_modes(self) -> list[str]:
        """Every type of input that the card offers. A message names no skill, so those of all skills count."""
        return list(dict.fromkeys([*self.input_modes, *(m for skill in self.skills for m in skill.input_modes or ())]))


class Security(NamedTuple):
    """What a server checks: OpenAPI security schemes by name, of which any one will do, and scopes for every call."""

    schemes: dict[str, JsonObject]
    scopes: Sequence[str] = ()


def agent_card(profile: Profile, url: str, security: Security | None = None, is_extensible: bool = False) -> JsonObject:
    """Return the card's JSON. It `is_extensible` if known callers can get an extended one."""
    schemes, secured = profile.schemes or (security and security.schemes), profile.secured or Secured()
    if security and schemes and not secured.security:
        secured = Secured(security=[{name: list(security.scopes)} for name in schemes])
    if security and schemes and len(security.schemes) == 1:
        # Every name in a skill's security stands for that one scheme.
        names = (name for skill in profile.skills for each in skill.security or () for name in each)
        schemes = schemes | {name: schemes.get(name, *security.schemes.values()) for name in names}
    card = present(
        additionalInterfaces=[{"transport": name, "url": url} for name in BINDINGS],
        capabilities=present(
            extendedAgentCard=is_extensible or None,
            extensions=profile.extensions or None,
            pushNotifications=profile.push_notifications,
            streaming=True,
        ),
        defaultInputModes=profile.input_modes,
        defaultOutputModes=profile.output_modes,
        description=profile.description,
        documentationUrl=profile.documentation_url,
        iconUrl=profile.icon_url,
        name=profile.name,
        preferredTransport="JSONRPC",
        protocolVersion="0.3.0",
        provider=profile.provider,
        security=secured.security,
        securityRequirements=secured.security and [_requirement_json(each) for each in secured.security],
        securitySchemes={name: _in_both_versions(each) for name, each in schemes.items()} if schemes else None,
        skills=profile.skills,
        supportedInterfaces=[
            {"protocolBinding": name, "protocolVersion": version, "url": url}
            for name in BINDINGS
            for version in ("1.0", "0.3")
        ],
        supportsAuthenticatedExtendedCard=is_extensible or None,
        url=url,
        version=profile.version,
    )
    return dict(to_builtins(card))


_FIELDS_OF_1_0 = frozenset(
    "capabilities defaultInputModes defaultOutputModes description documentationUrl iconUrl name provider "  # noqa: SIM905
    "securityRequirements securitySchemes signatures skills supportedInterfaces version".split()
)


def only_1_0(card: JsonObject) -> JsonObject:
    """Return a card without the fields that only 0.3 has."""
    kept = {key: value for key, value in card.items() if key in _FIELDS_OF_1_0}
    if "skills" in kept:
        kept["skills"] = [{k: v for k, v in skill.items() if k != "security"} for skill in objects_in(card, "skills")]
    if isinstance(schemes := kept.get("securitySchemes"), dict):
        kept["securitySchemes"] = {
            name: {key: inner for key, inner in scheme.items() if key in _SCHEME_KEYS.values()}
            for name, scheme in schemes.items()
            if isinstance(scheme, dict)
        }
    return kept


def leading_to(card: JsonObject, url: str) -> JsonObject:
    """Return another server's card with `url` as its only address. Its signatures would no longer hold."""
    changed = {key: value for key, value in card.items() if key != "signatures"}
    for key, value in card.items():
        name = camel_case(key)
        if name in ("url", "preferredTransport"):
            changed[key] = url if name == "url" else value if str(value).upper() in BINDINGS else "JSONRPC"
        elif name in ("supportedInterfaces", "additionalInterfaces") and isinstance(value, list):
            changed[key] = [entry | {"url": url} for entry in objects_in(card, key) if _binding_of(entry) in BINDINGS]
    return changed


def _binding_of(entry: JsonObject) -> str:
    return str(entry.get("protocolBinding") or entry.get("transport") or "JSONRPC").upper()


def objects_in(holder: JsonObject, key: str) -> list[JsonObject]:
    """Return the objects in one of a card's lists, whatever else stands there."""
    listed = holder.get(key)
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def capabilities_in(card: JsonObject) -> JsonObject:
    return as_object(card.get("capabilities"))


def first_example(card: JsonObject) -> str:
    """Return the card's first example, or a greeting if it has none."""
    for skill in objects_in(card, "skills"):
        match skill:
            case {"examples": [str(example), *_]}:
                return example
    return "Hello"


def describe_security(requirements: list[dict[str, list[str]]]) -> str:
    def describe(name: str, scopes: list[str]) -> str:
        return f"the scope{'s' * (len(scopes) > 1)} {' and '.join(scopes)}" if scopes else f"credentials for {name}"

    return ", or ".join(" and ".join(describe(*pair) for pair in each.items()) for each in requirements)


def _requirement_json(requirement: dict[str, list[str]]) -> JsonObject:
    return {"schemes": {name: {"list": scopes} for name, scopes in requirement.items()}}


def schemes_in(card: JsonObject) -> dict[str, JsonObject]:
    """Return the security schemes of a card of either version, as OpenAPI writes them. Unknown ones are left out."""
    schemes = {}
    for name, scheme in as_object(card.get("securitySchemes")).items():
        for kind, key in _SCHEME_KEYS.items() if isinstance(scheme, dict) else ():
            if scheme.get("type") == kind:
                schemes[name] = {field: value for field, value in scheme.items() if field != key}
            elif isinstance(inner := scheme.get(key), dict):
                schemes[name] = {"type": kind} | {"in" if f == "location" else f: value for f, value in inner.items()}
    return schemes


def _in_both_versions(scheme: JsonObject) -> JsonObject:
    inner = {"location" if key == "in" else key: value for key, value in scheme.items() if key != "type"}
    return {**scheme, _SCHEME_KEYS[scheme["type"]]: inner}


class Interface(NamedTuple):
    url: str
    binding: str
    version: str  # This is as the card writes it.
    path: str  # This is where the URL stands in the card.
    tenant: str = ""


def interfaces_in(card: JsonObject) -> list[Interface]:
    """Return the card's interfaces in its order of preference. Entries with no URL are left out."""
    card = {camel_case(key): value for key, value in card.items()}
    version = card.get("protocolVersion") or "0.3"
    entries = [("url", {"url": card.get("url"), "transport": card.get("preferredTransport")})]
    for key in ("supportedInterfaces", "additionalInterfaces"):
        listed = enumerate(card[key] if isinstance(card.get(key), list) else ())
        more = [(f"{key}[{index}].url", entry) for index, entry in listed if isinstance(entry, dict)]
        entries = more + entries if key == "supportedInterfaces" else entries + more
    return [
        Interface(
            str(entry["url"]),
            _binding_of(entry),
            str(entry.get("protocolVersion") or ("1.0" if path.startswith("supported") else version)),
            path,
            str(entry.get("tenant") or ""),
        )
        for path, entry in entries
        if isinstance(entry.get("url"), str)
    ]
