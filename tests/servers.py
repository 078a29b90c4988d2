"""HTTP servers on loopback that answer as a test tells them to."""

import threading
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.server.requests.append((self.command, self.path, str(self.headers).lower()))
        self.server.answer(self)

    do_GET = do_HEAD = do_PUT = do_POST = answer

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        usual = {
            "Content-Length": len(body),
            "ETag": '"1"',
            "Last-Modified": formatdate(0, usegmt=True),
        }
        for name, value in (usual | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def reply_with_file(self, path):
        body = Path(path).read_bytes()
        if "Range" not in self.headers:
            return self.reply(200, body)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        return self.reply(
            206, body[first : last + 1], Content_Range=f"bytes {first}-{last}/{len(body)}"
        )

    def log_message(self, *_):
        pass


@contextmanager
def serving(answer):
    """Gives a server with its `url`, its `requests` so far, and an `answer` that may be changed."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answer, server.requests = answer, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
