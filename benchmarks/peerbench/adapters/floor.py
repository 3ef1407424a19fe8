"""The floor: a bare asyncio loop over dicts, with one SQLite commit per event if durable."""

from __future__ import annotations

import asyncio
import json
import sqlite3
from typing import Any

from ..script import ANSWER, Spec, gate, script, work, work_sync
from . import Adapter, Outcome

Event = dict[str, Any]


class Floor(Adapter):
    conn: sqlite3.Connection | None = None

    async def open(self) -> None:
        if self.durable or self.spec.gated:
            self.conn = sqlite3.connect(self.db, isolation_level=None)
            self.conn.executescript(
                "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"
                "CREATE TABLE IF NOT EXISTS events(run TEXT, seq INT, body TEXT,"
                " PRIMARY KEY(run, seq)) WITHOUT ROWID"
            )

    async def close(self) -> None:
        if self.conn:
            self.conn.close()

    def _emit(self, run_id: str, log: list[Event], event: Event) -> None:
        if self.conn:
            row = (run_id, len(log), json.dumps(event))
            self.conn.execute("INSERT INTO events VALUES(?,?,?)", row)
        log.append(event)

    async def _loop(self, spec: Spec, run_id: str, log: list[Event]) -> Outcome:
        while calls := await script(spec, log[-1]["content"]):
            self._emit(run_id, log, {"role": "assistant", "calls": [vars(c) for c in calls]})
            if calls[0].name == "gate":
                return Outcome("halted")
            if spec.sync_tool:
                results = [await asyncio.to_thread(work_sync, **calls[0].args)]
            elif spec.rows:
                results = [json.dumps(await spec.work(**calls[0].args))]
            elif calls[0].name == "work":
                results = [await work(**calls[0].args)]
            else:
                pairs = zip(spec.children, calls, strict=True)
                subs = (self._begin(child, call.id, call.args["input"]) for child, call in pairs)
                results = [outcome.text for outcome in await asyncio.gather(*subs)]
            for call, result in zip(calls, results, strict=True):
                self._emit(run_id, log, {"role": "tool", "id": call.id, "content": result})
        self._emit(run_id, log, {"role": "assistant", "content": ANSWER})
        return Outcome("done", ANSWER)

    async def _begin(self, spec: Spec, run_id: str, prompt: str) -> Outcome:
        log: list[Event] = []
        self._emit(run_id, log, {"role": "user", "content": prompt})
        return await self._loop(spec, run_id, log)

    async def start(self, run_id: str, prompt: str) -> Outcome:
        return await self._begin(self.spec, run_id, prompt)

    async def approve(self, run_id: str) -> Outcome:
        assert self.conn
        rows = self.conn.execute("SELECT body FROM events WHERE run=? ORDER BY seq", (run_id,))
        log = [json.loads(body) for (body,) in rows]
        call_id = log[-1]["calls"][0]["id"]
        self._emit(run_id, log, {"role": "tool", "id": call_id, "content": await gate()})
        return await self._loop(self.spec, run_id, log)


class SdkLoop(Adapter):
    """A hand-written loop that calls the OpenAI SDK in the usual way."""

    async def open(self) -> None:
        from openai import AsyncOpenAI

        self.client = AsyncOpenAI()

    async def close(self) -> None:
        await self.client.close()

    async def start(self, run_id: str, prompt: str) -> Outcome:
        schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
        tools: Any = [{"type": "function", "function": {"name": "work", "parameters": schema}}]
        log: list[Any] = [{"role": "user", "content": prompt}]
        while True:
            response = await self.client.chat.completions.create(
                model=self.spec.model, messages=log, tools=tools
            )
            log.append(reply := response.choices[0].message.model_dump(exclude_none=True))
            if "tool_calls" not in reply:
                return Outcome("done", reply["content"])
            for call in reply["tool_calls"]:
                result = await work(**json.loads(call["function"]["arguments"]))
                log.append({"role": "tool", "tool_call_id": call["id"], "content": result})
