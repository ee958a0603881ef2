import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from haarvest.detection.detector import Detector
from tests.cascade.examples import NEW_XML, OLD_XML, load_text

IMAGE = np.random.default_rng(0).integers(0, 256, (37, 45), np.uint8)


def test_old_and_new_schema_find_same_boxes(tmp_path):
    old, new = (Detector(load_text(tmp_path, text), min_neighbors=0).detect(IMAGE) for text in (OLD_XML, NEW_XML))
    assert len(new) > 0
    assert old == new


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"spawn", "fork"} & set(multiprocessing.get_all_start_methods())))
def test_detector_works_in_child_process(tmp_path, method):
    detector, image = Detector(load_text(tmp_path, NEW_XML), min_neighbors=0, threads=2), np.tile(IMAGE, (8, 8))
    expected = detector.detect(image)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as executor:
        assert executor.submit(detector.detect, image).result() == expected
