"""The chart's values.schema.json. What it says of the settings comes from their own types. `make docs` writes it."""

import json
from pathlib import Path
from typing import Any
from unittest.mock import patch

from msgspec.json import schema_components

from cabine.config.settings import Settings

Json = dict[str, Any]

PATH = Path(__file__).parent / "cabine" / "values.schema.json"

_TEXT: Json = {"type": "string"}
_FLAG: Json = {"type": "boolean"}
_ANYTHING: Json = {"type": "object"}
_OBJECTS: Json = {"type": "array", "items": _ANYTHING}
_TEXTS: Json = {"type": "array", "items": _TEXT}
_LABELS: Json = {"type": "object", "additionalProperties": _TEXT}
_PORT: Json = {"type": "integer", "minimum": 1024, "maximum": 65535}
_MOUNTED = "[a-z0-9.-]+/[A-Za-z0-9._-]+$"
_FILE = _TEXT | {"pattern": f"^(secrets|configmaps)/{_MOUNTED}"}
_DURATION = _TEXT | {"pattern": "^ *[0-9]{1,6} *([mM][sS]|[sSmMhHdD]) *$"}
# It is also the name of a Secret.
_USER = _TEXT | {"pattern": "^([a-z0-9]([a-z0-9.-]*[a-z0-9])?)?$"}


def _object(properties: Json, *required: str) -> Json:
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | ({"required": list(required)} if required else {})


def _ref(name: str) -> Json:
    return {"$ref": f"#/definitions/{name}"}


def _for_helm(schema: Any) -> Any:
    """Without defaults, titles and nulls, which only blur Helm's errors; and with anchors that Go reads."""
    if isinstance(schema, list):
        return [_for_helm(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    branches = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    if len(branches) == 1:
        return _for_helm(branches[0])
    found = {}
    for key, value in schema.items():
        if key == "properties":
            found[key] = {name: _for_helm(each) for name, each in value.items()}
        elif key == "pattern":
            found[key] = value.replace(r"\A", "^").replace(r"\Z", "$").replace(r"(?![\s\S])", "$")
        elif key not in ("default", "title", "description") and value != []:
            found[key] = _for_helm(value)
    return found


def _settings() -> Json:
    """The settings' types, less what the chart sets by itself, and with files only where a pod can have them."""
    # msgspec cannot spell a path or a duration as a default, and none is wanted here.
    with patch("msgspec._json_schema.to_builtins"):
        _, components = schema_components(
            [Settings],
            schema_hook=lambda kind: _FILE if kind is Path else _DURATION,
            ref_template="#/definitions/{name}",
        )
    found: Json = {
        name: _for_helm(each) for name, each in components.items() if name not in ("Settings", "SaslSettings")
    }
    found["Secret"] = _object({"file": _TEXT | {"pattern": f"^secrets/{_MOUNTED}"}}, "file")
    # This one is in the image.
    found["HsmSettings"]["properties"]["library"] = _TEXT
    found["ApiSettings"]["properties"]["port"] = _PORT
    for name, keys in (
        ("LaneSettings", ("catalog", "kafka_users")),
        ("KafkaSettings", ("sasl",)),
        ("ApiSettings", ("host",)),
    ):
        for key in keys:
            del found[name]["properties"][key]
    # values.yaml leaves these empty.
    for name in ("ApiSettings", "RegistrySettings", "OAuthSettings"):
        del found[name]["required"]
    return found


def text() -> str:
    pod = {
        **dict.fromkeys(("nodeSelector", "podAnnotations", "podLabels"), _LABELS),
        **dict.fromkeys(("tolerations", "extraEnv", "extraVolumes", "extraVolumeMounts"), _OBJECTS),
        "affinity": _ANYTHING,
        "priorityClassName": _TEXT,
    }
    job = pod | {"resources": _ANYTHING}
    edge = job | {"replicas": {"type": "integer", "minimum": 1}}
    stateful = edge | {"storage": _TEXT | {"pattern": "^[0-9]+[MGT]i?$"}, "storageClassName": _TEXT}
    roles = {"worker": _ref("worker"), "link": _ref("edge"), "edges": _ref("edge")}
    users = dict.fromkeys(roles, _USER) | dict.fromkeys(("operator", "core", "gateway", "data"), _TEXTS)
    lane = {
        "ispb": _TEXT | {"pattern": "^[0-9A-Z]{8}$"},
        "kafkaUsers": _object(users),
        "settings": _ref("LaneSettings"),
        "upgrading": _FLAG,
    }
    kafka = {
        "settings": _ref("KafkaSettings"),
        "mechanism": {"enum": ["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN", "OAUTHBEARER", "none"]},
        "usernameInSecret": _FLAG,
        "oauth": _ref("OAuthSettings"),
        "adminUser": _USER,
    }
    api = {
        "enabled": _FLAG,
        "kafkaUser": _USER,
        "settings": _ref("ApiSettings"),
        "operators": {"type": "object", "additionalProperties": _ref("OperatorSettings")},
    }
    policy = {"enum": ["Always", "IfNotPresent", "Never"]}
    egress = _object(dict.fromkeys(("dns", "kafka", "link", "edges", "api"), _OBJECTS))
    values = pod | {
        "global": _ANYTHING,
        "image": _object({"repository": _TEXT, "tag": _TEXT, "pullPolicy": policy, "pullSecrets": _TEXTS}),
        "catalog": _ANYTHING | {"maxProperties": 1},
        "kafka": _object(kafka),
        "schemaRegistry": _ref("RegistrySettings"),
        "lanes": {"type": "array", "items": _object(lane | roles, "ispb", "settings")},
        "laneDefaults": _object(roles),
        "api": _object(api | stateful),
        "job": _object(job),
        "probesPort": _PORT,
        "serviceAccount": _object({"create": _FLAG, "name": _TEXT, "annotations": _LABELS}),
        "networkPolicy": _object({"enabled": _FLAG, "egress": egress, "apiFrom": _OBJECTS, "metricsFrom": _OBJECTS}),
        "monitoring": _object({"enabled": _FLAG, "labels": _LABELS, "dashboardLabels": _LABELS}),
    }
    definitions = {"worker": _object(stateful), "edge": _object(edge)} | _settings()
    schema = {"$schema": "http://json-schema.org/draft-07/schema#"} | _object(values) | {"definitions": definitions}
    return json.dumps(schema, indent=1) + "\n"
