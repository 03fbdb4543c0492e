"""Made-up payments, from a seed."""

from random import Random
from typing import Any

from cabine.pix import documents

OTHER_BANK = "99999004"


def payment(random: Random, **changes: Any) -> dict[str, Any]:
    """The fields of a valid payment to another bank."""
    customer = random.randrange(1, 100_000)
    fields = {
        "amount_cents": random.randrange(1, 20_000),
        "payer_name": f"Cliente de Demonstração {customer}",
        "payer_document": documents.with_check_digits(f"{customer:09d}"),
        "payer_branch": "0001",
        "payer_account": f"{customer:08d}",
        "receiver_ispb": OTHER_BANK,
        "receiver_document": documents.with_check_digits(f"{random.randrange(1, 10**8):08d}0001"),
        "receiver_branch": "0002",
        "receiver_account": f"{random.randrange(10**8):08d}",
        "description": f"Pedido {random.randrange(10**6)}",
    }
    return fields | changes
