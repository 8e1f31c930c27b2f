"""Keeping credentials out of a saved conversation, and out of what a replay prints."""

import re
from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import replace

from agentctl.printable import REDACTED, Redactor, secrets_among
from agentctl.replay.conversation import Conversation, Item, Turn, rewritten, strings_in

_NAME = (
    r"(?:[\w-]*?(?:secret|passw(?:or)?d|passphrase|credentials?|authorization|cookie|signature)"
    r"|[\w-]*?(?:api|access|private|secret|signing|refresh|auth|session|bearer|id)[_-]?(?:key|token))"
)
_SECRET_KEY = re.compile(_NAME, re.IGNORECASE)
_NOTHING = "(?!)"
_SHORTEST_TOKEN = 16  # A field that is just called `token` may hold a word of a model's, or a coin's name.
_IN_TEXT = [
    re.compile(pattern)
    for pattern in (
        r"\b(?:Bearer|Basic) ((?=[\w.~+/=-]{0,64}[\d=])[\w.~+/=-]{8,})",
        r"\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        r"\b((?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|xox[abprs]-|AIza|AKIA|hf_)[\w-]{16,})",
        r"://[^\s/:@]{0,256}:([^\s/@]{1,256})@",
        r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----\s*([^-]+?)\s*-----END",
        rf'(?i)"{_NAME}": ?"([^"]+)"',  # A model gives a tool's arguments as JSON in a string.
        rf"(?i)[?&](?:{_NAME}|token|key|sig)=([^\s&\"']+)",
    )
]


class CredentialFilter:
    """Those in some conversations, and those in the variables of their project."""

    def __init__(self, variables: Mapping[str, str], *conversations: Conversation) -> None:
        secrets = secrets_among(variables)
        secrets |= {secret for conversation in conversations for secret in _secrets_in(conversation)}
        redactor = Redactor()
        redactor.hide(*secrets - {REDACTED})
        self._pattern = re.compile(redactor.pattern or _NOTHING)

    def left_out_of(self, conversation: Conversation) -> Conversation:
        turns = [self.left_out_of_turn(turn) for turn in conversation.turns]
        for number in _sign_ins(conversation):
            turns[number].message = list(map(_blotted, turns[number].message))
        return replace(conversation, turns=turns)

    def left_out_of_turn(self, turn: Turn) -> Turn:
        turn = rewritten(turn, self._pattern, lambda _: REDACTED)
        # A value that is too short to look for everywhere still goes from its own field.
        values = [turn.metadata, turn.request_metadata, turn.claims, *(item.data for item in turn.message)]
        for container, key in strings_in([*values, *([call.value, call.items] for call in turn.calls)]):
            if _is_secret(key, container[key]):
                container[key] = REDACTED
        return turn


def _is_secret(key: object, value: str) -> bool:
    if not (isinstance(key, str) and value) or len(key) > 64:
        return False
    is_token = key.lower().endswith("token") and len(value) >= _SHORTEST_TOKEN and " " not in value
    return is_token or bool(_SECRET_KEY.fullmatch(key))


def _sign_ins(conversation: Conversation) -> list[int]:
    """Return the indexes of the turns that answer an `AuthRequired`."""
    turns = conversation.turns
    return [n for n, turn in enumerate(turns) if turn.reply_to and turns[turn.reply_to - 1].state == "auth-required"]


def _blotted(item: Item) -> Item:
    if item.kind != "data":
        return replace(item, text=REDACTED, base64=None, url=None)
    holder = [item.data]
    for container, key in strings_in(holder):
        container[key] = REDACTED
    return replace(item, data=holder[0])


def _secrets_in(conversation: Conversation) -> Iterator[str]:
    for number in _sign_ins(conversation):
        given = [[item.text, item.data] for item in conversation.turns[number].message]
        yield from (container[key] for container, key in strings_in(given))
    document = msgspec.to_builtins(conversation, builtin_types=[bytes])
    texts = ["".join(filter(lambda x: isinstance(x, str), c.items)) for t in conversation.turns for c in t.calls]
    for container, key in strings_in(document):
        if _is_secret(key, value := container[key]):
            yield value
        elif len(value) > _SHORTEST_TOKEN // 2:
            texts.append(value)
    whole = "\n".join(texts)
    for pattern in _IN_TEXT:
        yield from pattern.findall(whole)
