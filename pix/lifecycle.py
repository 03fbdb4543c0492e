"""The life of an operation, as one table.

An operation is a payment or a return, outgoing or incoming. It is always in one status, and each status has a class.
A trigger moves it only along a row of TRANSITIONS; with no row, the trigger changes no status. No row leaves a final
status, which is why late and repeated evidence is harmless. From a status in which the SPI may hold the operation,
only the SPI's own word, or two operators citing it, leads to a final one.
"""

from enum import StrEnum, auto


class StatusClass(StrEnum):
    PENDING = auto()
    INTERMEDIATE_ERROR = auto()
    SETTLED = auto()
    REJECTED = auto()


class Status(StrEnum):
    NEW = auto()
    SCREENING = auto()
    HELD = auto()
    SCHEDULED = auto()
    QUEUED = auto()
    SENT = auto()
    SEND_ERROR = auto()
    AWAITING_PAYMENT = auto()
    CHECKING = auto()
    ACCEPTED = auto()
    ANSWERED = auto()
    ANSWER_ERROR = auto()
    MESSAGE_REFUSED = auto()
    UNCONFIRMED_REJECTION = auto()
    ORPHAN = auto()
    DISPUTED = auto()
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


S, T = Status, Trigger

_ERRORS = (S.SEND_ERROR, S.ANSWER_ERROR, S.MESSAGE_REFUSED, S.UNCONFIRMED_REJECTION, S.DISPUTED)
CLASSES = {
    **dict.fromkeys(Status, StatusClass.PENDING),
    **dict.fromkeys(_ERRORS, StatusClass.INTERMEDIATE_ERROR),
    S.SETTLED: StatusClass.SETTLED,
    S.REJECTED: StatusClass.REJECTED,
}
FINAL = frozenset(status for status, kind in CLASSES.items() if kind in (StatusClass.SETTLED, StatusClass.REJECTED))

WAITING = (S.HELD, S.SCHEDULED)
UNSENT = (S.SCREENING, *WAITING, S.DISPUTED)
UNANSWERED = (S.AWAITING_PAYMENT, S.CHECKING)
_IN_TRANSIT = (S.QUEUED, S.SENT, S.SEND_ERROR, S.ACCEPTED, S.ANSWERED, S.ANSWER_ERROR)
WITH_THE_SPI = (*_IN_TRANSIT, S.MESSAGE_REFUSED, S.UNCONFIRMED_REJECTION)
_FOR_OPERATORS = (S.ORPHAN, S.DISPUTED)

# fmt: off
TRANSITIONS: tuple[tuple[tuple[Status, ...], Trigger, Status], ...] = (
    # From                                Trigger                  To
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

    ((S.NEW,),                            T.RECEIVED_EARLY,        S.AWAITING_PAYMENT),
    ((S.NEW, S.AWAITING_PAYMENT),         T.RECEIVED,              S.CHECKING),
    ((S.CHECKING,),                       T.CREDIT_ACCEPTED,       S.ACCEPTED),
    ((S.ACCEPTED, S.ANSWER_ERROR),        T.POSTED,                S.ANSWERED),
    ((S.ACCEPTED,),                       T.SEND_FAILED,           S.ANSWER_ERROR),

    ((S.NEW, *UNANSWERED),                T.REFUSED_HERE,          S.REJECTED),
    (_IN_TRANSIT,                         T.MESSAGE_REFUSED,       S.MESSAGE_REFUSED),
    ((*_IN_TRANSIT, S.MESSAGE_REFUSED),   T.DOUBTFUL_REJECTION,    S.UNCONFIRMED_REJECTION),
    ((*WITH_THE_SPI, *UNANSWERED),        T.SETTLED_BY_SPI,        S.SETTLED),
    ((*WITH_THE_SPI, *UNANSWERED),        T.REJECTED_BY_SPI,       S.REJECTED),
    (WITH_THE_SPI,                        T.NOT_FOUND,             S.REJECTED),

    ((S.NEW,),                            T.IMPORTED_SENT,         S.SENT),
    ((S.NEW,),                            T.IMPORTED_ANSWERED,     S.ANSWERED),
    ((S.NEW,),                            T.IMPORTED_SETTLED,      S.SETTLED),
    ((S.NEW,),                            T.IMPORTED_REJECTED,     S.REJECTED),
    ((S.NEW, S.DISPUTED),                 T.DISCOVERED,            S.ORPHAN),
    ((*WITH_THE_SPI, *_FOR_OPERATORS),    T.SETTLED_BY_OPERATORS,  S.SETTLED),
    ((*WITH_THE_SPI, *_FOR_OPERATORS),    T.REJECTED_BY_OPERATORS, S.REJECTED),
)
# fmt: on

_NEXT = {(source, trigger): target for sources, trigger, target in TRANSITIONS for source in sources}


def after(status: Status, trigger: Trigger) -> Status | None:
    return _NEXT.get((status, trigger))
