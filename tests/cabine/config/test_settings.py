import re
import tomllib
from datetime import date
from pathlib import Path

import pytest
import tomli_w

from cabine.config import lanes, settings
from cabine.errors import UserError
from cabine.pix.policy import Timing
from cabine.sandbox.system import merged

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
    assert not lanes.policy(loaded, ISPB).validators


def test_a_lane_may_say_in_so_many_words_that_it_pays_without_a_cap(tmp_path):
    assert lanes.policy(load(tmp_path), ISPB).needs_cap
    assert not lanes.policy(load(tmp_path, {"controls": None, "pay_without_cap": True}), ISPB).needs_cap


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
