"""Rewrites the parts of the docs that come from the code. A test fails if they are out of date."""

import json
import re
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

# Run as a script, this has only its own folder on the path, and the samples need the tests' harness.
sys.path.insert(0, str(Path(__file__).parent.parent))

from cabine.agents.contracts import acls, topics
from cabine.pix.lifecycle import CLASSES, TRANSITIONS, Status, StatusClass
from cabine.schemas import contract, orders
from cabine.streams.topic import Kind, Topic
from docs.samples import samples
from helm import schema as chart_schema

DOCS = Path(__file__).parent
# What stands between `<!-- generated: NAME -->` and `<!-- end -->` is replaced by the part of that name.
MARKED = re.compile(r"(<!-- generated: (\S+) -->\n).*?(?=<!-- end -->)", re.DOTALL)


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
        name = topic.name
        incoming = topic.kind is Kind.OUTSIDE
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


def parts() -> dict[str, str]:
    return samples() | {"lifecycle": lifecycle(), "roles": roles()}


def current() -> dict[Path, str]:
    """Each file that has a generated part, as it should be."""
    named, files = parts(), {DOCS / "asyncapi.json": asyncapi(), chart_schema.PATH: chart_schema.text()}
    for page in DOCS.glob("*.md"):
        text, count = MARKED.subn(lambda match: f"{match[1]}{named[match[2]]}\n", page.read_text())
        if count:
            files[page] = text
    return files


if __name__ == "__main__":
    for path, text in current().items():
        path.write_text(text)
