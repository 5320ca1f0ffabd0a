"""A bounds-checked reader of FlatBuffers tables.

ExecuTorch's own reader takes seconds to import and trusts its input.
"""

from __future__ import annotations

import struct
from typing import Any

# Tables may share one vector, so a small damaged file could otherwise expand without bound.
_MAX_ELEMENTS = 4_000_000


class Damaged(ValueError):
    """The bytes are not the FlatBuffer they claim to be."""


class Buffer:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self._elements_left = _MAX_ELEMENTS

    def root(self) -> Table:
        return Table(self, self.read("I", 0))

    def read(self, code: str, position: int) -> Any:
        return self.read_many(code, position, 1)[0]

    def read_many(self, code: str, position: int, count: int) -> tuple[Any, ...]:
        self._elements_left -= count
        if self._elements_left < 0:
            raise Damaged(f"it describes more than {_MAX_ELEMENTS:,} items")
        self.require(position, count * struct.calcsize(code))
        return struct.unpack_from(f"<{count}{code}", self.data, position)

    def require(self, position: int, size: int) -> None:
        if position < 0 or position + size > len(self.data):
            raise Damaged(f"it refers to byte {position + size:,} and has {len(self.data):,}")


class Table:
    """Fields are addressed by their position in the schema; a union takes two positions."""

    def __init__(self, buffer: Buffer, position: int) -> None:
        self._buffer = buffer
        self._position = position
        vtable = position - buffer.read("i", position)
        fields = max(buffer.read("H", vtable) // 2 - 2, 0)
        self._offsets = buffer.read_many("H", vtable + 4, fields)

    def _field(self, field: int) -> int:
        offset: int = self._offsets[field] if field < len(self._offsets) else 0
        return offset and self._position + offset

    def _follow(self, field: int) -> int:
        position = self._field(field)
        return position and position + int(self._buffer.read("I", position))

    def scalar(self, field: int, code: str) -> Any:
        position = self._field(field)
        return self._buffer.read(code, position) if position else 0

    def table(self, field: int) -> Table | None:
        position = self._follow(field)
        return Table(self._buffer, position) if position else None

    def union(self, field: int) -> tuple[int, Table]:
        member = self.table(field + 1)
        if member is None:
            raise Damaged("a value is missing")
        return self.scalar(field, "B"), member

    def numbers(self, field: int, code: str) -> tuple[Any, ...]:
        position = self._follow(field)
        if not position:
            return ()
        return self._buffer.read_many(code, position + 4, self._buffer.read("I", position))

    def tables(self, field: int) -> list[Table]:
        first = self._follow(field) + 4
        return [
            Table(self._buffer, first + 4 * index + offset)
            for index, offset in enumerate(self.numbers(field, "I"))
        ]

    def span(self, field: int) -> slice:
        """Where a byte vector lies in the file."""
        position = self._follow(field)
        if not position:
            return slice(0, 0)
        size = self._buffer.read("I", position)
        self._buffer.require(position + 4, size)
        return slice(position + 4, position + 4 + size)

    def content(self, field: int) -> bytes:
        return self._buffer.data[self.span(field)]

    def text(self, field: int) -> str:
        return bytes(self.numbers(field, "B")).decode(errors="replace")
