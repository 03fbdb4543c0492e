"""What the process of forking.py imports before it forks."""

import gc

import cabine.cli
import cabine.processes.api
import cabine.processes.edges
import cabine.processes.worker
import cabine.sandbox.counterparties
import cabine.tools.lane_admin  # noqa: F401
import tests.forking  # noqa: F401
from cabine.sandbox.servers.children import die_with_parent

die_with_parent()
gc.freeze()
