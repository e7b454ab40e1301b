"""A provider on loopback that a test can make misbehave, and that signs whatever it is asked to."""

import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

_MAKERS = {
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "PS384": lambda: rsa.generate_private_key(65537, 2048),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}


class Key:
    def __init__(self, algorithm="ES256", kid=None):
        self.algorithm, self.id, self.private = algorithm, kid or secrets.token_hex(4), _MAKERS[algorithm]()

    def jwk(self, private=False):
        key = self.private if private else self.private.public_key()
        return jwt.get_algorithm_by_name(self.algorithm).to_jwk(key, as_dict=True) | {"kid": self.id}

    def sign(self, **claims):
        """A claim that is None is left out."""
        claims = {name: value for name, value in ({"exp": time.time() + 3600} | claims).items() if value is not None}
        return jwt.PyJWS().encode(json.dumps(claims).encode(), self.private, self.algorithm, {"kid": self.id})


class Issuer:
    def __init__(self, path="", tls=None):
        self.keys, self.asked, self.status = [Key()], [], 200
        self.answering = threading.Event()
        self.answering.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.issuer, self._server.handle_error = self, lambda *_: None
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        origin = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.url, self.discovery = origin + path, f"{path.rstrip('/')}/.well-known/openid-configuration"
        self.metadata = {"issuer": self.url, "jwks_uri": f"{origin}/keys"}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def token(self, key=None, **claims):
        return (key or self.keys[0]).sign(**{"iss": self.url} | claims)

    def document(self, path):
        return {self.discovery: self.metadata, "/keys": {"keys": [key.jwk() for key in self.keys]}}.get(path)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server.issuer
        issuer.asked.append(self.path)
        issuer.answering.wait(60)
        document = issuer.document(self.path)
        self.send_response(issuer.status if document else 404)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass
