import re
import tomllib
from datetime import date
from pathlib import Path

import pytest
import tomli_w

from cabine.client import OrderSigner
from cabine.config import settings, stages
from cabine.errors import UserError
from cabine.pix.policy import Timing
from cabine.pix.transfers import Payment
from cabine.sandbox.system import merged
from cabine.schemas import orders

EXAMPLE = Path("examples/cabine.toml")
ISPB = "12345678"


def load(folder, lane=None, **top):
    document = merged(tomllib.loads(EXAMPLE.read_text()), top | {"lanes": {ISPB: lane or {}}})
    (folder / "cabine.toml").write_text(tomli_w.dumps(document), encoding="utf-8-sig", newline="\r\n")
    return settings.load(folder / "cabine.toml")


def test_the_example_loads_with_safe_defaults_and_paths_from_its_own_folder(tmp_path):
    loaded = load(tmp_path, {"catalog": "xsd"})
    lane_settings = loaded.lanes[ISPB]
    assert lane_settings.timing.resolved() == Timing()
    assert lane_settings.catalog == tmp_path / "xsd"
    assert loaded.kafka.replicas == 3


@pytest.mark.parametrize(
    ("lane", "message"),
    [
        ({"credit_check": None}, "accept_every_credit = true"),
        ({"accept_every_credit": True}, "not both"),
        ({"credit_check": {"url": "http://127.0.0.1/"}}, "credit_check.url"),
        ({"catalog": None}, "BCB's XSDs"),
        ({"partitons": 2}, "unknown field `partitons`"),
        ({"timing": {"stuck_after": 50}}, 'such as "500ms"'),
        ({"timing": {"retention": "30d"}}, "90 days"),
        ({"retention": {"events": "99d"}}, "`retention.events` must be at least 100d"),
        ({"retention": {"archive": "1d"}}, "`retention.archive` must be at least 30d"),
        ({"timing": {"spi_limit": "4s"}}, "only in the sandbox"),
        ({"controls": None}, "pay_without_cap = true"),
        ({"controls": {"brake": {"caps": [{"window_seconds": 60, "count": 5}]}}}, "pay_without_cap = true"),
        ({"controls": {"brake": {"caps": [{"window_seconds": 60}]}}}, "a cap needs `amount_cents`, `count` or both"),
        ({"controls": {"rules": [{"name": "a", "minimum_cents": 2, "maximum_cents": 1}]}}, "above its `maximum_cents`"),
        ({"seal": {"active": "absent"}}, "not one of `keys`"),
    ],
)
def test_an_unsafe_or_mistyped_setting_is_refused_by_name(tmp_path, lane, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load(tmp_path, lane)


def test_a_lane_may_say_in_so_many_words_that_it_accepts_every_credit(tmp_path):
    loaded = load(tmp_path, {"credit_check": None, "accept_every_credit": True})
    assert not stages.policy(loaded, ISPB).validators


def test_a_lane_may_say_in_so_many_words_that_it_pays_without_a_cap(tmp_path):
    assert stages.policy(load(tmp_path), ISPB).needs_cap
    assert not stages.policy(load(tmp_path, {"controls": None, "pay_without_cap": True}), ISPB).needs_cap


def test_a_lane_adds_holidays_as_dates(tmp_path):
    loaded = load(tmp_path, {"controls": {"holidays": [date(2027, 1, 25), "2027-07-09"]}})
    assert loaded.lanes[ISPB].controls.holidays == [date(2027, 1, 25), date(2027, 7, 9)]


def test_the_sandbox_flag_cannot_be_used_against_a_real_icom(tmp_path):
    with pytest.raises(UserError, match="not on loopback"):
        load(tmp_path, {"icom": {"url": "https://icom.example"}}, sandbox=True)


def test_a_secret_comes_from_a_file_or_the_environment_and_is_never_shown(tmp_path, monkeypatch):
    (tmp_path / "key").write_text("s" * 32 + "\n")
    monkeypatch.setenv("SHORT", "hunter2")
    assert settings.Secret(file=tmp_path / "key").read_key() == b"s" * 32
    for name, message in (("SHORT", "under 32 bytes"), ("ABSENT", "is not set")):
        with pytest.raises(UserError, match=message) as error:
            settings.Secret(env=name).read_key()
        assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("kafka", "permission"), [({"sasl": None}, "allow_plaintext"), ({"replicas": 1}, "allow_unreplicated")]
)
def test_an_unsafe_kafka_is_refused_unless_it_is_asked_for_by_name(tmp_path, kafka, permission):
    with pytest.raises(UserError, match=f"kafka.{permission} = true"):
        load(tmp_path, kafka=kafka)
    assert getattr(load(tmp_path, kafka=kafka | {permission: True}).kafka, permission)


@pytest.mark.parametrize(
    ("lane", "place"),
    [
        ({"partitons": 2}, f"`$.lanes.{ISPB}`"),
        (
            {"clients": {"other": {"keys": {"a": {"env": "A"}, "b": {"fiel": "b"}}}}},
            f"`$.lanes.{ISPB}.clients.other.keys.b`",
        ),
        ({"signing": [{"certificate": 1}]}, f"`$.lanes.{ISPB}.signing[0].certificate`"),
        ({"icom": {"versions": {"pacs.008": "9.9"}}}, f"`$.lanes.{ISPB}.icom`"),
    ],
)
def test_config_check_names_the_lane_at_fault_with_no_kafka_and_no_secret(tmp_path, cabine, lane, place):
    document = tomllib.loads(EXAMPLE.read_text())
    document["lanes"] = {"00000001": document["lanes"][ISPB]} | document["lanes"]
    (tmp_path / "cabine.toml").write_text(tomli_w.dumps(merged(document, {"lanes": {ISPB: lane}})))
    status, [result] = cabine("config", "check", tmp_path / "cabine.toml")
    assert status == 2
    assert result["error"].endswith(place)


def test_config_check_passes_the_example(cabine):
    assert cabine("config", "check", EXAMPLE) == (0, [{"lanes": [ISPB]}])


def test_validators_and_a_clients_key_follow_what_is_said_and_not_the_files_order(tmp_path, monkeypatch):
    url = {"url": "https://127.0.0.1/"}
    core = {"keys": {"2027a": None, "10": {"env": "KEY"}, "9": {"env": "ABSENT"}}, "active": "10"}
    loaded = load(
        tmp_path, {"validators": {"a": url | {"order": 2}, "b": url | {"order": 1}}, "clients": {"core": core}}
    )
    assert [each.name for each in stages.policy(loaded, ISPB).validators] == ["b", "a", "credit check"]
    monkeypatch.setenv("KEY", "k" * 32)
    assert (orders.KEY_HEADER, b"10") in OrderSigner(loaded, ISPB, "core").signed("a", Payment(1), 0).headers
    with pytest.raises(UserError, match="each needs one of its own"):
        load(tmp_path, {"validators": {"a": url | {"order": 1}, "b": url}})
