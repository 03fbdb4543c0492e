"""Switches the public topics to Confluent's wire format, if the settings name a schema registry."""

import json
import logging
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from cabine.config.settings import RegistrySettings, Settings
from cabine.config.tls import Tls
from cabine.errors import UserError
from cabine.schemas import NAMES, codec, contract

if TYPE_CHECKING:
    import httpx

log = logging.getLogger(__name__)

_TIMEOUT_S = 5
# A stage waits for this.
_LOOK_UP_TIMEOUT_S = 1


def read_by_id(settings: Settings) -> None:
    """Has the contracts ask the registry about any id that they meet and do not know."""
    if registry := settings.schema_registry:
        for name in NAMES:
            contract(name).look_up = partial(_look_up, registry)


def connect(settings: Settings, prefix: str, stored_ids: Callable[[], dict[int, bytes]] = dict) -> dict[int, bytes]:
    """Registers our schemas under the lane's subjects, and writes under their ids. Returns each id's fingerprint.

    While the registry is down, the `stored_ids` that `cabine topics` left in Kafka will do.
    """
    registry = settings.schema_registry
    if registry is None:
        return {}
    import httpx

    read_by_id(settings)
    try:
        ids = _register(registry, prefix)
    except httpx.HTTPError as error:
        text = f"the schema registry: {str(error).splitlines()[0] if str(error) else type(error).__name__}"
        ids = stored_ids()
        if not all(each.fingerprint in ids.values() for name in NAMES for each in contract(name).written):
            raise UserError(text) from None
        log.warning("%s; going on with the ids that `cabine topics` stored", text)
    for name in NAMES:
        contract(name).use_registry(ids)
    return ids


def _client(registry: RegistrySettings, timeout_s: float) -> httpx.Client:
    import httpx

    auth = None
    if registry.credentials:
        user, _, password = registry.credentials.read().decode().partition(":")
        auth = (user, password) if user else None
    tls = Tls("schema_registry", registry.ca, pair=None).context
    return httpx.Client(base_url=registry.url, verify=tls, auth=auth, trust_env=False, timeout=timeout_s)


def _register(registry: RegistrySettings, prefix: str) -> dict[int, bytes]:
    """The ids of every version of the lane's subjects. Of those that have one fingerprint, ours is the last."""
    theirs = {}
    ours = {}
    with _client(registry, _TIMEOUT_S) as client:
        for name in NAMES:
            path = f"/subjects/{prefix}.{name}-value/versions"
            for version in contract(name).written:
                answer = client.post(path, json={"schema": json.dumps(version.schema)}).raise_for_status().json()
                ours[answer["id"]] = version.fingerprint
            for number in client.get(path).raise_for_status().json():
                found = client.get(f"{path}/{number}").raise_for_status().json()
                theirs[found["id"]] = codec.fingerprint_of(json.loads(found["schema"]))
    return {number: each for number, each in theirs.items() if number not in ours} | ours


def _look_up(registry: RegistrySettings, schema_id: int) -> Any:
    """The schema that has this id, or None if the registry does not say."""
    import httpx

    try:
        with _client(registry, _LOOK_UP_TIMEOUT_S) as client:
            return json.loads(client.get(f"/schemas/ids/{schema_id}").raise_for_status().json()["schema"])
    except (httpx.HTTPError, ValueError, KeyError, UserError) as error:
        log.warning("the schema registry has not said what the id %d is: %s", schema_id, type(error).__name__)
        return None
