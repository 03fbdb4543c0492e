"""Switches the public topics to Confluent's wire format, if the settings name a schema registry."""

import json

from cabine.config import credentials
from cabine.config.settings import Settings
from cabine.errors import UserError
from cabine.schemas import NAMES, contract


def connect(settings: Settings, prefix: str) -> None:
    """Registers our schemas under the lane's subjects. Stages touch no network, so every id is learnt now."""
    registry = settings.schema_registry
    if registry is None:
        return
    import httpx

    auth = None
    if registry.credentials:
        user, _, password = registry.credentials.read().decode().partition(":")
        auth = (user, password) if user else None
    tls = credentials.client_tls(registry.ca, pair=None)
    try:
        with httpx.Client(base_url=registry.url, verify=tls, auth=auth, trust_env=False, timeout=15) as client:
            for name in NAMES:
                ours = contract(name)
                path = f"/subjects/{prefix}.{name}-value/versions"
                our_id = client.post(path, json={"schema": json.dumps(ours.schema)}).raise_for_status().json()["id"]
                numbers = client.get(path).raise_for_status().json()
                versions = [client.get(f"{path}/{number}").raise_for_status().json() for number in numbers]
                ours.use_registry(our_id, {each["id"]: json.loads(each["schema"]) for each in versions})
    except httpx.HTTPError as error:
        raise UserError(f"the schema registry: {str(error).splitlines()[0]}") from None
