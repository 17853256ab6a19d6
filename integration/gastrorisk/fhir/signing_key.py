"""The private key of a SMART Backend Services client, and the JWT assertions that it signs."""

import time
import uuid
from typing import Any

import msgspec
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_ssh_private_key
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, RSAKey

from gastrorisk.errors import ConfigurationError

type SigningKey = RSAKey | ECKey

# SMART allows five minutes; one minute is reserved for a local clock that is ahead.
ASSERTION_LIFETIME_SECONDS = 240

_PUBLIC_PARAMETERS = ("kty", "crv", "x", "y", "n", "e")
_OPENSSH_PEM_HEADER = b"-----BEGIN OPENSSH PRIVATE KEY-----"
_KEY_IMPORT_ERRORS = (JoseError, UnsupportedAlgorithm, ValueError, TypeError, KeyError)


def load_signing_key(secret: str, settings_path: str) -> SigningKey:
    """Return the first private RSA or P-384 key in a PEM, a JWK or a JWK set."""
    try:
        document = msgspec.json.decode(secret, type=dict)
    except msgspec.DecodeError:
        candidates = [_import_pem(secret)]
    else:
        jwks = document["keys"] if isinstance(document.get("keys"), list) else [document]
        candidates = [_import_jwk(jwk) for jwk in jwks]
    for key in candidates:
        if key and _can_sign(key):
            return key
    raise ConfigurationError(
        f"{settings_path}: the secret is not a key for RS384 or ES384; provide one "
        "unencrypted private RSA or P-384 key, as PEM or as a JWK"
    )


def export_public_jwk(key: SigningKey, key_id: str | None) -> dict[str, Any]:
    """Return the public part of `key`, with the `kid` and `alg` of its assertions."""
    parameters = key.as_dict(private=False)
    public_parameters = {
        name: parameters[name] for name in _PUBLIC_PARAMETERS if name in parameters
    }
    return public_parameters | _get_key_header(key, key_id) | {"use": "sig"}


def sign_client_assertion(
    key: SigningKey, key_id: str | None, client_id: str, token_url: str
) -> str:
    """Return a single-use JWT."""
    header = _get_key_header(key, key_id) | {"typ": "JWT"}
    claims = {
        "iss": client_id,
        "sub": client_id,
        "aud": token_url,
        "exp": int(time.time()) + ASSERTION_LIFETIME_SECONDS,
        "jti": str(uuid.uuid4()),
    }
    return jwt.encode(header, claims, key, algorithms=[header["alg"]])


def _get_key_header(key: SigningKey, key_id: str | None) -> dict[str, str]:
    """The `kid` is `key_id`, the key's own id, or its thumbprint."""
    algorithm = "RS384" if isinstance(key, RSAKey) else "ES384"
    return {"alg": algorithm, "kid": key_id or key.kid or key.thumbprint()}


def _import_pem(pem: str) -> SigningKey | None:
    # An environment file holds a PEM on one line, with `\n` for each line break.
    data = pem.replace("\\n", "\n").encode(errors="replace")
    load_private_key = load_ssh_private_key if _OPENSSH_PEM_HEADER in data else load_pem_private_key
    try:
        match load_private_key(data, None):
            case RSAPrivateKey() as private_key:
                return RSAKey.import_key(private_key)
            case EllipticCurvePrivateKey() as private_key:
                return ECKey.import_key(private_key)
            case _:
                return None
    except _KEY_IMPORT_ERRORS:
        return None


def _import_jwk(jwk: Any) -> SigningKey | None:
    try:
        match jwk:
            case {"kty": "RSA"}:
                return RSAKey.import_key(jwk)
            case {"kty": "EC"}:
                return ECKey.import_key(jwk)
            case _:
                return None
    except _KEY_IMPORT_ERRORS:
        return None


def _can_sign(key: SigningKey) -> bool:
    """Return False for a public key, another curve, or a JWK restricted to another use."""
    try:
        sign_client_assertion(key, key_id=None, client_id="", token_url="")
    except _KEY_IMPORT_ERRORS:
        return False
    return True
