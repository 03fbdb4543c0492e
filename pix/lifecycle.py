"""The life of an operation, as one table: its statuses, and the triggers that move it between them.

An operation is a payment or a return, outgoing or incoming. It is always in one status. pix/funnel.py turns whatever
happens to it into a trigger, and `OperationStep.move` looks the status and the trigger up in TRANSITIONS. With no row
for the pair, the status stays as it is.

An outgoing Pix, when all goes well:

    NEW
     | SCREENED          the order is valid, and goes to the gates: antifraud, limits, treasury
    SCREENING            it may wait here, as HELD (for approvers or its batch) or SCHEDULED (for its date)
     | CLEARED           the last gate has let it by. With no gate to visit, ORDERED leads here from NEW
    QUEUED               it has its place in a pacs.008. This is the point of no return
     | POSTED            ICOM has taken the message
    SENT
     | SETTLED_BY_SPI    the SPI's pacs.002 says ACSC
    SETTLED

An incoming Pix:

    NEW
     | RECEIVED          the SPI has sent a pacs.008
    CHECKING             the core is asked whether the account can take the credit
     | CREDIT_ACCEPTED   it can
    ACCEPTED             our ACSP has its place in a pacs.002
     | POSTED            ICOM has taken the message
    ANSWERED
     | SETTLED_BY_SPI    the SPI's pacs.002 says ACCC. Only now may the core credit the customer
    SETTLED

Three properties of the table keep money safe:

- No row leaves SETTLED or REJECTED, so late and repeated evidence is harmless.
- No row leaves WITH_THE_SPI on REFUSED_HERE. Once the SPI may hold an operation, only its own word ends it, or two
  operators who cite it.
- SETTLED_BY_SPI is taken from all of WITH_THE_SPI, so the SPI's answer may overtake the report that we posted.
"""

from enum import StrEnum, auto


class StatusClass(StrEnum):
    """The four groups into which `events` sorts the statuses."""

    PENDING = auto()
    INTERMEDIATE_ERROR = auto()
    SETTLED = auto()
    REJECTED = auto()


class Status(StrEnum):
    NEW = auto()

    # Outgoing.
    SCREENING = auto()
    HELD = auto()
    SCHEDULED = auto()
    QUEUED = auto()
    SENT = auto()
    SEND_ERROR = auto()  # A POST has failed. The SPI may have the message all the same.

    # Incoming.
    AWAITING_PAYMENT = auto()  # A return that came before its payment had settled here.
    CHECKING = auto()
    ACCEPTED = auto()
    ANSWERED = auto()
    ANSWER_ERROR = auto()  # As SEND_ERROR, for our pacs.002.

    # In doubt, until the SPI answers a camt.060.
    MESSAGE_REFUSED = auto()  # An admi.002 refused one copy of our message. Another may have been taken.
    UNCONFIRMED_REJECTION = auto()  # A RJCT that may be about a resent copy, when the first one settled.

    # In doubt, until operators decide: see pix/disputes.py.
    ORPHAN = auto()  # The SPI reports an operation that this lane never saw.
    DISPUTED = auto()  # The SPI reports an operation under the id of an order that has not been sent.

    SETTLED = auto()
    REJECTED = auto()


class Trigger(StrEnum):
    ORDERED = auto()
    SCREENED = auto()
    HELD = auto()
    SCHEDULED = auto()
    RELEASED = auto()
    CLEARED = auto()
    RECEIVED = auto()
    RECEIVED_EARLY = auto()
    REFUSED_HERE = auto()
    CREDIT_ACCEPTED = auto()
    POSTED = auto()
    SEND_FAILED = auto()
    MESSAGE_REFUSED = auto()
    DOUBTFUL_REJECTION = auto()
    SETTLED_BY_SPI = auto()
    REJECTED_BY_SPI = auto()
    NOT_FOUND = auto()
    DISCOVERED = auto()
    DISPUTED = auto()
    IMPORTED_SENT = auto()
    IMPORTED_ANSWERED = auto()
    IMPORTED_SETTLED = auto()
    IMPORTED_REJECTED = auto()
    SETTLED_BY_OPERATORS = auto()
    REJECTED_BY_OPERATORS = auto()


# Short, so that each transition fits on a line.
S = Status
T = Trigger

_ERRORS = (S.SEND_ERROR, S.ANSWER_ERROR, S.MESSAGE_REFUSED, S.UNCONFIRMED_REJECTION, S.DISPUTED)
CLASSES = {
    **dict.fromkeys(Status, StatusClass.PENDING),
    **dict.fromkeys(_ERRORS, StatusClass.INTERMEDIATE_ERROR),
    S.SETTLED: StatusClass.SETTLED,
    S.REJECTED: StatusClass.REJECTED,
}
FINAL = frozenset(status for status, kind in CLASSES.items() if kind in (StatusClass.SETTLED, StatusClass.REJECTED))

