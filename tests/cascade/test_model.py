import pickle

import msgspec
import numpy as np
import pytest
from msgspec.structs import astuple, replace

from haarvest.cascade.stages import Stages
from haarvest.errors import ModelError
from tests.cascade.examples import NEW_XML, create_native_cascade, list_values, load_text
from tests.cascade.verifiers import create_random_verifier
from tests.scan.random_tables import create_random_cascade


def test_arrays_are_normalized_copies(tmp_path):
    cascade = load_text(tmp_path, NEW_XML)
    rectangles = np.asfortranarray(cascade.classifiers.rectangles, np.int64)
    copy = cascade.replace(classifiers=replace(cascade.classifiers, rectangles=rectangles))
    rectangles[:] = 999
    assert list_values(copy) == list_values(cascade)
    assert all(array.flags.c_contiguous and not array.flags.writeable for array in astuple(copy.classifiers))


def test_pickled_model_is_equal_and_read_only():
    cascade = create_native_cascade()
    copy = pickle.loads(pickle.dumps(cascade))
    assert list_values(copy) == list_values(cascade)
    assert not copy.verifier.layers[0].weights.flags.writeable


def test_repr_summarizes_model(tmp_path):
    assert repr(load_text(tmp_path, NEW_XML)) == (
        "<Cascade 'model': 12x10 window, 2 stages, 2 weak classifiers (HaarTrees)>"
    )


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"window_size": (12, 2)}, r"window_size=\(12, 2\)"),
        ({"label": "caf\udce9"}, "is not valid Unicode"),
        ({"label": ""}, "label has 0 characters"),
        ({"stages": Stages.create_chain([], [])}, "stages.weak_starts must have at least 2 values"),
        ({"stages": Stages.create_chain([1], [0])}, "end at 2"),
        ({"stages": Stages.create_chain([2, 0], [0, 0])}, r"stages.weak_starts\[1\] = 2"),
        ({"stages": Stages.create_chain([1, 1], [0])}, r"stages.thresholds has shape \(1,\), expected \(2,\)"),
        ({"stages": Stages.create_chain([1, 1], [0, 0.5])}, r"stages.thresholds\[1\] = 0.5 is not a valid int16"),
        ({"stages": Stages.create_chain([1, 1], [4e4, 0])}, "is not a valid int16"),
        ({"stages": Stages([0, 1, 2], [0, 0], [-1, 1])}, r"stages.parents\[1\] = 1 breaks the depth-first order"),
    ],
)
def test_invalid_field_is_named(fields, expected):
    with pytest.raises(ModelError, match=expected):
        create_native_cascade().replace(**fields)


def test_labels_must_match_what_the_model_tells_apart():
    chain = create_random_cascade((24, 24), np.random.default_rng(0))
    verifier = msgspec.structs.replace(create_random_verifier(), class_count=2)
    cascade = chain.replace(verifier=verifier, labels=["cat", "dog"])
    assert (cascade.labels, cascade.label, cascade.remove_verifier().labels) == (
        ("cat", "dog"),
        "cat, dog",
        ("object",),
    )
    assert chain.replace(label="cat").labels == ("cat",)
    for model, labels in [(chain, ["a", "b"]), (cascade, ["a"]), (cascade, ["a", "a"]), (cascade, "ab")]:
        with pytest.raises(ModelError, match="labels"):
            model.replace(labels=labels)
