"""Reads the App's private key, however it was pasted."""

import base64
import re
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from selfdebug.bot.errors import ConfigError

MAX_BYTES = 64 * 1024
_ARMOURED = re.compile(r"-----BEGIN ([A-Z ]{1,40})-----([^-]*+)-----END \1-----")
_REMEDY = "give the .pem file that GitHub made for the App, as its path or its text"


def read_key(given: str) -> str:
    """Clean PEM. No message quotes `given`, which may be most of a key."""
    text = given if "-----" in given else _file(given.strip().strip("'\""))
    found = _ARMOURED.search(text)
    if "ENCRYPTED" in (found[1] if found else text):
        raise ConfigError(f"SELFDEBUG_PRIVATE_KEY has a passphrase; {_REMEDY}")
    body = re.sub(r"\\{1,4}[nr]|[\s\\]", "", found[2]) if found else ""
    try:
        key = serialization.load_der_private_key(base64.b64decode(body, validate=True), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, RSAPrivateKey):
        raise ConfigError(f"SELFDEBUG_PRIVATE_KEY is not a whole RSA private key; {_REMEDY}")
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    ).decode()


def _file(path: str) -> str:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_BYTES)
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or "no such path"
        raise ConfigError(
            f"SELFDEBUG_PRIVATE_KEY is neither PEM text nor a readable file ({cause}); {_REMEDY}"
        ) from None
    # PEM is ASCII, so this reads UTF-16 and byte order marks too.
    return data.replace(b"\0", b"").decode("ascii", "ignore")
