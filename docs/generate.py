"""Rewrites the parts of the docs that come from the code. A test fails if they are out of date."""

import re
from pathlib import Path

from pix.lifecycle import CLASSES, TRANSITIONS, Status, StatusClass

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


def current() -> dict[Path, str]:
    page = DOCS / "lifecycle.md"
    return {page: re.sub(r"(?s)(?<=<!-- generated -->\n).*(?=<!-- end -->)", lifecycle() + "\n", page.read_text())}


if __name__ == "__main__":
    for path, text in current().items():
        path.write_text(text)
