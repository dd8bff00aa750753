import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

import av
import pytest

from tests.helpers import ROOT

CELLS = json.loads((ROOT / "colab.ipynb").read_text(encoding="utf-8"))["cells"]
CODE = ["".join(cell["source"]) for cell in CELLS if cell["cell_type"] == "code"]
PROJECT_FILES = ["pyproject.toml", "ghostlap/__init__.py"]
IN_A_FOLDER = [f"ghostlap-main/{name}" for name in PROJECT_FILES]


@pytest.fixture
def install_cell(tmp_path, monkeypatch):
    """Runs the cell where ghostlap is not installed, with a stand-in for pip. Returns the files that pip was given."""
    given = []

    def pip(project):
        given.extend(path.relative_to(project).as_posix() for path in project.rglob("*") if path.is_file())

    def run():
        exec(CODE[0].replace('%pip install "{project}"', "pip(project)"), {"pip": pip})
        return set(given)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: given)
    return run


def write_zip(path, names):
    with zipfile.ZipFile(path, "a") as archive:
        for name in names:
            archive.writestr(name, "")


@pytest.mark.parametrize(
    "names",
    [
        PROJECT_FILES,
        IN_A_FOLDER,
        [*IN_A_FOLDER, "__MACOSX/ghostlap-main/._pyproject.toml", "__MACOSX/ghostlap-main/ghostlap/.___init__.py"],
        [*IN_A_FOLDER, "ghostlap-main/.venv/lib/pandas/pyproject.toml"],
        [name.replace("/", "\\") for name in IN_A_FOLDER],
    ],
    ids=["git archive", "download", "Finder", "with .venv", "PowerShell"],
)
def test_the_project_is_found_in_any_zip_of_it(install_cell, names):
    write_zip("ghostlap-main.zip", names)
    write_zip("ghostlap-laps.zip", ["driving_log.csv"])
    assert install_cell() == set(PROJECT_FILES)


def test_an_uploaded_folder_is_installed(install_cell):
    write_zip("project.zip", PROJECT_FILES)
    shutil.unpack_archive("project.zip", "ghostlap")
    assert install_cell() == set(PROJECT_FILES)


def test_the_newest_upload_is_installed(install_cell):
    write_zip("ghostlap.zip", PROJECT_FILES)
    os.utime("ghostlap.zip", (1e9, 1e9))
    write_zip("ghostlap (1).zip", [*PROJECT_FILES, "new.py"])
    assert "new.py" in install_cell()


def test_a_missing_or_unfinished_upload_is_named(install_cell):
    Path("ghostlap").mkdir()
    with pytest.raises(RuntimeError, match=r"Upload ghostlap\.zip"):
        install_cell()
    Path("ghostlap.zip").write_bytes(b"PK\x03\x04")
    with pytest.raises(RuntimeError, match="Wait until the upload has ended"):
        install_cell()


def test_ghostlap_is_imported_before_keras_so_that_onednn_is_on():
    assert re.findall(r"^(?:import|from) (ghostlap|keras|tensorflow)", "\n".join(CODE), re.MULTILINE)[0] == "ghostlap"


@pytest.fixture
def colab_kernel(tmp_path, monkeypatch):
    """The name of a kernel that has Colab's versions, and no ghostlap."""
    if not shutil.which("uv"):
        pytest.skip("uv is not on PATH")
    environment = tmp_path / "colab"
    subprocess.run(["uv", "venv", "--quiet", "--no-project", "--python", "3.13", environment], check=True)
    versions = ["--no-config", "-r", ROOT / "tests" / "colab-versions.txt"]
    subprocess.run(["uv", "pip", "install", "--quiet", "--python", environment, *versions], check=True)
    python = shutil.which("python", path=environment / ("Scripts" if os.name == "nt" else "bin"))
    kernel = tmp_path / "kernels" / "colab" / "kernel.json"
    kernel.parent.mkdir(parents=True)
    kernel.write_text(json.dumps({"argv": [python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    # Compiling all of TensorFlow's files would slow the install. pip reads 0 here as "do not compile".
    monkeypatch.setenv("PIP_NO_COMPILE", "0")
    yield "colab"
    shutil.rmtree(environment)


@pytest.mark.slow
def test_the_notebook_goes_from_two_zips_to_a_verdict_and_a_film(colab_kernel, lake_lap, tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    content = tmp_path / "content"
    (content / "ghostlap").mkdir(parents=True)
    shutil.make_archive(str(content / "laps"), "zip", lake_lap.parent, lake_lap.name)
    with zipfile.ZipFile(content / "ghostlap.zip", "w") as archive:
        for pattern in ("*.py", "*.md", "*.toml", "ghostlap/**/*", "models/**/*"):
            for path in ROOT.glob(pattern):
                archive.write(path, "ghostlap" / path.relative_to(ROOT))
        archive.writestr("__MACOSX/ghostlap/._pyproject.toml", "")

    notebook = nbformat.read(ROOT / "colab.ipynb", as_version=4)
    resources = {"metadata": {"path": content}}
    nbclient.NotebookClient(notebook, kernel_name=colab_kernel, timeout=900, resources=resources).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.get("text", "") for output in outputs)
    # Colab looks for this line to offer a restart.
    assert re.search(r"Successfully installed .*ghostlap-.* tensorflow-", printed)
    laps, samples, result, film = (output.data for output in outputs if output.output_type == "execute_result")
    assert "<table>" in laps["text/html"] and "image/png" in samples
    assert "It should drive" in result["text/html"] and "<video" in film["text/html"]
    with av.open(content / "drive.mp4") as video:
        assert video.streams.video[0].frames > 100
