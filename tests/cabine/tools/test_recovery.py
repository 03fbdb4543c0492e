"""What `cabine recover statement` makes of a statement. The drill `lose-site` runs the whole procedure."""

from dataclasses import replace

import pytest

from cabine.agents.contracts.actions import ReleaseOrphan
from cabine.agents.contracts.keys import id_entropy, order_key
from cabine.errors import UserError
from cabine.pix import brasilia, ids
from cabine.pix.transfers import Return
from cabine.sandbox import people
from cabine.spi import statement
from cabine.streams.lane import Lane
from cabine.streams.seal import Seals
from cabine.tools import recovery
from tests.harness import ISPB, KEY, MemoryLane
from tests.statements import HEADER, PAYMENT_ID, STR_NUMBER, TRANSFER_ID, row, zipped


@pytest.fixture
def lane(monkeypatch):
    lane = MemoryLane()
    monkeypatch.setattr(Lane, "history", lambda _, *topics: [(t, record) for t in topics for record in lane.log[t]])
    return lane


def gap(lane, *rows, **orders):
    lines = list(statement.lines(zipped(HEADER, *rows), statement.Columns()))
    sent = {("core", order_id): transfer for order_id, transfer in orders.items()}
    return recovery.gap(lane.lane, lane.policy, {brasilia.day_of(lane.now): lines}, sent)


def minted(lane, prefix, order_id):
    return ids.mint_operation_id(prefix, ISPB, lane.now, id_entropy(lane.lane.seals, order_key("core", order_id)))


def debit(**cells):
    return row(creditoOuDebito="DBIT", valor="1.00", **cells)


def test_a_lost_return_is_found_by_its_own_id_though_its_payment_is_known(lane):
    credit, return_id = lane.credited(amount_cents=500), minted(lane, "D", "lost")
    returned = debit(idFimAFim=credit, IdInstrucao=return_id, nomeMensagemOrigem="PACS004")
    found = gap(lane, row(idFimAFim=credit, valor="5.00"), returned, lost=Return(100, credit))
    [fact] = found.orders
    assert fact.order.order_id == "lost"
    assert fact.transfer.operation_id == return_id
    assert fact.transfer.payer_ispb == ISPB
    assert fact.transfer.receiver_ispb == people.OTHER_BANK
    assert found.credits + found.unknown_debits == []


def test_rejections_and_transfers_are_not_payments_to_recover(lane):
    rejected = debit(idFimAFim=minted(lane, "E", "a"), situacaoDaTransacao="INFO")
    withdrawal = debit(idFimAFim=TRANSFER_ID, numeroControleSTR=STR_NUMBER, nomeMensagemOrigem="LPI0003")
    found = gap(lane, rejected, withdrawal, row(), a=lane.payment(amount_cents=100))
    assert found == recovery.Gap(orders=[], credits=[PAYMENT_ID], unknown_debits=[], orphaned_orders=[])


@pytest.mark.parametrize(
    "cells", [{"nomeMensagemOrigem": "PACS004"}, {"situacaoDaTransacao": "?"}, {"idFimAFim": "E1"}]
)
def test_it_stops_at_a_row_that_it_cannot_classify(lane, cells):
    with pytest.raises(UserError, match=r"(?s)cannot be classified.*line 3"):
        gap(lane, row(), debit(**cells))


def test_an_empty_statement_is_believed_unless_we_know_of_an_entry_on_it(lane):
    assert gap(lane) == recovery.Gap([], [], [], [])
    name = lane.paid()
    with pytest.raises(UserError, match=f"is empty, but {name} settled"):
        gap(lane)


def test_an_order_that_became_an_orphan_is_never_cleared_to_be_sent_again(lane):
    name, order = minted(lane, "E", "a"), lane.payment(amount_cents=100)
    assert gap(lane, debit(idFimAFim=name)).unknown_debits == [name]
    lane.entry(name, 100, "DBIT", "BOOK")
    assert gap(lane, debit(idFimAFim=name), a=order) == recovery.Gap([], [], [], orphaned_orders=["a"])
    assert lane.by_two(ReleaseOrphan(name, "line 2"), operation_key=name)["status"] == "settled"
    assert gap(lane, debit(idFimAFim=name), a=order).orphaned_orders == ["a"]


def test_an_order_is_found_under_any_key_that_is_kept(lane):
    name = minted(lane, "E", "a")
    lane.lane = replace(lane.lane, seals=Seals({"2": b"n" * 32}, "2", retired={"1": KEY}))
    [fact] = gap(lane, debit(idFimAFim=name), a=lane.payment(amount_cents=100)).orders
    assert fact.order.order_id == "a"
