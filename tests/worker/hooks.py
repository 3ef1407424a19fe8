"""A receiver of webhooks on loopback, for tests and the benchmark."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "whsec_dGhpcyBrZXkgc2lnbnMgb25seSB0ZXN0IG5vdGljZXM="


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, address):
        """Senders are cut off on purpose."""


@contextmanager
def receiving(answer):
    """Gives its URL. `answer(path, headers, body)` gives each status, or `None` to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(length := int(self.headers["content-length"]))
            if len(body) == length and (status := answer(self.path, dict(self.headers), body)):
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("location", "/elsewhere")
                    self.end_headers()

        def log_message(self, *_):
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
