"""Many conversations that stream at once, and how long their text takes to reach its readers.

    python -m benchmarks.conversations [sqlite] [postgres] [--conversations N] [--smoke]

On SQLite, `treadle serve --speedups` holds 500 conversations. On PostgreSQL, a worker drives 200
and a separate server streams them. The provider is a process of its own, reached through
`OpenAIChat`, and each piece of its text is the time at which it left. A reader takes that from the
time at which it first sees the piece, so one that no delta brought counts as late as the event that
did. Conversations begin evenly over the length of one reply, and each sends its next message as
soon as it has an answer. Only the time counts in which all have begun and none has ended. A server
that is slow to begin a turn would lighten its own load, so on average 98% of the conversations must
then have a reply under way at the provider. Memory is the largest resident size, sampled every
100 ms. All is on loopback, without TLS. It exits with 1 if a target is missed.
"""

import asyncio
import json
import math
import multiprocessing
import os
import re
import socket
import statistics
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress

import attrs
import psutil
import uvloop

from benchmarks.workers_shared import STORES, new_store, parser_of_stores, shares_of_a_core, started

APP, TOKEN = "benchmarks/conversations_app.py", "benchmark"
CONVERSATIONS = {"sqlite": 500, "postgres": 200}
MOST_MS = {"sqlite": 100, "postgres": 250}
MOST_MEGABYTES = 300
LEAST_UNDER_WAY = 0.98
HEAD_OF_CHUNK = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": "gpt-5"}
PIECE = re.compile(rb"<(\d+\.\d+)>")


@attrs.frozen
class Pace:
    turns: int = 3
    reply_seconds: float = 15
    pieces_a_second: float = 4

    @property
    def pieces(self):
        return round(self.reply_seconds * self.pieces_a_second)


def length_in(head):
    return int(re.search(rb"(?i)content-length: (\d+)", head)[1])


# The provider


def chunk(data):
    event = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)


