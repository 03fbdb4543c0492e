"""`cabine rules`."""

from datetime import datetime
from typing import TYPE_CHECKING

import click

from cabine.cli.common import command, report, with_lane
from cabine.errors import UserError

if TYPE_CHECKING:
    from cabine.config.settings import Settings


@command("explain")
@with_lane
@click.option("--amount", required=True, help="In reais.")
@click.option("--kind", type=click.Choice(["payment", "return"]), default="payment", show_default=True)
@click.option("--user")
@click.option("--group", "groups", multiple=True)
@click.option("--client", default="", help="The source system.")
@click.option("--institution", metavar="ISPB", help="The payer's participant. Default: the lane.")
@click.option("--at", type=click.DateTime(["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M"]), help="In Brasília. Default: now.")
@click.option("--offline", is_flag=True, help="Use the settings' rules, and do not ask Kafka for those in force.")
def explain(
    settings: Settings,
    ispb: str,
    amount: str,
    kind: str,
    user: str | None,
    groups: tuple[str, ...],
    client: str,
    institution: str | None,
    at: datetime | None,
    offline: bool,
) -> None:
    """Show which rule applies to an order, and why the others do not."""
    from cabine.pix import brasilia, time
    from cabine.pix.transfers import Context
    from cabine.tools import explain_rules
    from cabine.tools.order_files import cells

    try:
        amount_cents = cells.reais(amount)
    except ValueError as error:
        raise UserError(f"--amount {error}") from None
    instant = time.from_datetime(at.replace(tzinfo=brasilia.ZONE) if at else datetime.now(brasilia.ZONE))
    controls = settings.lanes[ispb].controls if offline else explain_rules.in_force(settings, ispb)
    found = explain_rules.explain(
        controls,
        kind=kind,
        amount_cents=amount_cents,
        institution=institution or ispb,
        client=client,
        context=Context(user=user, groups=list(groups)),
        at=instant,
    )
    lines = [f"{'>' if each['applies'] else ' '} {each['rule']}: {each['why']}" for each in found["rules"]]
    needs = f", for {found['approvals']} approvals" if found["approvals"] else ""
    report(found, "\n".join([*lines, f"Decision: {found['decision']}{needs}, since {found['why']}."]))


COMMANDS = (click.Group("rules", [explain], help="Understand a lane's alçada rules."),)
