import shutil

import av
import pytest

from tests.helpers import ROOT


@pytest.mark.slow
def test_the_notebook_goes_from_a_zip_to_a_verdict_and_a_film(lake_lap, tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    shutil.make_archive(str(tmp_path / "laps"), "zip", lake_lap.parent, lake_lap.name)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.read(ROOT / "colab.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    laps, samples, result, film = (output.data for output in outputs if output.output_type == "execute_result")
    assert "<table>" in laps["text/html"] and "image/png" in samples
    assert "It should drive" in result["text/html"] and "<video" in film["text/html"]
    with av.open(tmp_path / "drive.mp4") as video:
        assert video.streams.video[0].frames > 100
