"""Rewrites the parts of the docs that come from the code. A test fails if they are out of date."""

import json
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cabine.agents.contracts import acls, topics
from cabine.pix.lifecycle import CLASSES, TRANSITIONS, Status, StatusClass
from cabine.schemas import contract, orders
from cabine.streams.topic import Topic

DOCS = Path(__file__).parent


def lifecycle() -> str:
    lines = ["```mermaid", "stateDiagram-v2"]
    for number, (sources, trigger, target) in enumerate(TRANSITIONS):
        names = ["[*]" if source is Status.NEW else source for source in sources]
        if len(names) > 3:
            # One box for all of a row's sources, or the diagram would have some seventy edges.
            lines.append(f'    state "{", ".join(names)}" as any{number}')
            names = [f"any{number}"]
        lines += [f"    {name} --> {target}: {trigger}" for name in names]
    lines += ["```", "", "| Class | Statuses |", "|---|---|"]
    for kind in StatusClass:
        lines.append(f"| `{kind}` | {', '.join(f'`{each}`' for each in Status if CLASSES[each] is kind)} |")
    return "\n".join(lines)


def asyncapi() -> str:
    channels, operations = {}, {}
    for topic in topics.PUBLIC:
        name, incoming = topic.name, topic is topics.orders
        schema = {
            "schemaFormat": "application/vnd.apache.avro;version=1.9.0",
            "schema": {"$ref": f"../schemas/{name}.avsc"},
        }
        message = {"summary": contract(name).schema["doc"], "payload": schema}
        if incoming:
            names = [orders.CLIENT_HEADER, orders.KEY_HEADER, orders.SIGNATURE_HEADER]
            message["headers"] = {
                "type": "object",
                "required": names,
                "properties": {n: {"type": "string"} for n in names},
            }
        channels[name] = {
            "address": f"pix.{{ispb}}.{name}",
            "parameters": {"ispb": {"description": "The lane."}},
            "messages": {name: message},
            "bindings": {"kafka": {"topicConfiguration": {"retention.ms": topic.retention_ms}}},
        }
        operations[name] = {"action": "receive" if incoming else "send", "channel": {"$ref": f"#/channels/{name}"}}
    info = {"title": "Cabine", "version": version("cabine"), "description": "Read with read_committed. See core.md."}
    document = {"asyncapi": "3.0.0", "info": info, "defaultContentType": "application/avro"}
    return json.dumps(document | {"channels": channels, "operations": operations}, indent=2, ensure_ascii=False) + "\n"


def roles() -> str:
    def names(found: Sequence[Topic[Any]]) -> str:
        listed = dict.fromkeys(re.sub(r"(?<=outbox).*", ".*", topic.name) for topic in found)
        return ", ".join(f"`{name}`" for name in listed)

    lines = ["| Role | Reads | Writes | Groups, after `pix.<ispb>.` |", "|---|---|---|---|"]
    for role, rights in acls.ROLES.items():
        groups = ", ".join(f"`{name}`" for name in rights.groups)
        lines.append(f"| `{role}` | {names(rights.reads)} | {names(rights.writes)} | {groups} |")
    return "\n".join(lines)


def current() -> dict[Path, str]:
    marked = r"(?s)(?<=<!-- generated -->\n).*(?=<!-- end -->)"
    parts = {DOCS / "lifecycle.md": lifecycle(), DOCS / "production.md": roles()}
    pages = {page: re.sub(marked, text + "\n", page.read_text()) for page, text in parts.items()}
    return pages | {DOCS / "asyncapi.json": asyncapi()}


if __name__ == "__main__":
    for path, text in current().items():
        path.write_text(text)
