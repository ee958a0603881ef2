import contextlib
import itertools
import subprocess
import sys
import threading
import time
from pathlib import Path

import distributed
import numpy as np
import pytest
from PIL import Image

from haarvest.batch import cluster
from haarvest.batch.chunks import split_into_chunks
from haarvest.batch.executors import get_task_monitor, map_batch
from haarvest.detection.detector import Detector
from haarvest.errors import ParameterError
from haarvest.imaging.files import read_image
from tests.cli.commands import run_command, write_portraits


@pytest.fixture(scope="module")
def model_path(stock_directory):
    return stock_directory / "haarcascade_frontalface_alt2.xml"


@pytest.fixture
def paths(tmp_path, monkeypatch, portrait_path):
    """Relative paths, of which the sixth is not an image."""
    monkeypatch.chdir(tmp_path)
    paths = [Path(f"photos/{index:02}.bmp") for index in range(60)]
    write_portraits(portrait_path, paths)
    paths[5].write_text("text")
    return paths


@pytest.mark.parametrize("threads", [1, 3])
def test_results_keep_input_order(model_path, paths, threads):
    detector = Detector(model_path, threads=threads)
    results = list(detector.detect_many("photos"))
    assert [result.image for result in results] == paths
    assert results.pop(5).error == f"cannot read the image {paths[5]}: it is not a supported image"
    for image, detections, size, error in results:
        assert (detections, size, error) == (detector.detect(image), read_image(image).shape[1::-1], None)


def test_arrays_and_pil_images_are_accepted(model_path, paths):
    detector, pixels = Detector(model_path), read_image(paths[0])
    results = list(detector.detect_many([pixels, Image.fromarray(pixels), None]))
    assert results[0].detections == results[1].detections == detector.detect(pixels)
    assert "NoneType" in results[2].error
    assert list(detector.detect_many([])) == []
    with pytest.raises(ParameterError, match="images is one image"):
        list(detector.detect_many(pixels))
    with pytest.raises(ParameterError, match="content of one file"):
        list(detector.detect_many(paths[0].read_bytes()))


def test_endless_input_is_consumed_lazily(model_path):
    counter = itertools.count()
    results = Detector(model_path, threads=2).detect_many(np.zeros((30, 30), np.uint8) for _ in counter)
    assert len(list(itertools.islice(results, 100))) == 100
    results.close()
    assert next(counter) < 200


def test_quick_paths_are_consumed_lazily_and_in_order():
    counter = itertools.count()
    results = map_batch(int, map(str, counter), threads=2)
    assert list(itertools.islice(results, 1000)) == list(range(1000))
    results.close()
    assert next(counter) < 1200


@pytest.mark.parametrize("count", [0, 1, 7, 3000])
def test_cluster_chunks_are_small_at_both_ends(count):
    names = list(map(str, range(count)))
    chunks = list(split_into_chunks(names, 2, cluster.get_max_chunk_size))
    assert list(itertools.chain(*chunks)) == names
    assert all(len(chunk) == 1 for chunk in chunks[:4] + chunks[-4:])
    assert all(len(chunk) <= cluster.MAX_CHUNK_SIZE for chunk in chunks)
    assert len(chunks) < 40 + count / cluster.MAX_CHUNK_SIZE


def test_cluster_does_not_buffer_large_images():
    images = itertools.cycle([np.zeros((300, 300), np.uint8), Image.new("L", (300, 300))])
    assert {len(chunk) for chunk in itertools.islice(split_into_chunks(images, 2, cluster.get_max_chunk_size), 50)} == {
        1
    }


@pytest.fixture
def scheduler():
    """A real scheduler on the loopback interface, without workers."""
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", scheduler_kwargs={"dashboard": False}
    ) as local_cluster:
        yield local_cluster


