"""Signing an agent card as a JWS, and checking such a signature. The `jwt` extra has what this needs."""

from contextlib import suppress
from hashlib import sha256
from typing import Any

import msgspec

from agentctl.errors import AgentctlError, InvalidAnswerError, UsageError
from agentctl.protocol.card import objects_in, only_1_0
from agentctl.protocol.model import JsonObject
from agentctl.shell import how_to_install

try:
    import jwt
    import rfc8785
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
    from jwt.algorithms import ECAlgorithm, OKPAlgorithm, RSAAlgorithm
    from jwt.utils import base64url_decode, base64url_encode
except ImportError:
    raise AgentctlError("Signed cards need two libraries.", how_to_install("pyjwt[crypto]", "rfc8785")) from None

MAX_SIGNATURES = 16
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_THUMBPRINT_FIELDS = ("crv", "e", "kty", "n", "x", "y")


def _as_jwk(key: object) -> JsonObject:
    """Return a public key as a JWK, with the algorithm that suits it. Its id is its RFC 7638 thumbprint."""
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in ("secp256r1", "secp384r1", "secp521r1"):
        jwk = ECAlgorithm.to_jwk(key, as_dict=True) | {"alg": f"ES{min(key.curve.key_size, 512)}"}
    elif isinstance(key, rsa.RSAPublicKey):
        jwk = RSAAlgorithm.to_jwk(key, as_dict=True) | {"alg": "RS256"}
    elif isinstance(key, ed25519.Ed25519PublicKey):
        jwk = OKPAlgorithm.to_jwk(key, as_dict=True) | {"alg": "EdDSA"}
    else:
        raise ValueError("This kind of key cannot sign.")
    digest = sha256(rfc8785.dumps({name: jwk[name] for name in _THUMBPRINT_FIELDS if name in jwk})).digest()
    return jwk | {"kid": base64url_encode(digest).decode()}


class CardSigner:
    def __init__(self, pem: str) -> None:
        try:
            private: Any = serialization.load_pem_private_key(pem.encode(), None)
            self.public_key = _as_jwk(private.public_key())
        except (ValueError, TypeError, UnsupportedAlgorithm):
            fix = "Give an EC, RSA or Ed25519 private key in PEM, with no password."
            raise UsageError("The signing-key cannot be read.", fix) from None
        algorithm = jwt.get_algorithm_by_name(self.public_key["alg"])
        self._key = jwt.PyJWK(algorithm.to_jwk(private, as_dict=True), self.public_key["alg"])

    def sign(self, card: JsonObject, keys_url: str) -> JsonObject:
        """Return the card with a signature for each way of reading it."""
        header, signatures = {"typ": "JOSE", "kid": self.public_key["kid"], "jku": keys_url}, []
        for payload in _readings(card):
            protected, _, signature = jwt.api_jws.encode(payload, self._key, self.public_key["alg"], header).split(".")
            signatures.append({"protected": protected, "signature": signature})
        return card | {"signatures": signatures}


def _readings(card: JsonObject) -> dict[bytes, JsonObject]:
    """Return each payload that a card's signature may be over, with the fields that it covers.

    The official SDKs read a card as 1.0, and leave out all that is empty. The specification keeps required fields.
    """
    whole = {key: value for key, value in card.items() if key != "signatures"}
    return {rfc8785.dumps(whole): whole, rfc8785.dumps(_without_defaults(new := only_1_0(whole))): new}


def _without_defaults(value: Any, is_users_own: bool = False) -> Any:
    if isinstance(value, list):
        return [kept for item in value if (kept := _without_defaults(item, is_users_own)) not in ("", [], {}, None)]
    if not isinstance(value, dict):
        return value
    fields = {key: _without_defaults(item, is_users_own or key == "params") for key, item in value.items()}
    if not is_users_own and fields.get("required") is False:
        del fields["required"]
    return {key: item for key, item in fields.items() if item not in ("", [], {}, None)}


def read_keys(text: str) -> list[JsonObject]:
    """Return the public keys in a PEM, a JWK or a JWKS. Raises ValueError."""
    if "-----BEGIN" in text:
        with suppress(UnsupportedAlgorithm):
            return [{k: v for k, v in _as_jwk(serialization.load_pem_public_key(text.encode())).items() if k != "alg"}]
    document = msgspec.json.decode(text, type=JsonObject)
    return [key for key in objects_in(document, "keys") or [document] if key.get("kty") in ("EC", "RSA", "OKP")]


def headers_in(card: JsonObject) -> list[tuple[JsonObject, JsonObject]]:
    """Return each signature that can be read, after its protected header."""
    found = []
    for signature in objects_in(card, "signatures")[:MAX_SIGNATURES]:
        with suppress(ValueError):
            protected = base64url_decode(str(signature.get("protected")))
            found.append((msgspec.json.decode(protected, type=JsonObject), signature))
    return found


def verified(card: JsonObject, keys: list[JsonObject]) -> JsonObject:
    """Return the fields of a card that one of the keys has signed. Raises InvalidAnswerError if none has."""
    if not card.get("signatures"):
        raise InvalidAnswerError("The agent's card is not signed.", "Do not trust it, or do not give a key.")
    with suppress(rfc8785.CanonicalizationError, RecursionError):
        for payload, fields in _readings(card).items():
            for header, signature in headers_in(card):
                token = f"{signature['protected']}.{base64url_encode(payload).decode()}.{signature.get('signature')}"
                for key in keys[:MAX_SIGNATURES] if header.get("alg") in _ALGORITHMS else ():
                    with suppress(jwt.PyJWTError, ValueError, TypeError):
                        jwt.api_jws.decode(token, jwt.PyJWK(key, key.get("alg") or header["alg"]), _ALGORITHMS)
                        return fields
    cause = "No signature on the agent's card is valid for the key."
    raise InvalidAnswerError(cause, "The card has been changed, or another key signed it.")
