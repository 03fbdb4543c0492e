"""The sandbox's OpenID Connect provider. It has no passwords: one click signs in as any of its operators."""

import logging
import sys

import jinja2
import oidc_provider_mock
from werkzeug.serving import make_server

from sandbox.children import HOST

READY = "the provider is listening"
OPERATORS = {
    "operator": ["operate", "approve", "administer"],
    "second-operator": ["operate", "approve", "administer"],
    "viewer": ["view"],
}
# In place of the library's own page, whose style sheet would have the browser fetch from the internet.
_PAGE = """<!doctype html><html lang="en"><title>Cabine sandbox</title><link rel="icon" href="data:,">
<body style="font: 16px system-ui; text-align: center; margin-top: 20vh"><h1>Sign in to the sandbox as</h1>
<form method="post">{% for name in predefined_users %}
<button name="sub" value="{{ name }}" style="font: inherit; padding: .5rem 1rem">{{ name }}</button>
{% endfor %}</form>"""

if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    app = oidc_provider_mock.app(
        require_nonce=True, user_claims=[oidc_provider_mock.User(sub=name) for name in OPERATORS]
    )
    app.jinja_loader = jinja2.DictLoader(
        {"_base.html": "{% block content %}{% endblock %}", "authorization_form.html": _PAGE}
    )
    server = make_server(HOST, int(sys.argv[1]), app, threaded=True)
    print(READY, flush=True)
    server.serve_forever()