# Orders that wait at the limits gate, and all orders that have not passed the point of no return.
WAITING = (S.HELD, S.SCHEDULED)
UNSENT = (S.SCREENING, *WAITING, S.DISPUTED)
# Incoming operations whose pacs.002 we have yet to decide.
UNANSWERED = (S.AWAITING_PAYMENT, S.CHECKING)
_IN_TRANSIT = (S.QUEUED, S.SENT, S.SEND_ERROR, S.ACCEPTED, S.ANSWERED, S.ANSWER_ERROR)
# Operations that the SPI may settle at any moment.
WITH_THE_SPI = (*_IN_TRANSIT, S.MESSAGE_REFUSED, S.UNCONFIRMED_REJECTION)
_FOR_OPERATORS = (S.ORPHAN, S.DISPUTED)

# fmt: off
TRANSITIONS: tuple[tuple[tuple[Status, ...], Trigger, Status], ...] = (
    # From                                Trigger                  To
    # Outgoing.
    ((S.NEW,),                            T.ORDERED,               S.QUEUED),
    ((S.NEW,),                            T.SCREENED,              S.SCREENING),
    ((S.SCREENING, S.SCHEDULED),          T.HELD,                  S.HELD),
    ((S.SCREENING, S.HELD),               T.SCHEDULED,             S.SCHEDULED),
    (WAITING,                             T.RELEASED,              S.SCREENING),
    ((S.SCREENING,),                      T.CLEARED,               S.QUEUED),
    ((S.SCREENING, *WAITING),             T.DISPUTED,              S.DISPUTED),
    (UNSENT,                              T.REFUSED_HERE,          S.REJECTED),
    ((S.QUEUED, S.SEND_ERROR),            T.POSTED,                S.SENT),
    ((S.QUEUED,),                         T.SEND_FAILED,           S.SEND_ERROR),

    # Incoming.
    ((S.NEW,),                            T.RECEIVED_EARLY,        S.AWAITING_PAYMENT),
    ((S.NEW, S.AWAITING_PAYMENT),         T.RECEIVED,              S.CHECKING),
    ((S.CHECKING,),                       T.CREDIT_ACCEPTED,       S.ACCEPTED),
    ((S.ACCEPTED, S.ANSWER_ERROR),        T.POSTED,                S.ANSWERED),
    ((S.ACCEPTED,),                       T.SEND_FAILED,           S.ANSWER_ERROR),

    # Either direction: our own refusal, and what the SPI says.
    ((S.NEW, *UNANSWERED),                T.REFUSED_HERE,          S.REJECTED),
    (_IN_TRANSIT,                         T.MESSAGE_REFUSED,       S.MESSAGE_REFUSED),
    ((*_IN_TRANSIT, S.MESSAGE_REFUSED),   T.DOUBTFUL_REJECTION,    S.UNCONFIRMED_REJECTION),
    ((*WITH_THE_SPI, *UNANSWERED),        T.SETTLED_BY_SPI,        S.SETTLED),
    ((*WITH_THE_SPI, *UNANSWERED),        T.REJECTED_BY_SPI,       S.REJECTED),
    (WITH_THE_SPI,                        T.NOT_FOUND,             S.REJECTED),

    # Taken over from the cabine that this one replaced.
    ((S.NEW,),                            T.IMPORTED_SENT,         S.SENT),
    ((S.NEW,),                            T.IMPORTED_ANSWERED,     S.ANSWERED),
    ((S.NEW,),                            T.IMPORTED_SETTLED,      S.SETTLED),
    ((S.NEW,),                            T.IMPORTED_REJECTED,     S.REJECTED),

    # What only operators can end.
    ((S.NEW, S.DISPUTED),                 T.DISCOVERED,            S.ORPHAN),
    ((*WITH_THE_SPI, *_FOR_OPERATORS),    T.SETTLED_BY_OPERATORS,  S.SETTLED),
    ((*WITH_THE_SPI, *_FOR_OPERATORS),    T.REJECTED_BY_OPERATORS, S.REJECTED),
)
# fmt: on

_NEXT = {(source, trigger): target for sources, trigger, target in TRANSITIONS for source in sources}


def after(status: Status, trigger: Trigger) -> Status | None:
    """The status that the trigger leads to, or None if the table has no such row."""
    return _NEXT.get((status, trigger))
