"""Named faults, each run under load and ended by the audit. A drill also checks that its fault really happened."""

from cabine.sandbox.drills import controls, evidence, lanes, link, machines, products, site, soak, statement, worker
from cabine.sandbox.drills.registry import DRILLS

__all__ = [
    "DRILLS",
    "controls",
    "evidence",
    "lanes",
    "link",
    "machines",
    "products",
    "site",
    "soak",
    "statement",
    "worker",
]
