"""Somebody's HTTP service, for gates and notifiers to call."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes
    # What it was answered with.
    status: int


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.status, self.answer, self.answer_headers = [], 200, "", {}
        # A request is answered only while this is set.
        self.is_answering = threading.Event()
        self.is_answering.set()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def accepted(self):
        return [json.loads(each.body) for each in self.requests if each.status == 200 and each.body]

    def close(self):
        self.is_answering.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = server.status, (server.answer(body) if callable(server.answer) else server.answer).encode()
        server.requests.append(Request(self.command, self.path, dict(self.headers), body, status))
        server.is_answering.wait()
        self.send_response(status)
        for name, value in {"Content-Length": len(answer), **server.answer_headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    do_POST = do_GET

    def log_message(self, *_):
        pass
