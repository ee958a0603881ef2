"""The memory that Python gives to kernels: aligned copies of flat sections, and a pool of workspaces."""

from collections.abc import Callable

import numpy as np

from haarvest.flat import ALIGNMENT
from haarvest.parallel import map_in_threads

_MIN_WORKSPACE_SIZE, _MAX_IDLE_SIZE = 2**25, 2**27


class Memory:
    """`size` uninitialized bytes at an aligned `address`. Pages take up memory only once they are written."""

    __slots__ = ("address", "bytes", "size", "words")

    def __init__(self, size: int) -> None:
        array = np.empty(size + ALIGNMENT + 8, np.uint8)
        start = -array.ctypes.data % ALIGNMENT
        self.address, self.bytes, self.size = array.ctypes.data + start, array[start : start + size], size
        self.words = array[start : start + (size + 7 & -8)].data.cast("q")


def copy_to_memory(content: bytes) -> Memory:
    """Return an aligned copy of `content`."""
    memory = Memory(len(content))
    memory.bytes.data[:] = content
    return memory


_idle_workspaces: list[Memory] = []


def acquire_workspace(size: int = 0) -> Memory:
    """Return a workspace of at least `size` bytes that no other thread uses."""
    try:
        if (workspace := _idle_workspaces.pop()).size >= size:
            return workspace
    except IndexError:
        pass
    return Memory(max(size, _MIN_WORKSPACE_SIZE))


def release_workspace(workspace: Memory) -> None:
    """Keep `workspace` for a later call, unless it is large."""
    if workspace.size <= _MAX_IDLE_SIZE:
        _idle_workspaces.append(workspace)


def run_in_threads(entry: Callable[[int, int], int], workspace: Memory, thread_count: int, inputs: object) -> None:
    """Call `entry(workspace, thread index)` on each thread.

    Every thread holds the `inputs` to which the workspace points, since it may outlive an interrupted caller.
    """
    map_in_threads(
        lambda task: entry(workspace.address, task[0]), [(i, inputs) for i in range(thread_count)], thread_count
    )
