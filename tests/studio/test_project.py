import pytest

from haarvest.datasets import Dataset, LabelledImage, write_dataset
from haarvest.errors import DatasetError, OutputError, ParameterError
from haarvest.studio.labels import Box, Edit, list_boxes
from haarvest.studio.project import Project

BOX = Box((10, 20, 50, 60))


def read_user_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and "haarvest-studio" not in path.parts)
    return {path: path.read_bytes() for path in paths}


def write_two_classes(photo_directory, output_path, format_name="coco"):
    images = [
        LabelledImage.create(photo_directory / "garden_000.jpg", [BOX.xyxy, (100, 100, 160, 160)], ["cat", "dog"]),
        LabelledImage.create(photo_directory / "garden_001.jpg", [(30, 30, 90, 90)], "dog"),
    ]
    write_dataset(Dataset(images), output_path, format_name)


@pytest.mark.parametrize(("format_name", "output_name"), [("coco", "truth.json"), ("voc", "."), ("yolo", ".")])
def test_existing_labels_are_imported_once_and_never_changed(photo_directory, format_name, output_name):
    write_two_classes(photo_directory, photo_directory / output_name, format_name)
    before = read_user_files(photo_directory)
    with pytest.raises(ParameterError, match="`label`: cat, dog"):
        Project(photo_directory)
    with Project(photo_directory, "cat") as project:
        assert [list_boxes(project.get_labels(index)) for index in (0, 1)] == [(BOX,), ()]
        assert project.get_labels(1).is_complete
        project.apply_edits([Edit(0, remove=(BOX,), is_complete=False)])
    with Project(photo_directory) as project:
        assert (project.label, list_boxes(project.get_labels(0))) == ("cat", ())
    assert read_user_files(photo_directory) == before


def test_explicit_annotations_fill_only_images_without_studio_labels(photo_directory, tmp_path):
    write_two_classes(photo_directory, tmp_path / "truth.json")
    with Project(photo_directory, "dog") as project:
        project.apply_edits([Edit(0, (BOX,))])
    with Project(photo_directory, "dog", tmp_path / "truth.json") as project:
        assert [list_boxes(project.get_labels(index)) for index in (0, 1)] == [(BOX,), (Box((30, 30, 90, 90)),)]


def test_new_class_starts_with_no_complete_image(photo_directory):
    with Project(photo_directory) as project:
        project.apply_edits([Edit(0, (BOX,), is_complete=True)])
    with Project(photo_directory, "bird") as project:
        assert project.store.labels == {}
    write_two_classes(photo_directory, photo_directory / "truth.json")
    with Project(photo_directory, "bird") as project:
        assert project.store.labels == {}
        assert "no class 'bird', only: cat, dog" in project.problems[0].message


def test_unreadable_annotations_are_reported(photo_directory):
    (photo_directory / "truth.json").write_text('{"images": [{"file_name": ')
    with Project(photo_directory) as project:
        assert project.problems[0].path.name == "truth.json"
    with pytest.raises(DatasetError, match=r"truth\.json"):
        Project(photo_directory, annotations=photo_directory / "truth.json")


@pytest.mark.parametrize("label", ["../../up", "a/b\\c:%41", "Mačka 顔"])
def test_any_label_stays_in_the_studio_directory(photo_directory, label):
    with Project(photo_directory, label) as project:
        project.apply_edits([Edit(0, (BOX,))])
        assert project.store.path.resolve().parents[1] == photo_directory.resolve() / "haarvest-studio"
    with Project(photo_directory) as project:
        assert (project.label, list_boxes(project.get_labels(0))) == (label, (BOX,))


def test_linked_studio_directory_is_refused(photo_directory, tmp_path):
    (tmp_path / "outside").mkdir()
    (photo_directory / "haarvest-studio").symlink_to(tmp_path / "outside", target_is_directory=True)
    with pytest.raises(OutputError, match="symbolic link"):
        Project(photo_directory)
    assert not list((tmp_path / "outside").iterdir())


def test_directory_without_images_is_refused(tmp_path):
    with pytest.raises(DatasetError, match="contains no images"):
        Project(tmp_path)


def test_rejection_of_a_badly_placed_box_is_not_a_negative(photo_directory):
    far_box = Box((200, 100, 240, 140), "rejected")
    with Project(photo_directory) as project:
        project.apply_edits([Edit(0, (BOX, Box((20, 20, 60, 60), "rejected"), far_box))])
        (image,) = project.create_dataset()
    assert (image.rejected.tolist(), image.is_complete) == ([list(far_box.xyxy)], False)


def test_equivalent_spellings_of_a_label_are_one_class(photo_directory):
    with Project(photo_directory, "red\N{NO-BREAK SPACE}car") as project:
        project.apply_edits([Edit(0, (BOX,))])
    assert project.label == "red car"
    project.output_directory.rename(project.output_directory.with_name("red%C2%A0car"))  # as in the first release
    for label in (None, "red car", "red\N{NO-BREAK SPACE}car"):
        with Project(photo_directory, label) as project:
            assert list_boxes(project.get_labels(0)) == (BOX,)
