"""Checks the token on stdin with PyJWT, as a service that knows only the issuer would, and prints its claims.

The arguments are the issuer, the URL that stands in for the issuer's host, and the audience.
"""

import json
import sys
from urllib.parse import urlsplit
from urllib.request import urlopen

import jwt

issuer, stand_in, audience = sys.argv[1:]
token = sys.stdin.read().strip()

with urlopen(stand_in + urlsplit(issuer).path + "/.well-known/openid-configuration", timeout=30) as answer:
    discovery = json.load(answer)
assert discovery["issuer"] == issuer and discovery["jwks_uri"].startswith(issuer)

keys = jwt.PyJWKClient(stand_in + urlsplit(discovery["jwks_uri"]).path)
assert all("d" not in key for key in keys.fetch_data()["keys"]), "a private key is published"
claims = jwt.decode(
    token,
    keys.get_signing_key_from_jwt(token),
    algorithms=discovery["id_token_signing_alg_values_supported"],
    audience=audience,
    issuer=issuer,
    options={"require": discovery["claims_supported"]},
)
print(json.dumps(claims))
