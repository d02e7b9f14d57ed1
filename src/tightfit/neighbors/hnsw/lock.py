"""A lock that many readers share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class SharedLock:
    """Many readers or one writer. A waiting writer keeps new readers out. Not re-entrant."""

    def __init__(self) -> None:
        self._gate = threading.Lock()
        self._readers: set[object] = set()
        self._reader_left = threading.Condition()

    @contextmanager
    def reading(self) -> Iterator[None]:
        reader = object()
        try:
            with self._gate, self._reader_left:
                self._readers.add(reader)
            yield
        finally:
            with self._reader_left:
                self._readers.discard(reader)
                self._reader_left.notify_all()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._gate:
            with self._reader_left:
                self._reader_left.wait_for(lambda: not self._readers)
            yield
