"""Named faults, each run under load and ended by the audit. A drill also checks that its fault really happened."""

from cabine.sandbox.drills import (
    bursts,
    controls,
    database,
    evidence,
    forgery,
    lanes,
    link,
    machines,
    network,
    products,
    site,
    soak,
    statement,
    upgrade,
    worker,
    years,
)
from cabine.sandbox.drills.registry import DRILLS

__all__ = [
    "DRILLS",
    "bursts",
    "controls",
    "database",
    "evidence",
    "forgery",
    "lanes",
    "link",
    "machines",
    "network",
    "products",
    "site",
    "soak",
    "statement",
    "upgrade",
    "worker",
    "years",
]
