"""Groups the items of a batch into chunks, which share the overhead of one task."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

_CHUNKS_PER_THREAD = 2  # A thread's part of the items before a chunk, and of the rest, is at least this many chunks.


def split_into_chunks[T](items: Iterable[T], thread_count: int, get_max_size: Callable[[T], int]) -> Iterator[list[T]]:
    """Yield chunks that grow from one item and shrink to one again, so that all threads start and finish together.

    `get_max_size` returns the current limit, given the latest item. With a limit of 1, no item is buffered.
    """
    divisor, yielded_count, max_size = _CHUNKS_PER_THREAD * thread_count, 0, 1
    buffer: deque[T] = deque()

    def take_chunk() -> list[T]:
        nonlocal yielded_count
        size = min(max_size, 1 + min(yielded_count, len(buffer) - 1) // divisor)
        yielded_count += size
        return [buffer.popleft() for _ in range(size)]

    for item in items:
        buffer.append(item)
        max_size = get_max_size(item)
        while len(buffer) >= (max_size * divisor if max_size > 1 else 1):
            yield take_chunk()
    while buffer:
        yield take_chunk()
