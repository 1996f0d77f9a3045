"""Flow control for one input partition, which several tasks may read at different offsets."""

from operators.event_time.merge import BLOCKED, DRAINED, FULL, HAS_MORE, LOOKAHEAD
from pipeline.runtime.input_cursor import InputCursor

MAX_BUFFERED_BYTES = 200 << 20
"""For each input topic."""
TIME_SLICE_SECONDS = 0.5
"""How long the consumer serves one offset while a task is starved at another. Each seek discards the prefetch."""


class PartitionFlow:
    """Chooses the offset at which to fetch a partition, or pauses it. Performs no I/O.

    The consumer has one position in the partition. A cursor that is over its byte limit is left behind, and the
    consumer seeks back when the cursor has room again. So a full buffer never withholds records from another task.
    """

    def __init__(self, cursors: list[InputCursor], end_offset: int, until_end: bool, max_bytes: int) -> None:
        self.cursors = cursors
        self.end_offset = end_offset
        """The last known high watermark. With `until_end` it is fixed, and nothing past it is buffered."""
        self.position: int | None = min(cursor.fetch_offset for cursor in cursors)
        """The offset of the consumer's next record. None while paused."""
        self.last_stable_offset: int | None = None
        """The offset of the last EOF event. It is below `end_offset` while an upstream transaction is open."""
        self.active_at = 0.0
        """The time of the last delivery or seek."""
        self.max_cursor_bytes = self._max_bytes = max_bytes
        self._until_end = until_end
        self._slice_started_at: float | None = None
        """The time of the first delivery since the last seek."""
        self._served_at = dict.fromkeys(cursors, 0.0)

    def get_accepting_cursors(self) -> list[InputCursor]:
        """Return the cursors that have room, and for which the next delivery leaves no gap."""
        return [
            cursor
            for cursor in self.cursors
            if self.position is not None and cursor.fetch_offset >= self.position and self._has_room(cursor)
        ]

    def clamp_offset(self, offset: int) -> int:
        return min(offset, self.end_offset) if self._until_end else offset

    def record_delivery(self, cursors: list[InputCursor], next_offset: int, now: float) -> None:
        """`cursors` have been given every record before `next_offset`."""
        self.position, self.active_at = self.clamp_offset(next_offset), now
        if self._slice_started_at is None:
            self._slice_started_at = now
        for cursor in cursors:
            if cursor.fetch_offset <= self.position:
                cursor.fetch_offset, self._served_at[cursor] = self.position, now

    def update_position(self, now: float) -> bool:
        """Return whether `position` has changed, in which case the consumer must seek or pause."""
        # Cursors at one offset share their rows, so each distinct offset gets an equal part of the limit.
        group_count = len({cursor.fetch_offset for cursor in self.cursors if cursor.buffer.row_count})
        self.max_cursor_bytes = self._max_bytes // max(1, group_count)
        if (position := self._choose_position(now)) == self.position:
            return False
        self.position, self.active_at, self._slice_started_at = position, now, None
        return True

    def is_starved(self, cursor: InputCursor) -> bool:
        """Whether `cursor` lacks a full lookahead, has room, and has records left on the broker."""
        return cursor.fetch_offset < self.end_offset and self._needs_rows(cursor)

    def is_behind_transaction(self, cursor: InputCursor) -> bool:
        return cursor.fetch_offset == self.last_stable_offset and cursor.fetch_offset < self.end_offset

    def update_fetch_statuses(self, is_unresponsive: bool) -> None:
        for cursor in self.cursors:
            if cursor.fetch_offset >= self.end_offset:
                cursor.buffer.fetch_status = DRAINED
            elif not self._until_end and (is_unresponsive or self.is_behind_transaction(cursor)):
                cursor.buffer.fetch_status = BLOCKED
            elif cursor.buffer.row_count <= LOOKAHEAD and not self._has_room(cursor):
                cursor.buffer.fetch_status = FULL
            else:
                cursor.buffer.fetch_status = HAS_MORE

    def _choose_position(self, now: float) -> int | None:
        cursors = [cursor for cursor in self.cursors if not self._until_end or cursor.fetch_offset < self.end_offset]
        attached = [cursor for cursor in cursors if cursor.fetch_offset == self.position]
        if waiting := list(filter(self._needs_rows, cursors)):
            starved = [
                cursor for cursor in waiting if self.is_starved(cursor) and not self.is_behind_transaction(cursor)
            ]
            is_slice_over = self._slice_started_at is not None and now - self._slice_started_at > TIME_SLICE_SECONDS
            if any(map(self._has_room, attached)) and not (starved and is_slice_over):
                return self.position
            return min(starved or waiting, key=lambda each: (self._served_at[each], each.fetch_offset)).fetch_offset
        if attached and all(map(self._has_room, attached)):
            return self.position
        # Pausing discards prefetched records, so an offset resumes only when its cursors are below half the limit.
        full_offsets = {each.fetch_offset for each in cursors if 2 * each.get_buffered_bytes() >= self.max_cursor_bytes}
        return min({cursor.fetch_offset for cursor in cursors} - full_offsets, default=None)

    def _needs_rows(self, cursor: InputCursor) -> bool:
        return self._has_room(cursor) and cursor.buffer.row_count <= LOOKAHEAD

    def _has_room(self, cursor: InputCursor) -> bool:
        return cursor.get_buffered_bytes() < self.max_cursor_bytes
