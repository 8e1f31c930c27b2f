"""The shapes of the params that both versions share. `S` stands for a version's own state."""

from typing import Annotated, Generic

from msgspec import Meta

from agentctl.protocol import calls
from agentctl.protocol.objects import S, state_of
from agentctl.protocol.shapes import Count, Name, Shape, Time


class GetParams(Shape):
    id: Name
    history_length: Count | None = None

    def model(self) -> calls.Get:
        return calls.Get(self.id, self.history_length)


class ListParams(Shape, Generic[S]):
    context_id: str | None = None
    status: S | None = None
    page_size: Annotated[int, Meta(ge=1, le=100)] = 50
    page_token: str | None = None
    history_length: Count | None = None
    status_timestamp_after: Time | None = None
    include_artifacts: bool = False

    def model(self) -> calls.List:
        state = state_of(self.status or "unknown")
        return calls.List(
            self.context_id or None,
            None if state == "unknown" else state,
            self.page_size,
            self.page_token or None,
            self.history_length,
            self.status_timestamp_after.value if self.status_timestamp_after else None,
            self.include_artifacts,
        )


class CancelParams(Shape):
    id: Name

    def model(self) -> calls.Cancel:
        return calls.Cancel(self.id)


class SubscribeParams(Shape):
    id: Name

    def model(self) -> calls.Subscribe:
        return calls.Subscribe(self.id)


class ExtendedCardParams(Shape):
    def model(self) -> calls.GetExtendedCard:
        return calls.GetExtendedCard()
