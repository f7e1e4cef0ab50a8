"""A server between the proxy and an engine, to record requests and inject faults."""

import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.http import Client


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes


@dataclass
class Front:
    url: str = ""
    requests: list = field(default_factory=list)
    is_gone: bool = False
    fault: object = None
    """Called with each request and its handler. True means that it has dealt with the request."""


def answer(handler, status, body=b"{}", headers=()):
    handler.send_response(status)
    for name, value in headers or [("Content-Type", "application/json")]:
        if name.lower() not in ("content-length", "transfer-encoding", "connection"):
            handler.send_header(name, value)
    handler.send_header("Content-Length", str(len(body)))
    handler.end_headers()
    if handler.command != "HEAD":
        handler.wfile.write(body)
    return True


def hang_up(_, handler):
    handler.close_connection = True
    return True


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, *_):
        """The proxy hangs up on what it no longer needs."""
        if not isinstance(sys.exception(), OSError):
            super().handle_error(*_)


@contextmanager
def in_front_of(engine_url, tls=None, port=0):
    """With no engine, whatever `fault` leaves alone gets an empty 200."""
    front = Front()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle_any(self):
            if front.is_gone:
                self.close_connection = True
                return
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = Request(self.command, self.path, dict(self.headers), body)
            front.requests.append(request)
            if front.fault and front.fault(request, self):
                return
            if engine_url is None:
                answer(self, 200)
                return
            reply = Client(engine_url).send(self.command, self.path, body or None, request.headers)
            answer(self, reply.status, reply.data, reply.headers.items())

        do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = handle_any

        def log_message(self, *_):
            pass

    with _Server(("127.0.0.1", port), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        # By name, as HTTP clients keep no cookies for a bare address.
        front.url = f"{'https' if tls else 'http'}://localhost:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield front
        finally:
            front.is_gone = True
            server.shutdown()
