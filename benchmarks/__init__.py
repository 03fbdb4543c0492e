"""Cabine's speed, beside its peers and beside the work that it cannot avoid. docs/performance.md has the figures."""
