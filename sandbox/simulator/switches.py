"""How the simulator behaves where BCB's own behaviour is not known, and the faults that it can be told to have."""

from typing import Literal

from msgspec import Struct


class Switches(Struct, forbid_unknown_fields=True):
    # Open points of the protocol. The cabine must be right under every setting of these.
    resent_message: Literal["replay", "refuse"] = "replay"
    duplicate_while_pending: Literal["ignore", "reject", "refuse"] = "ignore"
    same_id_other_content: Literal["reject", "refuse"] = "reject"
    query_in_flight: Literal["info", "not_found", "ignore"] = "info"
    query_after_rejection: Literal["info", "not_found"] = "info"
    no_such_entry_reason: str = "Erro no processamento do SPI"
    no_such_entry_text: str = "Não existe lançamento com o identificador da operação solicitado"
    # What an admi.002 puts before a PI-ResourceId that it cites.
    resource_id_prefix: Literal["R", ""] = "R"
    confirms_receivers_rejection: bool = True
    too_many_parts_status: Literal[400, 413] = 400
    max_body_bytes: int = 4 * 1024 * 1024
    long_poll_ms: int = 1000
    idle_stream_ms: int = 20_000
    redelivery_ms: int = 3000
    old_pull_next: Literal["replay", "gone"] = "replay"
    transactions_per_message: int = 10
    statement_path: str = "/api/v1/download/{ispb}/extrato/{name}.zip"
    # If false, the path's `.zip` is left off.
    statement_zip_suffix: bool = True
    # The headings of an entry's id, amount and side.
    statement_columns: tuple[str, str, str] = ("idFimAFim", "valor", "creditoOuDebito")
    empty_statement_has_header: bool = True
    statement_lists_remuneration: bool = True

    # The SPI's own limits.
    limit_ms: int = 40_000
    secondary_limit_ms: int = 45 * 60_000
    bucket_capacity: float = 3750
    bucket_refill_per_second: float = 750

    # Faults.
    down: bool = False
    down_for: tuple[str, ...] = ()
    arq_down: bool = False
    # Of the POSTs that it stores, every so many get no answer.
    lose_every_nth_201: int = 0
    deliver_twice: bool = False
    late_answer_ms: int = 60_000
    refuse_next_messages: int = 0
    refuse_by: Literal["message_id", "resource_id"] = "message_id"
    network_delay_ms: int = 0
