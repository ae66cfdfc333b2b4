"""A file is replaced whole, or left alone."""

import os

import pytest

from gpustump import AdaBoostClassifier, load
from gpustump.atomic import replacing


@pytest.fixture
def model():
    return AdaBoostClassifier(2).fit([[0], [1]], [0, 1])


@pytest.fixture
def earlier(tmp_path):
    path = tmp_path / "model.json"
    path.write_text("earlier")
    return path


@pytest.mark.parametrize("name", ["model.json", "link.json"])
def test_a_read_only_file_is_left_alone(model, earlier, tmp_path, name):
    (tmp_path / "link.json").symlink_to(earlier)
    earlier.chmod(0o444)
    with pytest.raises(PermissionError, match=f"read-only.*{name}"):
        model.save(tmp_path / name)
    assert earlier.read_text() == "earlier"
    assert sorted(os.listdir(tmp_path)) == ["link.json", "model.json"]

    earlier.chmod(0o644)
    model.save(tmp_path / name)
    assert load(earlier).predict([[1]]) == [1]


def test_a_file_that_only_others_may_write_is_left_alone(model, earlier, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(PermissionError):
        model.save(earlier)
    assert earlier.read_text() == "earlier"


def test_a_librarys_error_keeps_its_message(earlier):
    with pytest.raises(OSError, match="CRC check failed"), replacing(earlier):
        raise OSError("CRC check failed")
    assert earlier.read_text() == "earlier"
