"""An OpenID Connect provider for what oidc-provider-mock lacks: a public client with PKCE, and
ID tokens that are renewed. Each refresh token works once, and each ID token is about to expire.
"""

import base64
import hashlib
import json
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey

key = ECKey.generate_key("P-256")
state = {"renewals": 0}


def tokens():
    state["renewals"] += 1
    # The command line renews a token that has less than ten seconds left.
    claims = {"iss": issuer, "aud": "muster", "sub": "ann", "exp": int(time.time()) + 9}
    return {
        "id_token": jwt.encode(
            {"alg": "ES256"}, claims | {"nonce": state["nonce"]}, key
        ),
        "refresh_token": str(state["renewals"]),
    }


class Provider(BaseHTTPRequestHandler):
    def answer(self, status, body, location=""):
        self.send_response(status)
        self.send_header("location", location)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        url = urlsplit(self.path)
        if url.path == "/authorize":
            state.update(parse_qsl(url.query))
            query = urlencode({"code": "c", "state": state["state"]})
            self.answer(302, {}, f"{state['redirect_uri']}?{query}")
        elif url.path == "/keys":
            self.answer(200, {"keys": [key.as_dict(private=False)]})
        else:
            endpoints = {
                "authorization_endpoint": f"{issuer}/authorize",
                "token_endpoint": f"{issuer}/token",
                "jwks_uri": f"{issuer}/keys",
            }
            self.answer(200, {"issuer": issuer} | endpoints)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        form = dict(parse_qsl(body.decode()))
        digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
        challenge = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        is_renewal = form.get("refresh_token") == str(state["renewals"]) != "3"
        if challenge == state["code_challenge"] or is_renewal:
            self.answer(200, tokens())
        else:
            self.answer(400, {"error": "invalid_grant"})


server = HTTPServer(("127.0.0.1", 0), Provider)
issuer = f"http://127.0.0.1:{server.server_port}"
print(f"running on {issuer} ", file=sys.stderr)
server.serve_forever()
