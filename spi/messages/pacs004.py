"""pacs.004: returns."""

from cabine.pix.transfers import Return
from cabine.spi.layout import AMOUNT, Derived, Field, Fixed, Layout, Many
from cabine.spi.messages.common import GROUP_HEADER, MEMBER, URGENCY, Grouped, MessageType


class Returns(Grouped):
    transactions: list[Return]


_RETURN = Layout(
    Return,
    Field("RtrId", "return_id"),
    Field("OrgnlEndToEndId", "end_to_end_id"),
    Field("RtrdIntrBkSttlmAmt", "amount_cents", AMOUNT),
    Field("SttlmPrty", "priority", URGENCY),
    Fixed("ChrgBr", "SLEV"),
    Field("RtrRsnInf/Rsn/Cd", "return_reason"),
    Field("RtrRsnInf/AddtlInf", "return_reason_text", optional=True),
    Field("OrgnlTxRef/RmtInf/Ustrd", "description", optional=True),
    # Despite the parent's name, these are the return's own payer and receiver: the payment's, reversed.
    Field(f"OrgnlTxRef/DbtrAgt/{MEMBER}", "payer_ispb"),
    Field(f"OrgnlTxRef/CdtrAgt/{MEMBER}", "receiver_ispb"),
)

TYPE = MessageType(
    name="pacs.004",
    root="PmtRtr",
    versions=("1.5",),
    layout=Layout(
        Returns,
        *GROUP_HEADER,
        Derived("GrpHdr/NbOfTxs", lambda values: str(len(values["transactions"]))),
        Fixed("GrpHdr/SttlmInf/SttlmMtd", "CLRG"),
        Many("TxInf", "transactions", _RETURN),
    ),
)
