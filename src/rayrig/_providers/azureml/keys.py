"""One-time keys, by which two parties agree on a secret that no reader of the job can work out."""

import hmac
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

_NONCE = 12


class KeyPair:
    """A one-time key pair, from which we share a secret with the holder of another."""

    def __init__(self, private: str | None = None) -> None:
        self.private = private or os.urandom(32).hex()
        self._key = X25519PrivateKey.from_private_bytes(bytes.fromhex(self.private))
        self.public = self._key.public_key().public_bytes_raw().hex()

    def shared_with(self, public: str, purpose: str) -> bytes:
        """The same 32 bytes on both sides. Raises ValueError if `public` is no key."""
        secret = self._key.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(public)))
        return hmac.digest(secret, " ".join([purpose, *sorted([self.public, public])]).encode(), "sha256")


def seal(key: bytes, data: bytes) -> str:
    nonce = os.urandom(_NONCE)
    return (nonce + ChaCha20Poly1305(key).encrypt(nonce, data, None)).hex()


def unseal(key: bytes, sealed: str) -> bytes:
    """Raises ValueError unless it was sealed with this key."""
    data = bytes.fromhex(sealed)
    try:
        return ChaCha20Poly1305(key).decrypt(data[:_NONCE], data[_NONCE:], None)
    except InvalidTag:
        raise ValueError("it was sealed with another key") from None
