"""Signing with a key that stays in a hardware security module, through PKCS#11."""

import threading
from contextlib import suppress
from typing import Any

import pkcs11

from cabine.config.settings import HsmSettings
from cabine.spi.signature import SigningUnavailable


class HsmKey:
    """A private key in an HSM. It connects when first used, and again after any failure."""

    def __init__(self, settings: HsmSettings) -> None:
        self._settings = settings
        self._pin = settings.pin.read().decode()
        self._library: Any = None
        self._key: Any = None
        self._lock = threading.Lock()
        self._pin_refused = False

    def sign(self, data: bytes) -> bytes:
        with self._lock:
            was_connected = self._key is not None
            try:
                self._key = self._key or self._connect()
                return bytes(self._key.sign(data, mechanism=pkcs11.Mechanism.SHA256_RSA_PKCS))
            except (pkcs11.PKCS11Error, RuntimeError) as error:
                self._key = None
                self._pin_refused |= isinstance(error, pkcs11.PinIncorrect)
                # Only when a new session fails too, since this also ends the sessions of the library's other keys.
                if self._library and not was_connected:
                    with suppress(pkcs11.PKCS11Error):
                        self._library.reinitialize()
                raise SigningUnavailable(type(error).__name__) from None

    def _connect(self) -> Any:
        if self._pin_refused:
            # A few more tries would lock the token.
            raise pkcs11.PinIncorrect
        if self._library is None:
            self._library = pkcs11.lib(str(self._settings.library))
        token = self._library.get_token(token_label=self._settings.token)
        try:
            session = token.open(user_pin=self._pin)
        except pkcs11.UserAlreadyLoggedIn:
            # A login is for the whole process, and so may have been made for another key.
            session = token.open()
        return session.get_key(pkcs11.ObjectClass.PRIVATE_KEY, label=self._settings.label)
