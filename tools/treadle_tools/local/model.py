"""The local model: its life cycle, and the bridge from llama.cpp's threads to the event loop."""

from __future__ import annotations

import importlib.util
import os
import queue
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from treadle import DefinitionError, Reply, Request
from treadle.errors import missing_extra
from treadle.os_threads import in_thread
from treadle_tools.local.chat import Exchange
from treadle_tools.local.header import Header, read_header
from treadle_tools.local.names import DEFAULT, parse_name

if TYPE_CHECKING:
    from treadle_tools.local.llama import Llama

DEFAULT_CONTEXT_WINDOW = 8192
_EXTRA = ("xllamacpp", "huggingface_hub", "gguf", "numpy")


class LocalModel:
    """A GGUF model, run in this process. It is downloaded and loaded when it is first needed.

    Args:
        name: A GGUF file, `OWNER/REPO` or `OWNER/REPO/FILE.gguf` on the Hugging Face hub, or
            `None` for SmolLM2-1.7B-Instruct.
        context_window: Tokens to make room for, up to what the model was trained on.
        threads: CPU threads to generate with.
    """

    provider = "local"

    def __init__(
        self,
        name: str | os.PathLike[str] | None = None,
        *,
        context_window: int = DEFAULT_CONTEXT_WINDOW,
        threads: int | None = None,
    ) -> None:
        _check_count("context_window", context_window)
        if threads is not None:
            _check_count("threads", threads)
        self.name = "local" if name is None else os.fspath(name)
        self.context_window = context_window
        self._source = DEFAULT if name is None else parse_name(self.name)
        self._threads = threads
        self._lock = threading.Lock()
        self._loaded: tuple[Llama, Header] | None = None

    def prepare(self) -> None:
        """Download and load the model, unless that is done. Blocks, and is safe from any thread.

        Raises:
            DefinitionError: The extra is missing, or the model cannot be fetched or loaded.
        """
        self._load()

    async def generate(self, request: Request) -> Reply:
        """Make one reply. Calls take turns, and a cancelled one gives up its turn."""
        llama, header = self._loaded or await in_thread(self._load)
        exchange = await in_thread(lambda: Exchange(request, header))
        await _send(exchange, llama)
        if exchange.starts_over():
            await _send(exchange, llama)
        return exchange.reply()

    def close(self) -> None:
        """Stop any generation and free the model's memory. Using it again loads it again."""
        loaded, self._loaded = self._loaded, None
        if loaded:
            loaded[0].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"LocalModel({str(self._source)!r})"

    def _load(self) -> tuple[Llama, Header]:
        with self._lock:
            if loaded := self._loaded:
                return loaded
            if not all(map(importlib.util.find_spec, _EXTRA)):
                raise missing_extra("The local model", "local")
            from treadle_tools.local.llama import Llama

            path = self._path()
            header = read_header(path)
            self.context_window = min(self.context_window, header.context_length)
            self._loaded = loaded = Llama(path, self.context_window, self._threads), header
            return loaded

    def _path(self) -> Path:
        if isinstance(self._source, Path):
            return self._source
        from treadle_tools.local.download import cache_folder, fetch

        return fetch(self._source, cache_folder())


async def _send(exchange: Exchange, llama: Llama) -> None:
    # A queue, because a thread that calls into a loop which is closing can wait for ever.
    chunks: queue.SimpleQueue[dict[str, Any] | Exception | None] = queue.SimpleQueue()
    cancelled = threading.Event()

    def complete() -> None:
        try:
            llama.complete(exchange.body, chunks.put, cancelled)
        except Exception as error:  # noqa: BLE001 - raised again in the caller's task
            chunks.put(error)
        chunks.put(None)

    threading.Thread(target=complete, name="treadle-local", daemon=True).start()
    try:
        while (chunk := await in_thread(chunks.get)) is not None:
            if isinstance(chunk, Exception):
                raise chunk
            exchange.feed(chunk)
    finally:
        cancelled.set()


def _check_count(setting: str, value: object) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise DefinitionError(f"A local model's {setting} must be 1 or more, not {value!r}.")
