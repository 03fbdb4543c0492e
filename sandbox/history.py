"""Fills a lane's tables with finished operations, as months of work would."""

from concurrent.futures import ProcessPoolExecutor
from math import inf
from multiprocessing import get_context
from pathlib import Path
from random import Random

from cabine.config import lanes, settings
from cabine.pix import ids
from cabine.pix.facts import Imported
from cabine.pix.time import DAY
from cabine.pix.transfers import Payment
from cabine.sandbox import people
from cabine.sandbox.traffic import Traffic
from cabine.streams.clock import wall_clock
from cabine.tools import importer


def _import(config: Path, ispb: str, count: int, then: int) -> None:
    lane = lanes.attached(settings.load(config), ispb)
    random = Random(then)
    names = (ids.mint_operation_id("E", ispb, then, random.randbytes(11)) for _ in range(count))
    payments = (people.payment(random, payer_ispb=ispb, accepted_at=then, end_to_end_id=name) for name in names)
    rows = (Imported(Payment(**each), direction="outgoing", outcome="settled", created_at=then) for each in payments)
    importer.load(lane, rows, wait=True)


def store(traffic: Traffic, count: int) -> None:
    """Imports so many settled payments. Another process does it, so as not to hold up those that are being timed."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        stored = pool.submit(_import, traffic.sandbox.config, traffic.ispb, count=count, then=wall_clock() - 5 * DAY)
        traffic.until(stored.done, inf)
        stored.result()
