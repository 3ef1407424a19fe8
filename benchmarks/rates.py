"""500 executions at once against a provider that allows 50 requests a second.

    python -m benchmarks.rates [--executions N]

The provider is a process of its own on loopback, reached through `OpenAIChat`. It answers after
200 ms, and past its limit with 429 and `Retry-After: 1`. It exits with 1 if a target is missed.
"""

import argparse
import asyncio
import json
import math
import multiprocessing
import re
import socket
import sys
import time
from collections import deque
from contextlib import contextmanager, suppress

from treadle import Agent, Engine, Rate
from treadle.models import OpenAIChat

ALLOWED = 50  # requests a second
LATENCY = 0.2
REPLY = {
    "choices": [{"finish_reason": "stop", "message": {"role": "assistant", "content": "Done."}}],
    "usage": {"prompt_tokens": 10, "completion_tokens": 2},
}


class Bucket:
    """Holds a second's requests, and refills all the time."""

    def __init__(self):
        self.left, self.at = ALLOWED, time.monotonic()

    def allows(self, now):
        self.left, self.at = min(ALLOWED, self.left + (now - self.at) * ALLOWED), now
        if self.left < 1:
            return False
        self.left -= 1
        return True


class Window:
    """No second, wherever it begins, holds more than is allowed. It forgives no jitter."""

    def __init__(self):
        self.latest = deque([-math.inf] * ALLOWED, ALLOWED)

    def allows(self, now):
        if now - self.latest[0] < 1:
            return False
        self.latest.append(now)
        return True


def serve(listener, limit):
    async def talk(reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                status, reply = "429 Too Many Requests\r\nRetry-After: 1", {"error": "Slow down"}
                if limit.allows(time.monotonic()):
                    await asyncio.sleep(LATENCY)
                    status, reply = "200 OK", REPLY
                body = json.dumps(reply)
                fields = f"Content-Type: application/json\r\nContent-Length: {len(body)}"
                writer.write(f"HTTP/1.1 {status}\r\n{fields}\r\n\r\n{body}".encode())
        writer.close()

    async def main():
        await (await asyncio.start_server(talk, sock=listener, backlog=4096)).serve_forever()

    asyncio.run(main())


@contextmanager
def provider(limit):
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        process = multiprocessing.Process(target=serve, args=(listener, limit), daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            process.terminate()
            process.join()


async def measure(url, per_second, count):
    """How many completed, the time over the ideal one, and the share of requests refused."""
    rates = per_second and {"mock": Rate(requests_per_minute=per_second * 60)}
    engine = Engine(Agent("a", OpenAIChat("mock", base_url=url, api_key="none")), rates=rates)
    await engine.run("Load the SDK and the prices")
    await asyncio.sleep(1)
    began = time.monotonic()
    executions = await asyncio.gather(*(engine.run("Hello") for _ in range(count)))
    seconds = time.monotonic() - began
    completed = sum(each.halt_reason == "completed" for each in executions)
    events = (event for each in executions for event in each.events)
    refused = sum("HTTP 429" in getattr(event, "error", "") for event in events)
    ideal = max(count - ALLOWED, 0) / ALLOWED + LATENCY  # the first second's may all go at once
    return completed, seconds, seconds / ideal, refused / (refused + completed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--executions", type=int, default=500)
    count, missed = parser.parse_args().executions, False
    print("| Limit | Rate, a second | Completed | Seconds | Over the ideal | Refused |")
    print("|---|---|---|---|---|---|")
    for limit, per_second, has_target in (
        (Bucket, 50, True),
        (Window, 50, True),
        (Window, 48, False),
        (Bucket, 100, False),
        (Bucket, None, False),
    ):
        with provider(limit()) as url:
            completed, seconds, ratio, refused = asyncio.run(measure(url, per_second, count))
        row = [limit.__name__, per_second or "none", completed, f"{seconds:.1f}", f"{ratio:.2f}"]
        print("|", " | ".join(map(str, [*row, f"{refused:.1%}"])), "|", flush=True)
        missed |= has_target and (completed < count or ratio > 1.2 or refused >= 0.05)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
