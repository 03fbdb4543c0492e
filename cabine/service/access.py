"""Who is asking, and the ways in which they can be refused."""

from dataclasses import dataclass, field
from hashlib import sha256

from itsdangerous import BadData, URLSafeTimedSerializer

from cabine.config.settings import ApiSettings, Settings
from cabine.errors import UserError

SESSION_S = 8 * 3600


class Problem(Exception):
    """An RFC 9457 problem. `name` is a stable word, and `field` the part of the request at fault."""

    def __init__(self, status: int, name: str, detail: str, field: str | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.name = name
        self.field = field


@dataclass(frozen=True)
class Principal:
    """An operator, or a core."""

    name: str
    # By the lane's ISPB. A core has the one role `client`, in its own lane.
    roles: dict[str, list[str]] = field(default_factory=dict)
    client_id: str | None = None
    # The indirect participant that a core is confined to.
    participant: str | None = None

    def has(self, ispb: str, *roles: str) -> bool:
        """Whether it has any of the roles in that lane. Any operator's role includes viewing."""
        held = self.roles.get(ispb, [])
        is_operator = bool(held) and not self.client_id
        return any(role in held or (role == "view" and is_operator) for role in roles)

    def require(self, ispb: str, *roles: str) -> None:
        if not self.has(ispb, *roles):
            raise Problem(403, "forbidden", f"This takes the role {' or '.join(roles)} in the lane.")


class Principals:
    """Everyone who may use the API. Roles are looked up on each request, so a token outlives no change of settings."""

    def __init__(self, settings: Settings, api: ApiSettings) -> None:
        self._operators = {
            each.subject: Principal(
                name, {ispb: list(roles) for ispb, roles in each.roles.items() if ispb in settings.lanes}
            )
            for name, each in settings.operators.items()
        }
        # By the SHA-256 of each API key.
        self._clients: dict[bytes, Principal] = {}
        self._lanes = settings.lanes
        self._tokens = URLSafeTimedSerializer(
            api.session_key.read_key(), salt="api token", signer_kwargs={"digest_method": sha256}
        )

    def admit_cores_of(self, ispb: str) -> None:
        """Reads a lane's API keys. One that two cores share is then good for neither."""
        for name, client in self._lanes[ispb].clients.items():
            core = Principal(f"client:{name}", {ispb: ["client"]}, client_id=name, participant=client.participant)
            for secret in client.api_keys:
                digest = sha256(secret.read_key()).digest()
                if self._clients.setdefault(digest, core) != core:
                    self._clients[digest] = Principal("a key that two cores share")
                    raise UserError("two of the settings' `api_keys` are the same: each core needs a key of its own")

    def operator(self, subject: str | None) -> Principal | None:
        return self._operators.get(subject or "")

    def issue_token(self, subject: str) -> str:
        return self._tokens.dumps(subject)

    def bearer(self, authorization: str) -> Principal:
        """Whoever an Authorization header proves to be calling."""
        scheme, _, token = authorization.partition(" ")
        found = self._clients.get(sha256(token.encode()).digest())
        try:
            found = found or self.operator(self._tokens.loads(token, max_age=SESSION_S))
        except BadData:
            found = None
        if found is None or scheme.lower() != "bearer":
            raise Problem(401, "unauthenticated", "Send a core's API key, or an operator's token, as a bearer token.")
        return found
