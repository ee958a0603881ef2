"""The `checkpoint`, `journal`, `skin` and `table` targets."""

import functools
import zlib
from unittest import mock

import msgspec
import numpy as np
from PIL import Image

from haarvest.cascade.stages import Stages
from haarvest.datasets import Dataset, LabelledImage
from haarvest.ensemble.table_reader import read_table
from haarvest.errors import DatasetError, HaarvestError, ModelError, ParameterError
from haarvest.skin.model import SkinModel
from haarvest.training.checkpoint import FORMAT_NAME, FORMAT_VERSION, CheckpointError, CheckpointFile
from tests.cascade.examples import create_native_cascade
from tests.cli.commands import run_command
from tests.datasets.examples import write_file
from tests.fuzzing.seeds import Seed

_PIXELS = np.random.default_rng(0).integers(0, 256, (20, 24, 3), np.uint8)


class _Settings(msgspec.Struct):
    window_size: tuple[int, int] = (24, 24)


class _State(msgspec.Struct):
    scores: np.typing.NDArray[np.float32]
    windows: tuple[np.typing.NDArray[np.uint8], ...]


def create_checkpoint_seeds(directory):
    """One seed is the file. The other is its body, which gets a valid checksum."""
    path, dataset = directory / "checkpoint", Dataset([LabelledImage.create(_PIXELS)])

    def restore_state(source):
        checkpoint = CheckpointFile(source, {"seed": 0, "label": "cat"}, dataset)
        checkpoint.restore(_Settings(), _State)
        return checkpoint

    def restore_body():
        body = body_path.read_bytes()
        envelope = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "checksum": zlib.crc32(body)}
        content = msgspec.msgpack.encode(envelope | {"body": msgspec.Raw(body)})
        restore_state(write_file(directory / "checksummed", content))

    restore_state(path).save(_State(np.ones(3, np.float32), (_PIXELS[:2, :2],)), 1)
    body = msgspec.msgpack.decode(path.read_bytes(), type=dict[str, msgspec.Raw])["body"]
    body_path = write_file(directory / "body", bytes(body))
    return [Seed(path, lambda: restore_state(path), CheckpointError), Seed(body_path, restore_body, CheckpointError)]


def _resume_detection(arguments):
    result = run_command(*arguments, "--resume")
    if not result.stderr.endswith((" images.\n", " failed.\n")):
        assert result.status and "journal" in result.stderr, result.stderr
        raise HaarvestError(result.stderr)


def create_journal_seeds(directory):
    stages = Stages.create_chain([1, 1], [-1000, -1000])
    create_native_cascade().replace(stages=stages).save(model := directory / "model.json")
    Image.fromarray(_PIXELS).save(image := directory / "a.png")
    command = ["detect", image, write_file(directory / "empty.png", b""), "-m", model, "--min-confidence", "0"]
    seeds = []
    for output_format in ("table", "jsonl", "csv", "coco", "yolo", "voc"):
        root = directory / output_format
        arguments = [*command, "--threads", "1", "--format", output_format, "--output", root / "result"]
        with mock.patch("pathlib.Path.unlink"):  # The journal remains, as after a crash.
            run_command(*arguments)
        (path,) = root.rglob("*.haarvest-journal")
        assert b"xyxy" in path.read_bytes()
        seeds.append(Seed(path, functools.partial(_resume_detection, arguments), HaarvestError))
    return seeds


def create_skin_seeds(directory):
    SkinModel(np.linspace(0, 1, 24).reshape(2, 3, 4)).save(path := directory / "skin-model.json")
    return [Seed(path, lambda: SkinModel.load(path).compute_mask(_PIXELS), ModelError)]


def _check_table(path):
    table = read_table(path, "-1")
    assert len(table.features) == len(table.labels) and not np.isinf(table.features.to_numpy(np.float64)).any()


def create_table_seeds(directory):
    texts = {
        "header.csv": 'width,"height, cm",color,class\n1.5,2,red,a\n3,?,blue,b\n0.5,1e3,red,a\n7,4,blue,b\n',
        "spreadsheet.csv": "Title;;\n\nx;y;class\r\n1,5;1.200,25;1\r\n3,25;NA;2\r\n0,5;17;1\r\n",
        "uci.data": "5  3.5 0\n2 1.0\t1\n9 0.5 1\n",
    }
    paths = [write_file(directory / name, text) for name, text in texts.items()]
    return [Seed(path, functools.partial(_check_table, path), (DatasetError, ParameterError)) for path in paths]
