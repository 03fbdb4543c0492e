"""The keys, certificates and settings with which Cabine reaches the sandbox's counterparties."""

import secrets
from functools import partial
from pathlib import Path
from typing import Any

from cabine.sandbox import counterparties
from cabine.sandbox.authority import Authority
from cabine.sandbox.bank import provider
from cabine.sandbox.servers.children import HOST
from cabine.sandbox.simulator.switches import Switches
from cabine.tools import lane_admin

CLIENT_ID = "core"
GATEWAY = "str-gateway"


def api_settings(folder: Path, plan: counterparties.Plan) -> dict[str, Any]:
    (folder / "session.key").write_text(secrets.token_hex(32))
    secret = {"file": "session.key"}
    oidc = {
        "issuer": f"http://{HOST}:{plan.provider_port}",
        "client_id": provider.CLIENT_ID,
        "client_secret": secret,
    }
    operators = {
        name: {"subject": name, "roles": dict.fromkeys(plan.lanes, roles)} for name, roles in provider.OPERATORS.items()
    }
    return {"api": {"port": plan.api_port, "session_key": secret, "oidc": oidc}, "operators": operators}


def issue_credentials(folder: Path, plan: counterparties.Plan) -> Authority:
    authority = Authority()
    authority.root.save(folder, "ca")
    authority.issue("sandbox").save(folder, "server")
    for name in ("spi-signing", "spi-signing-next"):
        authority.issue("SPI").save(folder, name)
    for ispb in plan.lanes:
        authority.issue(ispb).save(folder, f"{ispb}-tls")
        for name in ("signing", "signing-next"):
            authority.issue(f"{ispb} signing").save(folder, f"{ispb}-{name}")
        for name in ("seal", CLIENT_ID, GATEWAY, "api"):
            (folder / f"{ispb}-{name}.key").write_text(secrets.token_hex(32))
    return authority


def _statement_settings(plan: counterparties.Plan) -> dict[str, str]:
    """Only ARQ's address, unless the simulator has been given a path or headings of its own."""
    switches = plan.switches
    usual = Switches()
    settings = {"url": f"https://{HOST}:{plan.icom_port}"}
    if switches.statement_path != usual.statement_path:
        settings["url"] += switches.statement_path
    if switches.statement_columns != usual.statement_columns:
        settings |= zip(("id_column", "amount_column", "side_column"), switches.statement_columns, strict=True)
    return settings


def lane_settings(ispb: str, plan: counterparties.Plan, antifraud: dict[str, Any] | None) -> dict[str, Any]:
    pair = partial(lane_admin.key_pair, ispb)

    def endpoint(path: str) -> dict[str, Any]:
        return {"url": f"https://{HOST}:{plan.core_port}/{path}", "ca": "ca.pem", "tls": pair("tls")}

    return {
        "antifraud": None if antifraud is None else endpoint("antifraud") | antifraud,
        "catalog": plan.catalog,
        "seal": {"active": "1", "keys": {"1": {"file": f"{ispb}-seal.key"}}, "roles": lane_admin.role_key_files(ispb)},
        "clients": {
            GATEWAY: {"keys": {"1": {"file": f"{ispb}-{GATEWAY}.key"}}},
            CLIENT_ID: {
                "keys": {"1": {"file": f"{ispb}-{CLIENT_ID}.key"}},
                "api_keys": [{"file": f"{ispb}-api.key"}],
            },
        },
        "conta_pi": {"str_gateway": GATEWAY, "statement": _statement_settings(plan)},
        "signing": [pair("signing")],
        "icom": {
            "url": f"https://{HOST}:{plan.icom_port}",
            "secondary": {"url": f"https://{HOST}:{plan.secondary_port}"},
            "ca": "ca.pem",
            "tls": pair("tls"),
            "spi_certificates": ["spi-signing.pem"],
            "bucket_capacity": plan.switches.bucket_capacity,
            "bucket_refill_per_second": plan.switches.bucket_refill_per_second,
        },
        "credit_check": endpoint("credit-check"),
    }
