"""A lane's seals, from its root keys or from the keys that were derived for a role."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from cabine.config.settings import SealSettings
from cabine.errors import UserError
from cabine.streams.seal import RoleSeals, Seals


class RoleKeys(msgspec.Struct):
    """The file that `cabine keys derive` writes, as JSON."""

    lane: str
    role: str
    keys: dict[str, bytes]


def write(keys: RoleKeys, path: Path) -> None:
    """Writes them whole or not at all, to a file that only its owner can read."""
    draft = path.with_name(path.name + ".new")
    try:
        draft.unlink(missing_ok=True)
        draft.touch(0o600)
        draft.write_bytes(msgspec.json.encode(keys))
        draft.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def load(given: SealSettings, ispb: str, roles: Sequence[str] = ()) -> Seals:
    """The seals of a process in these roles. It reads no root key if each of them has keys of its own."""
    if not roles or not all(role in given.roles for role in roles):
        return Seals(
            keys={name: secret.read_key() for name, secret in given.keys.items()},
            active=given.active,
            retired={name: secret.read_key() for name, secret in given.retired.items()},
        )
    derived: dict[str, bytes] = {}
    for role in roles:
        derived |= _role_keys(given, ispb, role)
    return RoleSeals(derived, given.active, writer=roles[0])


def _role_keys(given: SealSettings, ispb: str, role: str) -> dict[str, bytes]:
    secret = given.roles[role]
    mend = f"write it with `cabine keys derive {role}`"
    try:
        found = msgspec.json.decode(secret.read(), type=RoleKeys)
    except msgspec.DecodeError:
        raise UserError(f"{secret} does not hold a role's keys: {mend}") from None
    if (found.lane, found.role) != (ispb, role):
        raise UserError(f"{secret} has the keys of the {found.role} of lane {found.lane}: {mend}")
    by_root = {name: name.partition("/")[0] for name in found.keys}
    if missing := given.keys.keys() - by_root.values():
        raise UserError(f"{secret} has nothing derived from the seal key `{min(missing)}`: {mend}")
    return {name: key for name, key in found.keys.items() if by_root[name] in given.keys}
