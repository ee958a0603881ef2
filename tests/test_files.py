import pytest

from haarvest.errors import OutputError
from haarvest.files import refuse_overwriting_inputs, replace_atomically, write_atomically


def test_writing_creates_directories_and_leaves_no_other_file(tmp_path):
    write_atomically(tmp_path / "new/顔.txt", "é")
    assert [path.read_bytes() for path in (tmp_path / "new").iterdir()] == ["é".encode()]


@pytest.mark.parametrize(("cause", "expected"), [(OSError(28, "disk full"), OutputError), (KeyError(), KeyError)])
def test_a_failed_write_keeps_the_previous_content(tmp_path, cause, expected):
    write_atomically(tmp_path / "file", "previous")
    with pytest.raises(expected), replace_atomically(tmp_path / "file") as temporary:
        temporary.write_text("partial")
        raise cause
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous"]


def test_a_directory_or_an_input_is_not_overwritten(tmp_path):
    with pytest.raises(OutputError, match="not a regular file"):
        write_atomically(tmp_path, "text")
    (tmp_path / "input").touch()
    with pytest.raises(OutputError, match="it is the input"):
        refuse_overwriting_inputs(tmp_path / ".." / tmp_path.name / "input", [tmp_path / "input"])
