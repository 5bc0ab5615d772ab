"""The web server that a browser's pages are loaded from. It listens on loopback alone."""

import secrets
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

HOST = "127.0.0.1"

_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".wasm": "application/wasm",
}
#: A page may run what this server gives it, and can ask no other server for anything.
_POLICY = "default-src 'self' blob: data: 'unsafe-inline' 'unsafe-eval'; form-action 'none'"


class Site(ThreadingHTTPServer):
    """Serves what is in ``routes`` and nothing else, under an address that cannot be guessed."""

    def __init__(self) -> None:
        super().__init__((HOST, 0), _Handler)
        self.prefix = f"/{secrets.token_urlsafe()}/"
        self.url = f"http://{HOST}:{self.server_address[1]}{self.prefix}"
        #: Files or bytes by their path below ``url``. A page may PUT new bytes where bytes are.
        self.routes: dict[str, Path | bytes] = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: Site
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # A tab that closes drops its connections.
            super().handle()

    def do_GET(self) -> None:
        content = self.server.routes.get(self._route)
        if isinstance(content, bytes):
            self._head(len(content))
            self.wfile.write(content)
        elif content and content.is_file():
            with content.open("rb") as file:
                self._head(content.stat().st_size)
                self.connection.sendfile(file)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_PUT(self) -> None:
        if isinstance(self.server.routes.get(self._route), bytes):
            self.server.routes[self._route] = self.rfile.read(int(self.headers["Content-Length"]))
            self._head(0)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def log_message(self, format: str, *arguments: object) -> None:
        pass

    @property
    def _route(self) -> str:
        prefix = self.server.prefix
        return unquote(self.path.removeprefix(prefix)) if self.path.startswith(prefix) else ""

    def _head(self, size: int) -> None:
        self.send_response(HTTPStatus.OK)
        kind = _TYPES.get(PurePosixPath(self._route).suffix, "application/octet-stream")
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(size))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Content-Security-Policy", _POLICY)
        self.end_headers()
