"""A provider on loopback that speaks all four APIs, and answers 400 where the real ones would.

with MockProvider(Answer(Call("add", {"a": 1})), Answer("Done.")) as provider:
    agent = Agent("a", model=provider.model("anthropic"), tools=[add])
"""

import json
import re
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import attrs

from tests.providers import rules, wire
from tests.providers.wire import Answer, Call, Think
from treadle.models import AnthropicMessages, Gemini, OpenAIChat, OpenAIResponses

__all__ = ["APIS", "Answer", "Broken", "Call", "Drip", "MockProvider", "Raw", "Think", "events"]

APIS = {
    "openai": (OpenAIChat, "gpt-5", "/v1"),
    "openai-responses": (OpenAIResponses, "gpt-5", "/v1"),
    "anthropic": (AnthropicMessages, "claude-sonnet-4-5", ""),
    "gemini": (Gemini, "gemini-3.5-flash", ""),
}
_ROUTES = {
    "/chat/completions$": (rules.check_chat, wire.chat_body, wire.chat_events),
    "/responses$": (rules.check_responses, wire.responses_body, wire.responses_events),
    "/v1/messages$|rawPredict$|/invoke(-with-response-stream)?$": (
        rules.check_messages,
        wire.messages_body,
        wire.messages_events,
    ),
    ":generateContent$|:streamGenerateContent$": (
        rules.check_gemini,
        wire.gemini_body,
        wire.gemini_events,
    ),
}


@attrs.frozen
class Raw:
    """A response as it is. `drop` closes the connection before the promised end of the body."""

    body: object
    status: int = 200
    headers: dict = attrs.Factory(dict)
    content_type: str = "application/json"
    drop: bool = False


@attrs.frozen
class Broken:
    """The first half of an answer. Then come the `then` events and a tidy end, or a `drop`."""

    answer: Answer
    then: tuple = ()
    drop: bool = False


@attrs.frozen
class Drip:
    """A response that comes in `pieces`, each `every` seconds after the one before."""

    pieces: object
    content_type: str = "text/event-stream"
    every: float = 0.01


def events(*items):
    return Raw(wire.sse(items), content_type="text/event-stream")


class MockProvider:
    """Gives the steps of `script` in turn. A step may be a function of the request's body.

    `paths`, `bodies` and `headers` are every request's, and `refusals` says why any got a 400.
    With `binds`, signed reasoning is valid only under the instructions that it was made with.
    """

    def __init__(self, *script, binds=False, tls=None):
        self.script, self.binds = list(script), binds
        self.bodies, self.headers, self.refusals, self.connections = [], [], [], []
        self.paths = []
        self.hung_up = threading.Semaphore(0)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.002,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def model(self, api, name=None, **options):
        make, default_name, path = APIS[api]
        options = {"api_key": "test-key-123456789", "base_url": self.url + path} | options
        return make(name or default_name, **options)

    def respond(self, path, body):
        path, _, query = path.partition("?")
        check, render, to_events = next(
            route for ending, route in _ROUTES.items() if re.search(ending, path, re.I)
        )
        if named := re.search(r"/models?/(.+)[:/][\w-]+$", path):  # Google's and Amazon's way
            body = {"model": named[1], "stream": "alt=sse" in query} | body
            body.pop("anthropic_version", None)
        system = body.get("instructions") or [block["text"] for block in body.get("system", ())]
        prefix = str(system or body.get("systemInstruction")) if self.binds else ""
        try:
            check(body, prefix)
            rules.need(self.script, "The mock's script has no more steps")
        except (rules.Refused, LookupError, TypeError) as error:
            self.refusals.append(repr(error))
            return Raw({"error": {"type": "invalid_request_error", "message": str(error)}}, 400)
        step = self.script.pop(0)
        step = step(body) if callable(step) else step
        if isinstance(step, Raw | Drip):
            return step
        if isinstance(step, Answer):
            whole = render(step, prefix)
            return events(*to_events(whole)) if body.get("stream") else Raw(whole)
        whole = render(step.answer, prefix)
        if not body.get("stream"):
            return Raw(json.dumps(whole)[:50], drop=step.drop)
        items = list(to_events(whole))
        return attrs.evolve(events(*items[: len(items) // 2], *step.then), drop=step.drop)


class _Server(ThreadingHTTPServer):
    request_queue_size = 64  # past the default of five, a client waits a second to connect


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.server.provider.connections.append(self.client_address)
        try:
            super().handle()
        except ConnectionError:
            pass  # the client was cancelled, or gave up
        finally:
            self.server.provider.hung_up.release()

    def do_POST(self):
        provider = self.server.provider
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        provider.paths.append(self.path)
        provider.bodies.append(body)
        provider.headers.append(self.headers)
        if self.headers["content-type"] != "application/json":
            raw = Raw({"error": {"message": "The body must be JSON"}}, 415)
        else:
            raw = provider.respond(self.path, body)
        if isinstance(raw, Drip):
            self._drip(raw)
        else:
            self._send(raw)

    def _drip(self, drip):
        self.send_response(200)
        self.send_header("content-type", drip.content_type)
        self.end_headers()
        self.close_connection = True
        for piece in drip.pieces:
            self.wfile.write(piece.encode())
            time.sleep(drip.every)

    def _send(self, raw):
        data = raw.body
        if not isinstance(data, bytes):
            data = (data if isinstance(data, str) else json.dumps(data)).encode()
        self.send_response(raw.status)
        length = len(data) + raw.drop
        headers = {"content-type": raw.content_type, "content-length": length} | raw.headers
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)
        self.close_connection = raw.drop

    def log_message(self, *arguments):
        pass
