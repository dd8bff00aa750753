"""The laps that the advice after a drive names."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from ghostlap.server.advice import _laps_of


def trained_on(name):
    return SimpleNamespace(path=Path("model.h5"), info=SimpleNamespace(training={"recordings": [{"name": name}]}))


@pytest.mark.parametrize("name", ["{here}/laps", "laps/IMG", "laps/../laps", "..", ".", "", "a\0b"])
def test_a_name_in_a_model_file_is_never_followed_as_a_path(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "laps" / "IMG").mkdir(parents=True)
    assert _laps_of(trained_on("laps")) == [Path("laps")]
    assert _laps_of(trained_on(name.format(here=tmp_path))) == []
