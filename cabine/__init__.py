"""Cabine, a gateway between a bank's core and the SPI.

Everything is imported from under this package, so that the wheel claims no other name. The repository's other top-level
folders are linked into it: `agents/` is `cabine.agents`.
"""
