import gzip
import re
from pathlib import Path

import pytest

from haarvest.cascade import files
from haarvest.cascade.formats.json_format import encode_json
from haarvest.cascade.model import Cascade
from haarvest.cascade.validation import MAX_MODEL_BYTES
from haarvest.errors import ModelError, ParameterError
from tests.cascade.examples import NEW_XML, OLD_XML, list_values, load_text


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "the file is empty"),
        (b"\n\n<!DOCTYPE html>\n<html><body>haarcascade.xml", "an HTML page"),
        (b"version https://git-lfs", "neither an XML nor a JSON model; it starts with b'version https"),
        (b"<annotation></annotation>", "the root element is <annotation>"),
        (b"<opencv_storage></opencv_storage>", "the list is empty"),
        (gzip.compress(bytes(MAX_MODEL_BYTES + 1), 1), "exceeds the limit of 32 MiB"),
        (b"<_/>" * 1_500_001, "exceeds the limit of 1,500,000 XML tags"),
    ],
    ids=["empty", "html", "text", "other-xml", "no-model", "too-large", "too-many-tags"],
)
def test_error_names_path_and_content(tmp_path, content, expected):
    with pytest.raises(ModelError, match=re.escape(f"{tmp_path / 'model.xml'}: ") + ".*" + expected):
        load_text(tmp_path, content)


def test_missing_path_and_directory_are_named(tmp_path):
    with pytest.raises(ModelError, match=r"absent\.xml: no such file"):
        Cascade.load(tmp_path / "absent.xml")
    with pytest.raises(ModelError, match="it is a directory"):
        Cascade.load(tmp_path)


def test_file_cut_off_at_any_point_is_refused(tmp_path):
    contents = [NEW_XML.encode().strip(), OLD_XML.encode().strip(), encode_json(load_text(tmp_path, NEW_XML)).strip()]
    for content in [*contents, gzip.compress(contents[0])]:
        for length in range(len(content) - 1, 0, -7):
            with pytest.raises(ModelError, match=r"model\.xml"):
                load_text(tmp_path, content[:length])


@pytest.mark.parametrize("name", ["model.json", "model.xml", "model.json.gz", "MODEL.XML.GZ"])
@pytest.mark.parametrize("path_type", [str, Path])
def test_round_trip_in_new_unicode_directory(tmp_path, name, path_type):
    cascade, path = load_text(tmp_path, NEW_XML), path_type(tmp_path / "Mačka 顔" / name)
    cascade.save(path)
    assert list_values(Cascade.load(path)) == list_values(cascade)


def test_unknown_extension_is_refused(tmp_path):
    with pytest.raises(ParameterError, match=r"must end in \.json"):
        load_text(tmp_path, NEW_XML).save(tmp_path / "model.yaml")


def test_bundled_name_resolves(tmp_path, monkeypatch):
    load_text(tmp_path, NEW_XML).replace(label="cat").save(tmp_path / "cats.json")
    monkeypatch.setattr(files, "_BUNDLED_DIRECTORY", tmp_path)
    assert Cascade.load("cats").label == "cat"
    with pytest.raises(ModelError, match="the bundled models are: cats, model"):
        Cascade.load("dogs")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("haarcascade_frontalface_alt2.xml", "face"),
        ("lbpcascade_profileface.xml.gz", "face"),
        ("haarcascade_eye_tree_eyeglasses.xml", "eye"),
        ("haarcascade_eyebrow.xml", "eyebrow"),
        ("cars.xml", "cars"),
        ("cascade.xml", "object"),
    ],
)
def test_label_follows_file_name(tmp_path, name, expected):
    assert load_text(tmp_path, NEW_XML, name).label == expected