def provide(listener, pace):
    async def reply(writer):
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n")
        writer.write(b"Transfer-Encoding: chunked\r\n\r\n")
        began = time.monotonic()
        for n in range(1, pace.pieces + 1):
            await asyncio.sleep(began + n / pace.pieces_a_second - time.monotonic())
            text = f"<{time.monotonic():.6f}> "  # this clock is the same in every process
            choice = {"index": 0, "delta": {"content": text}, "finish_reason": None}
            writer.write(chunk({**HEAD_OF_CHUNK, "choices": [choice]}))
        usage = {"prompt_tokens": 10, "completion_tokens": pace.pieces}
        end = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage}
        writer.write(chunk(end) + chunk("[DONE]") + b"0\r\n\r\n")

    async def talk(reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(length_in(head))
                await reply(writer)

    async def run():
        await (await asyncio.start_server(talk, sock=listener, backlog=2048)).serve_forever()

    uvloop.run(run())


@contextmanager
def provider(pace):
    """Gives its URL."""
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        process = multiprocessing.get_context("spawn").Process(None, provide, args=(listener, pace))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            process.kill()
            process.join()


# The readers


@attrs.frozen
class Connection:
    """A bare socket, so that the readers leave the machine to the server."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def request(self, method, path, body=""):
        """Gives the head of the response."""
        fields = f"Host: 127.0.0.1\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {len(body)}"
        self.writer.write(f"{method} {path} HTTP/1.1\r\n{fields}\r\n\r\n{body}".encode())
        head = await self.reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 20"), head
        return head

    async def post(self, path, body):
        await self.reader.readexactly(length_in(await self.request("POST", path, json.dumps(body))))

    async def chunks(self, path):
        await self.request("GET", path)
        while size := int(await self.reader.readline(), 16):
            yield await self.reader.readexactly(size + 2)
        await self.reader.readline()


@attrs.define
class Readers:
    port: int
    pace: Pace
    pieces: list[tuple[float, float]] = attrs.Factory(list)  # when each left, and its delay in ms
    replies: list[tuple[float, float]] = attrs.Factory(list)  # from when to when, at the provider
    waits_ms: list[float] = attrs.Factory(list)  # from each message until the provider had it
    all_from: float = 0
    all_until: float = math.inf

    async def converse(self, session, wait=0):
        await asyncio.sleep(wait)
        self.all_from, seen = time.monotonic(), set()
        connection = Connection(*await asyncio.open_connection("127.0.0.1", self.port))
        with closing(connection.writer):
            for turn in range(self.pace.turns):
                await self.ask(connection, session, f"{session}-{turn}", seen)
        self.all_until = min(self.all_until, time.monotonic())
        assert len(seen) == self.pace.turns * self.pace.pieces, f"{session} lost text"

    async def ask(self, connection, session, id, seen):
        task = {"input": "Go on.", "task_id": id, "session_id": session, "history": "conversation"}
        sent, left = time.monotonic(), []
        await connection.post("/tasks", task)
        async for items in connection.chunks(f"/tasks/{id}/stream?deltas=true"):
            now = time.monotonic()
            assert b'"ExecutionHalted"' not in items, items
            seen |= (pieces := set(PIECE.findall(items)) - seen)
            for piece in map(float, pieces):
                left.append(piece)
                self.pieces.append((piece, (now - piece) * 1000))
        began = min(left) - 1 / self.pace.pieces_a_second
        self.replies.append((began, max(left)))
        self.waits_ms.append((began - sent) * 1000)

    def delays_ms(self):
        return [delay for left, delay in self.pieces if self.all_from <= left <= self.all_until]

    def replies_under_way(self):
        start, end = self.all_from, self.all_until
        seconds = (max(min(last, end) - max(first, start), 0) for first, last in self.replies)
        return sum(seconds) / (end - start)


# The measurement


async def sample(processes, megabytes):
    while True:
        for name, process in processes.items():
            megabytes[name] = max(megabytes[name], process.memory_info().rss / 1e6)
        await asyncio.sleep(0.1)


async def hold(processes, conversations, pace):
    connections = processes["server"].net_connections()
    (port,) = [each.laddr.port for each in connections if each.status == psutil.CONN_LISTEN]
    # The first model call of a process imports its client, which is no part of streaming.
    await Readers(port, attrs.evolve(pace, turns=1)).converse("first")
    readers, megabytes = Readers(port, pace), dict.fromkeys(processes, 0)
    sampler = asyncio.create_task(sample(processes, megabytes))
    async with asyncio.timeout(10 * pace.turns * pace.reply_seconds), asyncio.TaskGroup() as group:
        for n in range(conversations):
            group.create_task(readers.converse(f"s{n}", n * pace.reply_seconds / conversations))
        await asyncio.sleep(pace.reply_seconds)
        shares = await shares_of_a_core(processes.values(), (pace.turns - 1) * pace.reply_seconds)
    sampler.cancel()
    for name, share in zip(processes, shares, strict=True):
        print(f"The {name}: {megabytes[name]:.0f} MB, {share:.0%} of a core.")
    return readers, max(megabytes.values())


def percentile_99(values):
    return statistics.quantiles(values, n=100, method="inclusive")[-1]


def measure(store, conversations, pace, flags):
    print(f"{store}: {conversations} conversations of {pace.turns} replies, each of {pace.pieces}")
    print(f"pieces at {pace.pieces_a_second:g} a second.")
    room = str(2 * conversations)  # a turn may begin before the last has been cleared away
    with new_store(store) as location, ExitStack() as stack:
        options = "--port", "0", "--token", TOKEN, "--max-streams", room, *flags
        processes = {"server": stack.enter_context(started(location, "serve", APP, *options))}
        if store == "postgres":
            worker = started(location, "worker", APP, "--concurrency", room)
            processes["worker"] = stack.enter_context(worker)
        readers, peak = uvloop.run(hold(processes, conversations, pace))
    delays, waits = readers.delays_ms(), readers.waits_ms
    median, p99 = statistics.median(delays), percentile_99(delays)
    under_way = readers.replies_under_way()
    print(f"{len(delays)} pieces: median {median:.1f} ms, longest {max(delays):.0f} ms.")
    print(f"A turn began in {statistics.median(waits):.0f} ms, p99 {percentile_99(waits):.0f} ms.")
    return [
        (under_way >= LEAST_UNDER_WAY * conversations, f"replies under way: {under_way:.1f}"),
        (p99 <= MOST_MS[store], f"p99 within {MOST_MS[store]} ms: {p99:.1f} ms"),
        (peak < MOST_MEGABYTES, f"each process under {MOST_MEGABYTES} MB: {peak:.0f} MB"),
    ]


def main():
    parser = parser_of_stores(__doc__)
    parser.add_argument("--conversations", type=int, help="by default 500, or 200 on PostgreSQL")
    parser.add_argument("--pieces-a-second", type=float, default=Pace().pieces_a_second)
    parser.add_argument("--reply-seconds", type=float, default=Pace().reply_seconds)
    parser.add_argument("--turns", type=int, default=Pace().turns)
    parser.add_argument("--plain", action="store_true", help="a server without --speedups")
    parser.add_argument("--smoke", action="store_true", help="small sizes, to see that it runs")
    given = parser.parse_args()
    if given.turns < 2:
        parser.error("--turns must be 2 or more, since the first is spent on beginning them all")
    asked = Pace(given.turns, given.reply_seconds, given.pieces_a_second)
    pace = Pace(2, 1, 10) if given.smoke else asked
    has_missed, flags = False, () if given.plain else ("--speedups",)
    with provider(pace) as os.environ["PROVIDER_URL"]:
        for store in given.stores or STORES:
            usual = 5 if given.smoke else CONVERSATIONS.get(store, 0)
            for met, words in measure(store, given.conversations or usual, pace, flags):
                print("met   " if met else "MISSED", words)
                has_missed |= not met
    return has_missed and not given.smoke


if __name__ == "__main__":
    sys.exit(main())
