"""The sandbox's OpenID Connect provider. It has no passwords: one click signs in as any of its operators."""

import secrets
import time
from base64 import urlsafe_b64encode
from hashlib import sha256
from urllib.parse import urlencode

from aiohttp import web
from joserfc import jwt
from joserfc.jwk import KeySet, RSAKey

from cabine.agents.contracts.actions import ROLES

CLIENT_ID = "cabine"
_ACTING_ROLES = [role for role in ROLES if role != "view"]
OPERATORS = {"operator": _ACTING_ROLES, "second-operator": _ACTING_ROLES, "viewer": ["view"]}
_BUTTONS = " ".join(
    f'<button name="sub" value="{name}" style="font: inherit; padding: 1ex 2ex">{name}</button>' for name in OPERATORS
)
_PAGE = f"""<!doctype html><html lang="en"><title>Cabine sandbox</title><link rel="icon" href="data:,">
<body style="font: 16px system-ui; text-align: center; margin-top: 20vh"><h1>Sign in to the sandbox as</h1>
<form method="post">{_BUTTONS}</form>"""


class Provider:
    def __init__(self, issuer: str, callback_url: str) -> None:
        self._issuer = issuer
        self._callback_url = callback_url
        self._key = RSAKey.generate_key(2048, auto_kid=True)
        # The subject, nonce and PKCE challenge of each code that is yet to be used.
        self._codes: dict[str, tuple[str, str, str]] = {}

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/.well-known/openid-configuration", self._describe),
            web.get("/keys", self._keys),
            web.route("*", "/authorize", self._authorize),
            web.post("/token", self._token),
        ]

    async def _describe(self, request: web.Request) -> web.Response:
        paths = {"issuer": "", "authorization_endpoint": "/authorize", "token_endpoint": "/token", "jwks_uri": "/keys"}
        urls = {name: self._issuer + path for name, path in paths.items()}
        return web.json_response(urls | {"id_token_signing_alg_values_supported": ["RS256"]})

    async def _keys(self, request: web.Request) -> web.Response:
        return web.json_response(KeySet([self._key]).as_dict(private=False))

    async def _authorize(self, request: web.Request) -> web.Response:
        query = request.query
        if query.get("redirect_uri") != self._callback_url or not query.keys() >= {"state", "nonce", "code_challenge"}:
            raise web.HTTPBadRequest(text="Sign in from the console.")
        if request.method != "POST":
            return web.Response(text=_PAGE, content_type="text/html")
        code = secrets.token_hex(16)
        self._codes[code] = str((await request.post())["sub"]), query["nonce"], query["code_challenge"]
        raise web.HTTPSeeOther(f"{self._callback_url}?{urlencode({'code': code, 'state': query['state']})}")

    async def _token(self, request: web.Request) -> web.Response:
        form = await request.post()
        subject, nonce, challenge = self._codes.pop(str(form.get("code")), ("", "", ""))
        digest = sha256(str(form.get("code_verifier")).encode()).digest()
        if urlsafe_b64encode(digest).decode().rstrip("=") != challenge:
            return web.json_response({"error": "invalid_grant"}, status=400)
        now = int(time.time())
        claims = {"iss": self._issuer, "sub": subject, "aud": CLIENT_ID, "nonce": nonce, "iat": now, "exp": now + 300}
        id_token = jwt.encode({"alg": "RS256", "kid": self._key.kid}, claims, self._key)
        return web.json_response({"access_token": secrets.token_hex(16), "token_type": "Bearer", "id_token": id_token})
