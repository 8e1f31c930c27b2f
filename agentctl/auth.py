"""Ready-made hooks for `Server(auth=...)`. A hook takes the request, and returns its Caller, or None to refuse it."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from starlette.requests import Request

from agentctl.authoring.context import Caller
from agentctl.errors import AgentctlError, UsageError
from agentctl.shell import how_to_install

if TYPE_CHECKING:
    import jwt

__all__ = ["JWT", "BearerTokens", "Request", "bearer_token", "refused"]

REASON_KEY = "agentctl.refusal"  # A hook leaves its reason here in the request's scope, for the server's log.

_NO_TOKEN = "The request has no bearer token."
_ASYMMETRIC = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_KEYS_KEPT_SECONDS = 300
_FETCH_PAUSE = 1  # Anyone can send a token with an unknown key, so the issuer is asked at most once in this long.


def bearer_token(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() or None if scheme.lower() == "bearer" else None


def refused(request: Request, reason: str) -> Caller | None:
    """Return this from a hook to refuse a request, and to say why in the server's log. The caller is not told."""
    request.scope[REASON_KEY] = reason
    return None


def _digest(token: bytes) -> bytes:
    from hashlib import sha256

    return sha256(token).digest()


class BearerTokens:
    """Fixed tokens, each written `name:token`, or just `token`. AGENTCTL_TOKENS makes one of these."""

    def __init__(self, tokens: Iterable[str]) -> None:
        # Tokens are found by digest, so that the time of a look-up says nothing about them.
        self._callers: dict[bytes, Caller] = {}
        for number, entry in enumerate(tokens, 1):
            name, _, token = entry.partition(":") if ":" in entry else ("", "", entry)
            digest = _digest(token.strip().encode())
            if not token.strip() or digest in self._callers:
                raise UsageError(f"Token number {number} is empty or repeated.", "Write name:token,name:token.")
            self._callers[digest] = Caller(name.strip() or f"token-{_digest(digest).hex()[:12]}")

    async def __call__(self, request: Request) -> Caller | None:
        if not (token := bearer_token(request)):
            return refused(request, _NO_TOKEN)
        caller = self._callers.get(_digest(token.encode("latin-1")))
        return caller or refused(request, "The bearer token is not one of the agent's tokens.")


class JWT:
    """Signed tokens, checked with a `key` or with the keys at `jwks_url`.

    `key` is a shared secret, or a public key or certificate in PEM. `jwks_url` may also be the issuer's OpenID
    discovery document. A token needs `exp` and `sub`, and `sub` is the caller's id.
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
            import jwt  # noqa: F401
        except ImportError:
            raise AgentctlError("JWT needs PyJWT.", how_to_install("pyjwt[crypto]")) from None
        if bool(key) == bool(jwks_url):
            raise UsageError("JWT needs either a key or a jwks_url.")
        if jwks_url and not audience:
            raise UsageError("JWT with jwks_url needs an audience.", "Without one, a token for any other app would do.")
        self._key = _read_key(key.encode() if isinstance(key, str) else key) if key else None
        self._key_set = _KeySet(jwks_url) if jwks_url else None
        is_secret = isinstance(self._key, bytes)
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
            return refused(request, _NO_TOKEN)
        try:
            claims = await self._verify(token)
        except jwt.InvalidAudienceError:
            named = jwt.decode(token, options={"verify_signature": False}).get("aud")
            fix = "" if self._rules["audience"] else " If that is this agent, pass it as JWT(audience=...)."
            return refused(request, f"The token is for the audience {str(named)[:200]!r}.{fix}")
        except (jwt.PyJWTError, TypeError) as error:  # A TypeError means an algorithm that does not suit the key.
            return refused(request, f"The token is not valid: {str(error)[:200].rstrip('.')}.")
        return Caller(claims["sub"], claims) if claims["sub"] else refused(request, "The token's sub is empty.")

    async def _verify(self, token: str) -> dict[str, Any]:
        import jwt

        if not self._key_set:
            return jwt.decode(token, self._key, **self._rules)  # type: ignore[arg-type]
        key_id, asked = jwt.get_unverified_header(token).get("kid"), time.monotonic()
        # A token that no known key has signed may have one that the issuer has only just rotated in.
        for newer_than in (asked - _KEYS_KEPT_SECONDS, asked):
            for key in await self._key_set.keys(newer_than):
                with suppress(jwt.InvalidSignatureError):
                    if key_id in (None, key.key_id):
                        return jwt.decode(token, key.key, **self._rules)
        raise jwt.InvalidSignatureError(f"no key at {self._key_set.url} signed it (its kid is {key_id!r})")


def _read_key(key: bytes) -> object:
    """Return a shared secret as it is, and anything else as a public key."""
    if not (b"-----BEGIN" in key or key.lstrip().startswith((b"ssh-", b"ecdsa-"))):
        return key
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization

    try:
        if b"-----BEGIN CERTIFICATE" in key:
            return x509.load_pem_x509_certificate(key).public_key()
        if b"PRIVATE KEY-----" in key:
            return serialization.load_pem_private_key(key, None).public_key()
        return (serialization.load_pem_public_key if b"-----BEGIN" in key else serialization.load_ssh_public_key)(key)
    except (ValueError, TypeError):
        raise UsageError("JWT cannot read its key.", "Give a whole PEM public key or certificate.") from None


class _KeySet:
    """The signing keys that an issuer publishes."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._keys: list[jwt.PyJWK] = []
        self._fetched = self._attempted = float("-inf")
        self._fetching: asyncio.Task[None] | None = None

    async def keys(self, newer_than: float) -> list["jwt.PyJWK"]:
        """Return keys that were fetched after that moment. Requests that need a fetch share one."""
        while self._fetched < newer_than:
            if not self._fetching or self._fetching.done():
                self._fetching = asyncio.create_task(self._fetch())
            await asyncio.shield(self._fetching)
        return self._keys

    async def _fetch(self) -> None:
        import httpx
        import jwt

        await asyncio.sleep(max(0, self._attempted + _FETCH_PAUSE - time.monotonic()))
        started = self._attempted = time.monotonic()
        try:
            async with httpx.AsyncClient(timeout=5, follow_redirects=True) as http:
                document = (await http.get(self.url)).raise_for_status().json()
                if "jwks_uri" in document:
                    document = (await http.get(document["jwks_uri"])).raise_for_status().json()
            keys = jwt.PyJWKSet.from_dict(document).keys
        except (httpx.HTTPError, httpx.InvalidURL, jwt.PyJWTError, ValueError, TypeError, AttributeError) as error:
            # This is the server's outage, and not the caller's fault, so it is no 401.
            cause = f"Cannot get the signing keys from {self.url}: {str(error).partition(chr(10))[0] or repr(error)}"
            raise AgentctlError(cause, "It should be a JWKS, or an OpenID discovery document.") from None
        self._keys, self._fetched = [key for key in keys if key.public_key_use in ("sig", None)], started
