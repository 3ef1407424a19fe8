"""Drives the executions of a store, beside any number of other workers and servers."""

from treadle_tools.worker.worker import Worker

__all__ = ["Worker"]
