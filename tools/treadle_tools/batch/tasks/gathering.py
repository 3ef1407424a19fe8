"""Gathers the tasks of one file or of many, each with an id of its own."""

from __future__ import annotations

from pathlib import Path, PurePath
from typing import Generic

from treadle_tools.batch.errors import BadRow, BatchError, brief
from treadle_tools.batch.formats.files import read_rows
from treadle_tools.batch.formats.reading import Reading, Rows
from treadle_tools.batch.formats.sources import task_files
from treadle_tools.batch.tasks.building import Builder, RowError, T


class Gathered(Generic[T]):
    """All that a path holds. Making one reads the files."""

    def __init__(
        self,
        path: Path,
        builder: Builder[T],
        encoding: str | None,
        columns: tuple[str, ...],
        sheet: str | None,
    ) -> None:
        self.tasks: list[T] = []
        self.bad_rows: list[BadRow] = []
        self.warnings: list[str] = []
        self._builder, self._file = builder, ""
        reading = Reading(
            names=builder.names, encoding=encoding, columns=columns, sheet=sheet, warn=self._warn
        )
        for name, data in task_files(path, self.warnings.append):
            self._file = name
            try:
                self._add(read_rows(PurePath(name or path), data, reading))
            except BatchError as error:
                raise BatchError(self._located(str(error))) from None
        try:
            builder.require_names()
        except BatchError as error:  # what was left out may be the cause
            raise BatchError(" ".join([str(error), *self.warnings[:1]])) from None
        self._tell_files_apart()

    def _add(self, rows: Rows) -> None:
        by_id: dict[str, T] = {}
        for line, row in rows:
            try:
                if isinstance(row, str):
                    raise RowError(row)
                task = self._builder.build(row)
                first = by_id.setdefault(str(task.task_id), task)
                if first is not task:
                    raise RowError(f"its id {brief(task.task_id)} is also on line {first._line}")
            except RowError as error:
                self.bad_rows.append(BadRow(line, str(error), file=self._file))
                continue
            self.tasks.append(task)
            task._file, task._line, task._number = self._file, line, len(self.tasks)

    def _tell_files_apart(self) -> None:
        """The files of a set often number their rows from the same start."""
        if self._file and len({str(task.task_id) for task in self.tasks}) < len(self.tasks):
            for task in self.tasks:
                task.task_id = f"{task._file}:{task.task_id}"

    def _warn(self, text: str) -> None:
        self.warnings.append(self._located(text))

    def _located(self, text: str) -> str:
        return f"In {self._file}: {text}" if self._file else text
