"""How a process reaches Kafka, and as whom, from its settings."""

from functools import partial

from cabine.config.settings import KafkaSettings, SaslSettings
from cabine.config.tls import Tls
from cabine.errors import UserError
from cabine.streams.cluster import Cluster, OAuth, Sasl, Security

_TOKEN_TIMEOUT_S = 5


def cluster(kafka: KafkaSettings, client_id: str = Cluster.client_id) -> Cluster:
    if not kafka.secure:
        return Cluster(kafka.bootstrap, client_id=client_id)
    security = Security(Tls("kafka", kafka.ca, kafka.tls), sasl=_sasl(kafka.sasl) if kafka.sasl else None)
    return Cluster(kafka.bootstrap, security, client_id)


def _sasl(given: SaslSettings) -> Sasl:
    user = given.user if isinstance(given.user, str) else given.user.read().decode()
    password = given.password.read().decode()
    if given.oauth is None:
        return Sasl(given.mechanism, user, password)
    tls = Tls("kafka.sasl.oauth", given.oauth.ca, pair=None)
    oauth = OAuth(
        token_url=given.oauth.token_url,
        scope=given.oauth.scope,
        extensions=given.oauth.extensions,
        ca_pem=tls.pem.ca,
        fetch_token=partial(_fetch_token, given.oauth.token_url, given.oauth.scope, tls, (user, password)),
    )
    return Sasl(given.mechanism, user, password, oauth)


def _fetch_token(url: str, scope: str | None, tls: Tls, client: tuple[str, str]) -> str:
    """Asks the identity provider for a token, by OAuth's client credentials grant."""
    import httpx

    form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
    try:
        response = httpx.post(
            url, data=form, auth=client, verify=tls.context, trust_env=False, timeout=_TOKEN_TIMEOUT_S
        )
        return str(response.raise_for_status().json()["access_token"])
    except (httpx.HTTPError, ValueError, KeyError) as error:
        raise UserError(f"no token for Kafka came from {url}: {str(error).splitlines()[0]}") from None
