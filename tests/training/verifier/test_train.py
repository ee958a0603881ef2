import numpy as np
import pytest

import haarvest
from haarvest.datasets import Dataset, LabelledImage
from haarvest.detection.verifier.network import run_network
from haarvest.geometry.boxes import compute_iou


def create_scene(rng):
    """Return a gray texture with one dark box, whose two bright spots are its keypoints."""
    pixels = rng.integers(90, 170, (24, 24), np.uint8).repeat(4, axis=0).repeat(4, axis=1)
    size = int(rng.integers(26, 40))
    x, y = rng.integers(4, 92 - size, 2)
    pixels[y : y + size, x : x + size] = 30
    points = np.rint([x, y] + size * np.array([[0.25, 0.3], [0.75, 0.3]])).astype(int)
    for column, row in points:
        pixels[row - 3 : row + 3, column - 3 : column + 3] = 240
    return LabelledImage.create(pixels, [[x, y, x + size, y + size]], keypoints=[points])


def test_trained_verifier_agrees_with_pytorch(monkeypatch, tmp_path):
    torch = pytest.importorskip("torch")
    from haarvest.training.verifier import train

    networks, fit_network = [], train.fit_network
    monkeypatch.setattr(train, "_BATCH_SIZE", 48)
    monkeypatch.setattr(train, "fit_network", lambda *arguments: (networks.append(arguments), fit_network(*arguments)))
    rng = np.random.default_rng(0)
    options = {"weak_count": 16, "positive_count": 800, "negative_count": 800, "verifier_step_count": 120}
    dataset = Dataset([create_scene(rng) for _ in range(40)])
    haarvest.train_cascade(dataset, verifier=True, threads=1, output=tmp_path / "model.json", **options)
    detector = haarvest.Detector(tmp_path / "model.json")

    ((network, sampler, _),) = networks
    inputs = sampler.draw_batch().inputs
    with torch.no_grad():
        expected = network(inputs).numpy()
    actual = run_network(detector.cascade.verifier, inputs)[:, : expected.shape[1]]
    # The only difference is the rounding of the weights to 8 bits.
    assert (np.abs(actual - expected).max(axis=0) < 0.08 * expected.std(axis=0)).all()

    for scene in (create_scene(rng) for _ in range(5)):
        best = detector.detect(scene.pixels)[0]
        assert compute_iou(best.xyxy, scene.xyxy) > 0.7
        assert np.abs(best.keypoints - scene.keypoints).max() < 4
    assert detector.cascade.verifier.mirror_order == (1, 0)
    # It was trained on gray images, so it must not respond to color.
    assert not detector.cascade.verifier.layers[0].weights[:, :, 1:].any()
