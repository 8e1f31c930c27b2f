"""Ready-made hooks for `Server(auth=...)`. A hook takes the request, and returns its Caller, or None to refuse it."""

import asyncio
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Any

from starlette.requests import Request

from agentctl.authoring.context import Caller
from agentctl.errors import AgentctlError, UsageError

__all__ = ["JWT", "BearerTokens", "Request", "bearer_token"]

_ASYMMETRIC = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")


def bearer_token(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() or None if scheme.lower() == "bearer" else None


class BearerTokens:
    """Fixed tokens, each written `name:token`, or just `token`. AGENTCTL_TOKENS makes one of these."""

    def __init__(self, tokens: Iterable[str]) -> None:
        # Found by digest, so the time that a look-up takes says nothing about the tokens.
        self._callers: dict[bytes, Caller] = {}
        for number, entry in enumerate(tokens, 1):
            name, _, token = entry.partition(":") if ":" in entry else ("", "", entry)
            digest = sha256(token.strip().encode()).digest()
            if not token.strip() or digest in self._callers:
                raise UsageError(f"Token number {number} is empty or repeated.", "Write name:token,name:token.")
            self._callers[digest] = Caller(name.strip() or f"token-{sha256(digest).hexdigest()[:12]}")

    async def __call__(self, request: Request) -> Caller | None:
        return self._callers.get(sha256((bearer_token(request) or "").encode("latin-1")).digest())


class JWT:
    """Signed tokens, checked with a `key` (a shared secret, or a public key in PEM) or the keys at `jwks_url`.

    A token needs `exp` and `sub`. `sub` is the caller's id.
    """

    scheme: dict[str, Any] = {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}  # noqa: RUF012

    def __init__(
        self,
        key: str | bytes | None = None,
        *,
        jwks_url: str | None = None,
        audience: str | Sequence[str] | None = None,
        issuer: str | None = None,
        algorithms: Sequence[str] | None = None,
        leeway: float = 30,
    ) -> None:
        try:
            import jwt
        except ImportError:
            raise AgentctlError("JWT needs PyJWT.", 'Install it: pip install "pyjwt[crypto]"') from None
        if bool(key) == bool(jwks_url):
            raise UsageError("JWT needs either a key or a jwks_url.")
        if jwks_url and not audience:
            raise UsageError("JWT with jwks_url needs an audience.", "Without one, a token for any other app would do.")
        self._key = key.encode() if isinstance(key, str) else key
        is_secret = self._key is not None and not self._key.lstrip().startswith((b"-----BEGIN", b"ssh-"))
        self._keys = jwt.PyJWKClient(jwks_url, timeout=5) if jwks_url else None
        self._rules: dict[str, Any] = {
            "algorithms": list(algorithms or (("HS256", "HS384", "HS512") if is_secret else _ASYMMETRIC)),
            "audience": audience,
            "issuer": issuer,
            "leeway": leeway,
            "options": {"require": ["exp", "sub"]},
        }

    async def __call__(self, request: Request) -> Caller | None:
        import jwt

        if not (token := bearer_token(request)):
            return None
        try:
            key: Any = await asyncio.to_thread(self._keys.get_signing_key_from_jwt, token) if self._keys else self._key
            claims = jwt.decode(token, key, **self._rules)
        except jwt.PyJWKClientConnectionError:
            raise  # our outage, not the caller's fault
        except (jwt.PyJWTError, TypeError):  # TypeError: the token names an algorithm that does not suit the key
            return None
        return Caller(claims["sub"], claims) if claims["sub"] else None
