"""SenseSpace's cards. `text` goes before the placeholder; yielding an `artifact_id` again replaces its card."""

from typing import Any, ClassVar

from msgspec import Struct, field

from agentctl.authoring.ids import new_artifact_id
from agentctl.protocol.model import JsonObject


class CardWrapper(Struct, kw_only=True):
    type: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()  # fields of the payload that cannot be empty

    text: str = ""
    artifact_id: str = field(default_factory=new_artifact_id)

    def payload(self) -> JsonObject:
        raise NotImplementedError


class Tool(CardWrapper):
    """A tool call and its result. The payload has `args` only if they are given."""

    type = "tool"

    name: str
    result: Any = ""
    args: Any = None

    def payload(self) -> JsonObject:
        args = {} if self.args is None else {"args": self.args}
        return {"tool": self.name, **args, "result": self.result}


class MiniApp(CardWrapper):
    """A button that opens a registered miniapp. The URL must be on the domain registered for `id`."""

    type = "miniapp"
    needs = ("id", "url")

    id: str
    url: str

    def payload(self) -> JsonObject:
        return {"id": self.id, "url": self.url}


class Payment(CardWrapper):
    """A request to confirm a payment intent."""

    type = "payment"
    needs = ("intent_id",)

    intent_id: str

    def payload(self) -> JsonObject:
        return {"intent_id": self.intent_id}
