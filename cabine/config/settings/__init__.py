"""The settings file: its shape, its defaults, and what makes one unsafe. docs/settings.md describes each key."""

from cabine.config.settings.api import ApiSettings, OidcSettings, OperatorSettings
from cabine.config.settings.bank import AntifraudSettings, EndpointSettings, NotifySettings, ValidatorSettings
from cabine.config.settings.icom import (
    BucketSettings,
    HsmSettings,
    IcomSettings,
    SecondarySettings,
    SendRate,
    SigningSettings,
    StatementSettings,
)
from cabine.config.settings.kafka import KafkaSettings, OAuthSettings, RegistrySettings, SaslSettings
from cabine.config.settings.lane import ClientSettings, ContaPiSettings, LaneSettings, SealSettings, TimingSettings
from cabine.config.settings.loading import Settings, load
from cabine.config.settings.values import Duration, KeyPair, Secret, Section

__all__ = [
    "AntifraudSettings",
    "ApiSettings",
    "BucketSettings",
    "ClientSettings",
    "ContaPiSettings",
    "Duration",
    "EndpointSettings",
    "HsmSettings",
    "IcomSettings",
    "KafkaSettings",
    "KeyPair",
    "LaneSettings",
    "NotifySettings",
    "OAuthSettings",
    "OidcSettings",
    "OperatorSettings",
    "RegistrySettings",
    "SaslSettings",
    "SealSettings",
    "SecondarySettings",
    "Secret",
    "Section",
    "SendRate",
    "Settings",
    "SigningSettings",
    "StatementSettings",
    "TimingSettings",
    "ValidatorSettings",
    "load",
]
