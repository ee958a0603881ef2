import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from haarvest.parallel import map_in_threads, map_ordered


def test_nested_maps_keep_their_order():
    def compute_row(row):
        return map_in_threads(lambda column: (row, column), range(5), 8)

    assert map_in_threads(compute_row, range(50), 8) == [[(row, column) for column in range(5)] for row in range(50)]


def test_an_exception_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        map_in_threads(lambda value: 1 / value, range(-50, 50), 2)


def test_a_thread_can_map_after_the_main_thread_has_ended():
    script = """
import threading
from haarvest.parallel import map_in_threads
threading.Thread(target=lambda: (threading.main_thread().join(), print(map_in_threads(abs, [-1, -2], 2)))).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[1, 2]"


def test_an_ordered_map_reads_at_most_its_depth_ahead():
    items = itertools.count()
    with ThreadPoolExecutor(3) as executor:
        assert list(itertools.islice(map_ordered(executor, str, items, 4), 10)) == list("0123456789")
    assert next(items) == 13
