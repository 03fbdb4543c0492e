"""Signing operators in with OpenID Connect. Authlib checks the state, the nonce, PKCE and the ID token."""

import secrets
import time

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from cabine.config.settings import ApiSettings
from cabine.config.tls import Tls
from cabine.service.access import SESSION_S, Principal, Principals, Problem


class SignIn:
    def __init__(self, api: ApiSettings, principals: Principals) -> None:
        self._principals = principals
        self._callback_url = api.public_url + "/console/callback"
        oidc = api.oidc
        self._provider = OAuth().register(
            "provider",
            client_id=oidc.client_id,
            client_secret=oidc.client_secret.read().decode(),
            server_metadata_url=oidc.issuer.rstrip("/") + "/.well-known/openid-configuration",
            client_kwargs={
                "scope": "openid",
                "code_challenge_method": "S256",
                "verify": Tls("api.oidc", oidc.ca, pair=None).context,
                "trust_env": False,
            },
        )

    def operator(self, request: Request) -> Principal | None:
        """Who is signed in. A session ends a fixed time after signing in, however much it is used."""
        is_fresh = time.time() - request.session.get("since", 0) < SESSION_S
        return self._principals.operator(request.session.get("subject")) if is_fresh else None

    async def begin(self, request: Request) -> Response:
        try:
            response: Response = await self._provider.authorize_redirect(request, self._callback_url)
        except Exception as error:
            raise Problem(
                503, "no_provider", f"The identity provider did not answer: {type(error).__name__}."
            ) from None
        return response

    async def finish(self, request: Request) -> Response:
        try:
            subject = (await self._provider.authorize_access_token(request))["userinfo"]["sub"]
        except AuthlibBaseError, KeyError:
            raise Problem(401, "unauthenticated", "The identity provider did not sign you in.") from None
        if self._principals.operator(subject) is None:
            raise Problem(403, "forbidden", f"No operator in the settings has the subject {subject}.")
        request.session.clear()
        request.session.update(subject=subject, since=int(time.time()), csrf=secrets.token_hex(16))
        return RedirectResponse("/console/", 303)
