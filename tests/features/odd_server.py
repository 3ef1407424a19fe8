"""An MCP server that misbehaves on request: a program on stdio, or a thread on loopback.

It is written without the SDK, so that it starts at once and can break the protocol.
"""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANYTHING = {"type": "object"}
READ_ONLY = {"readOnlyHint": True}
TOOLS = [
    {"name": "echo", "inputSchema": {**ANYTHING, "properties": {"ctx": {"type": "string"}}}},
    {"name": "pid", "inputSchema": ANYTHING, "annotations": READ_ONLY},
    {"name": "variable", "inputSchema": ANYTHING, "annotations": READ_ONLY},
    {"name": "die_reading", "inputSchema": ANYTHING, "annotations": READ_ONLY},
    {"name": "files/read.all", "inputSchema": ANYTHING},
    {"name": "n" * 100, "inputSchema": ANYTHING},
    *(
        {"name": name, "inputSchema": ANYTHING}
        for name in ("fail", "refuse", "die", "hang", "media", "structured", "garble")
    ),
    *({"name": name, "inputSchema": ANYTHING} for name in ("reply", "查询", "删除", "a.b", "a_b")),
]
MEDIA = [
    {"type": "text", "text": "Here."},
    {"type": "image", "data": "iVBORw==", "mimeType": "image/png"},
    {"type": "resource", "resource": {"uri": "file:///../x", "blob": "AAE="}},
    {"type": "resource", "resource": {"uri": "file:///notes", "text": "a note"}},
    {"type": "resource_link", "uri": "file:///more", "name": "more"},
    {"type": "audio", "data": "A", "mimeType": "audio/wav"},
]


def text(value, **more):
    return {"result": {"content": [{"type": "text", "text": str(value)}], **more}}


def call(name, arguments):
    if name.startswith("die"):
        print("out of memory", file=sys.stderr, flush=True)
        os._exit(1)
    return {
        "pid": text(os.getpid()),
        "variable": text(os.environ.get(arguments.get("name", ""))),
        "fail": text("No such file.", isError=True),
        "refuse": {"error": {"code": -32602, "message": "Wrong parameters"}},
        "hang": None,
        "media": {"result": {"content": MEDIA}},
        "structured": {"result": {"content": [], "structuredContent": {"n": 1}}},
        "garble": {"result": {"content": 7}},
        "reply": arguments,
    }.get(name, text(f"{name} {json.dumps(arguments)}"))


def respond(message):
    method, params = message.get("method"), message.get("params", {})
    if "id" not in message:
        return None
    if method == "initialize":
        info = {"serverInfo": {"name": "odd", "version": "1"}, "capabilities": {"tools": {}}}
        body = {"result": {"protocolVersion": "2025-06-18", **info}}
    elif method == "tools/list" and "cursor" in params:
        body = {"result": {"tools": TOOLS[2:]}}
    elif method == "tools/list":
        body = {"result": {"tools": TOOLS[:2], "nextCursor": "2"}}
    elif method == "tools/call":
        body = call(params["name"], params.get("arguments", {}))
    else:
        body = {"error": {"code": -32601, "message": "Method not found"}}
    return body and {"jsonrpc": "2.0", "id": message["id"], **body}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        message = self.message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if server.token and self.headers["Authorization"] != f"Bearer {server.token}":
            return self.send(401)
        if self.headers["Mcp-Session-Id"] not in (None, server.session):
            return self.send(404)
        if message.get("method") == "tools/call":
            server.calls.append(message["params"]["name"])
            if server.fault:
                return server.fault(self)
        body = respond(message)
        self.send(200 if body else 202, json.dumps(body).encode() if body else b"")

    def do_GET(self):
        self.send(405)

    do_DELETE = do_GET

    def send(self, status, body=b"", kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Mcp-Session-Id", self.server.session)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class HTTPServer(ThreadingHTTPServer):
    """`fault(handler)` takes the place of each call's reply."""

    token = fault = None
    session = "first"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.calls, self.url = [], f"http://127.0.0.1:{self.server_port}/mcp"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def refuse_connections(self):
        """Stop listening, but keep the port, so that nobody else is given it."""
        self.shutdown()
        self.socket.close()
        self.socket = type(self.socket)()
        self.server_bind()


if __name__ == "__main__":
    print("Starting, and this line is not JSON.", flush=True)
    for line in sys.stdin:
        if response := respond(json.loads(line)):
            print(json.dumps(response), flush=True)
