"""One agent card that clients of 0.3 and of 1.0 both accept: each ignores the other's fields."""

from msgspec import to_builtins

from agentctl.protocol.codec import present
from agentctl.protocol.model import JsonObject, Record
from agentctl.protocol.shapes import Name, Shape

CARD_PATH = "/.well-known/agent-card.json"
_SCHEME_KEYS = {
    "apiKey": "apiKeySecurityScheme",
    "http": "httpAuthSecurityScheme",
    "mutualTLS": "mtlsSecurityScheme",
    "oauth2": "oauth2SecurityScheme",
    "openIdConnect": "openIdConnectSecurityScheme",
}


class Skill(Shape, kw_only=True, omit_defaults=True):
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


def agent_card(profile: Profile, url: str, scheme: JsonObject | None = None) -> JsonObject:
    """`scheme` is an OpenAPI security scheme, such as {"type": "http", "scheme": "bearer"}."""
    card = present(
        capabilities=present(
            extensions=profile.extensions or None, pushNotifications=profile.push_notifications, streaming=True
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
        security=scheme and [{"default": []}],
        securityRequirements=scheme and [{"schemes": {"default": {"list": []}}}],
        securitySchemes=scheme and {"default": _in_both_versions(scheme)},
        skills=profile.skills,
        supportedInterfaces=[{"protocolBinding": "JSONRPC", "protocolVersion": v, "url": url} for v in ("1.0", "0.3")],
        url=url,
        version=profile.version,
    )
    return dict(to_builtins(card))


def first_example(card: JsonObject) -> str:
    """What to say to any agent when no one has said what."""
    skills = card.get("skills")
    for skill in skills if isinstance(skills, list) else ():
        match skill:
            case {"examples": [str(example), *_]}:
                return example
    return "Hello"


def _in_both_versions(scheme: JsonObject) -> JsonObject:
    inner = {"location" if key == "in" else key: value for key, value in scheme.items() if key != "type"}
    return {**scheme, _SCHEME_KEYS[scheme["type"]]: inner}