def test_cluster_equals_threads_when_worker_is_killed(model_path, paths, scheduler):
    address = scheduler.scheduler_address
    command = [sys.executable, "-m", "dask", "worker", address, "--host", "127.0.0.1", "--nthreads", "1"]
    workers = [subprocess.Popen([*command, "--no-nanny", "--no-dashboard"], cwd="photos") for _ in range(2)]
    try:
        detector = Detector(model_path)
        expected = list(detector.detect_many(paths * 4))
        scheduler.wait_for_workers(2, timeout=120)
        results = detector.detect_many(paths * 4, scheduler=address)
        first_results = list(itertools.islice(results, 30))
        workers[0].kill()
        assert [*first_results, *results] == expected
        assert not scheduler.scheduler.worker_plugins.keys() - {"shuffle", "spans"}

        arguments = ["detect", "photos", "--model", model_path, "--format", "jsonl", "--crop"]
        local, remote = run_command(*arguments, "local"), run_command(*arguments, "remote", "--scheduler", address)
        assert (remote.status, remote.stdout) == (1, local.stdout)
        assert Path("remote/59_0.bmp").read_bytes() == Path("local/59_0.bmp").read_bytes()

        arguments = ["detect", "photos/59.bmp", "--align", "--crop-size", 56, "--crop"]
        local, remote = run_command(*arguments, "local"), run_command(*arguments, "remote", "--scheduler", address)
        assert (remote.status, read_image("remote/59_0.bmp").shape) == (0, (56, 56, 3))
        assert Path("remote/59_0.bmp").read_bytes() == Path("local/59_0.bmp").read_bytes()
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


def test_unusable_cluster_is_reported(model_path, paths, scheduler, monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_TIMEOUT_SECONDS", 0.1)
    detector, address = Detector(model_path), scheduler.scheduler_address
    with pytest.raises(cluster.ClusterError, match="no worker joined"):
        list(detector.detect_many(paths, scheduler=address))
    scheduler.close()
    monkeypatch.setattr(cluster, "CONNECTION_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(cluster.ClusterError, match="cannot connect"):
        list(detector.detect_many(paths, scheduler=address))
    with pytest.raises(ParameterError, match="tcp://HOST:8786"):
        list(detector.detect_many(paths, scheduler="unknown://127.0.0.1"))


def test_closing_a_batch_cancels_its_running_tasks():
    is_running, completed = threading.Event(), []

    def process_item(index):
        if index == 0:
            return is_running.wait(10)
        is_running.set()
        for _ in range(1000):
            get_task_monitor().raise_if_cancelled()
            time.sleep(0.01)
        completed.append(index)

    results = map_batch(process_item, range(2), threads=2)
    assert next(results)
    results.close()
    assert not completed


@contextlib.contextmanager
def start_worker(scheduler, setup_code="pass"):
    script = f"{setup_code}; from dask.__main__ import main; main()"
    options = ["--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"]
    with subprocess.Popen([sys.executable, "-c", script, "worker", scheduler.scheduler_address, *options]) as worker:
        try:
            yield worker
        finally:
            worker.kill()


def test_cluster_forwards_warnings_and_reports_the_loss_of_its_last_worker(scheduler, monkeypatch, tmp_path, caplog):
    page, address = Image.new("L", (8, 8)), scheduler.scheduler_address
    page.save(tmp_path / "pages.tif", save_all=True, append_images=[page])
    with start_worker(scheduler) as worker:
        assert len(list(map_batch(read_image, [tmp_path / "pages.tif"], scheduler=address))) == 1
        assert sum("several pages" in message for message in caplog.messages) == 1
        monkeypatch.setattr(cluster, "WORKER_TIMEOUT_SECONDS", 1)
        results = map_batch(time.sleep, [0.3] * 20, scheduler=address)
        assert next(results) is None
        worker.kill()
        with pytest.raises(cluster.ClusterError, match=r"the last worker left .* in 1 s"):
            list(results)


def test_worker_of_another_version_is_refused(scheduler):
    address, expected = scheduler.scheduler_address, r"worker has haarvest 0\.0\.1 .* the client has"
    with start_worker(scheduler) as worker:
        results = map_batch(time.sleep, [0.3] * 20, scheduler=address)
        assert next(results) is None
        worker.kill()
    with start_worker(scheduler, "import haarvest; haarvest.__version__ = '0.0.1'"):
        with pytest.raises(cluster.ClusterError, match=expected):  # It joins during a run.
            list(results)
        with pytest.raises(cluster.ClusterError, match=expected):
            list(map_batch(abs, [1], scheduler=address))
