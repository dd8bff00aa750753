"""What is installed, what a broken installation says, and how a command starts and ends."""

import ast
import os
import re
import signal
import subprocess
import sys
import tomllib
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from ghostlap import cli
from ghostlap.errors import LIBRARIES, BrokenInstall, GhostlapError, explaining_broken_install
from ghostlap.files import CACHE_VARIABLE
from tests.helpers import LAKE_MODEL, ROOT, TINY_MODEL

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
DRIVE = ("-m", "ghostlap", "drive", TINY_MODEL, "--demo", "--laps", 0.01, "--port", 0)
USE_KERAS = "from ghostlap.networks.lazy import keras; keras.Model"
NUMPY_TOO_NEW = "raise AttributeError('numpy has no attribute fix')"
# A library that Windows does not load. TensorFlow, NumPy and OpenCV all wrap the reason in another error.
DLL_FAILURE = """
import ctypes

def load(name):
    if not {has_visual_cpp}:
        raise FileNotFoundError(name)

ctypes.CDLL = load
try:
    raise ImportError({reason!r})
except ImportError:
    raise ImportError("Traceback (most recent call last):")
"""
NOT_FOUND = "DLL load failed while importing cv2: The specified module could not be found."
BLOCKED = "DLL load failed while importing cv2: An Application Control policy has blocked this file."
PRINTING_WHILE_HIDDEN = """
import logging, os, sys
from ghostlap.networks.quiet import native_logs_hidden

with native_logs_hidden():
    logging.basicConfig(format="%(message)s")
    with native_logs_hidden():
        os.write(2, b"native")
    print("python", file=sys.stderr)
logging.warning("shown")
"""
NOTING_WHAT_WAS_LOADED = """
import atexit, sys

@atexit.register
def note():
    with open("loaded.txt", "a") as notes:
        print(*{"av", "cv2"} & set(sys.modules), file=notes)
"""
# A command that keeps an earlier output, under a root logger like TensorFlow's, and then waits in the next.
WAITING_COMMAND = """
import logging, pathlib, sys, time, types
from ghostlap import cli, files

def run(arguments):
    logging.basicConfig()
    for text in ("first", "second", "third"):
        with files.writing(pathlib.Path("out.txt")) as scratch:
            scratch.write_text(text)
            if text == "third":
                print("waiting")
                time.sleep(60)

sys.modules["ghostlap.cli.video"] = types.SimpleNamespace(add_arguments=lambda parser: None, run=run)
sys.argv[1:] = ["video"]
cli.main()
"""


@pytest.fixture
def failure(tmp_path):
    """Run Python with fake modules, given by their source, in front of the real ones. Returns its error stream."""

    def run(arguments, environment=None, **sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
        settings = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}", CACHE_VARIABLE: str(tmp_path / "cache")}
        result = subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=os.environ | settings | (environment or {}),
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == 1, result.stderr
        return result.stderr

    return run


def test_every_dependency_has_an_upper_bound():
    texts = [*PROJECT["dependencies"], *(text for extra in PROJECT["optional-dependencies"].values() for text in extra)]
    unbounded = [it.name for it in map(Requirement, texts) if not any(s.operator == "<" for s in it.specifier)]
    assert unbounded == ["ghostlap"]


def test_every_imported_library_is_declared_and_can_be_named():
    imported = set()
    for path in (ROOT / "ghostlap").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    # The other two come with extras, and have messages of their own.
    assert imported - sys.stdlib_module_names - set(LIBRARIES) == {"ghostlap", "onnx", "pyarrow"}
    assert set(LIBRARIES.values()) <= {Requirement(text).name for text in PROJECT["dependencies"]}


def test_the_wheel_carries_the_starter_files_and_the_models(tmp_path):
    with zipfile.ZipFile(next(WheelBuilder(str(ROOT)).build(directory=str(tmp_path)))) as wheel:
        for name in ("model.py", "augment.py", "balance.py", "train.py", "drive.py"):
            assert wheel.read(f"ghostlap/starter/{name}") == (ROOT / name).read_bytes()
        assert wheel.read("ghostlap/models/lake.h5") == LAKE_MODEL.read_bytes()
        assert sum(name.startswith("ghostlap/models/compiled/") for name in wheel.namelist()) == 3
        assert {"ghostlap/networks/road_frames.jpg", "ghostlap/networks/road_tests.zip"} <= set(wheel.namelist())


@pytest.mark.parametrize("minor", range(9, 17))
def test_commands_refuse_the_pythons_that_the_installer_refuses(minor, monkeypatch, capsys):
    is_supported = f"3.{minor}" in SpecifierSet(PROJECT["requires-python"])
    assert ((3, minor) in cli.PYTHON_VERSIONS) == is_supported
    if not is_supported:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "version_info", (3, minor, 0))
            assert cli.run_command("drive", []) == 1
        assert f"This is Python 3.{minor}, and ghostlap needs 3.11 to 3.14" in capsys.readouterr().err


@pytest.mark.parametrize("command", sorted(cli.COMMANDS.keys() - {"new"}))
def test_every_command_names_a_broken_library(command, failure):
    said = failure(["-m", "ghostlap", command, "laps"], numpy="raise OSError('bad ELF header')")
    assert re.fullmatch(r"Error: The package numpy cannot start \(bad ELF header\)\. .*uv sync --reinstall.*\n", said)


@pytest.mark.parametrize(
    ("sources", "cause", "next_step"),
    [
        ({"sitecustomize": "import sys; sys.modules['cv2'] = None"}, "opencv-python-headless is not inst", "uv run"),
        ({"ai_edge_litert": ""}, "ai-edge-litert cannot start", "--reinstall"),
        ({"keras": "import tensorflow", "tensorflow": NUMPY_TOO_NEW}, "tensorflow cannot start (numpy", "--reinstall"),
        ({"keras": "__version__ = '3.13.2'"}, "keras is too old: this is 3.13.2, and ghostlap needs 3.16", "uv run"),
    ],
)
def test_driving_blames_the_installation_and_not_the_model(failure, sources, cause, next_step):
    (line,) = failure(DRIVE, **sources).splitlines()
    assert line.startswith(f"Error: The package {cause}")
    assert next_step in line
    assert TINY_MODEL.name not in line


@pytest.mark.parametrize(
    ("reason", "has_visual_cpp", "advice"),
    [
        (NOT_FOUND, False, "Visual C++"),
        (NOT_FOUND, True, "--reinstall"),
        (BLOCKED, False, "Smart App Control"),
        (BLOCKED, True, "Smart App Control"),
        ("Could not find the DLL(s) 'msvcp140_1.dll'.", True, "Visual C++"),
    ],
)
def test_the_causes_of_a_dll_failure_are_told_apart(failure, reason, has_visual_cpp, advice):
    said = failure(DRIVE, cv2=DLL_FAILURE.format(reason=reason, has_visual_cpp=has_visual_cpp))
    assert said.startswith(f"Error: The package opencv-python-headless cannot start ({reason})")
    assert [words for words in ("Visual C++", "Smart App Control", "--reinstall") if words in said] == [advice]


def test_what_libraries_print_is_hidden_and_later_messages_are_not():
    result = subprocess.run([sys.executable, "-c", PRINTING_WHILE_HIDDEN], cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "shown\n")


@pytest.mark.skipif(sys.platform != "win32", reason="Only Windows has consoles of this kind")
def test_printing_to_a_windows_console_is_hidden_without_an_error():
    source = PRINTING_WHILE_HIDDEN + "assert sys.stderr.isatty()"
    # This flag gives the child a console that has no window.
    assert subprocess.call([sys.executable, "-c", source], cwd=ROOT, creationflags=subprocess.CREATE_NO_WINDOW) == 0


@pytest.mark.parametrize(("given", "used"), [({}, "1"), ({"TF_ENABLE_ONEDNN_OPTS": "0"}, "0")])
def test_importing_ghostlap_switches_onednn_on_unless_the_user_chose(given, used, failure, monkeypatch):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    keras = "import os, sys; sys.exit(os.environ['TF_ENABLE_ONEDNN_OPTS'])"
    assert failure(["-c", "import ghostlap, keras"], given, keras=keras) == f"{used}\n"


def test_no_process_of_a_film_loads_both_av_and_opencv(laps, tmp_path):
    """On a Mac, each brings its own libavdevice."""
    (tmp_path / "sitecustomize.py").write_text(NOTING_WHAT_WAS_LOADED)
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    command = [sys.executable, "-m", "ghostlap", "video", laps, "-o", "laps.mp4"]
    subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True)
    assert (tmp_path / "loaded.txt").read_text().splitlines() == ["av", "cv2"]


@pytest.mark.parametrize(
    ("av", "message"),
    [
        ("raise OSError('bad ELF header')", "The package av cannot start (bad ELF header)"),
        ("import os; os._exit(3)", "The package av could not encode the film (exit code 3)"),
        ("def open(*a, **k): raise OSError(28, 'full')", "Cannot write laps.mp4: No space left on device"),
    ],
)
def test_a_film_that_cannot_be_encoded_gets_one_message_and_leaves_no_file(av, message, laps, failure, tmp_path):
    said = failure(["-m", "ghostlap", "video", laps, "-o", "laps.mp4"], av=av)
    assert said.splitlines()[-1].startswith(f"Error: {message}") and "Traceback" not in said
    assert not list(tmp_path.glob("*.mp4"))


def test_a_notebook_that_holds_an_old_tensorflow_is_told_to_restart(failure):
    said = failure(
        ["-c", f"import ipykernel, tensorflow; {USE_KERAS}"], ipykernel="", tensorflow="__version__='2.20.0'"
    )
    assert re.search(r"BrokenInstall: The package tensorflow is too old: this is 2.20.0.* restart the notebook", said)


def test_a_missing_backend_is_named(failure):
    said = failure(["-c", USE_KERAS], {"KERAS_BACKEND": "theano"})
    assert re.search(r"BrokenInstall: The package keras cannot start \(.*theano\)\. Set KERAS_BACKEND", said)


def test_a_failed_import_is_found_under_a_message_about_a_file(monkeypatch):
    monkeypatch.setitem(sys.modules, "xdis", None)
    with pytest.raises(BrokenInstall, match=r"^The package xdis is not installed"), explaining_broken_install():
        try:
            import xdis  # noqa: F401
        except ImportError as error:
            raise GhostlapError("model.h5 is damaged.") from error


@pytest.mark.parametrize("source", ["import my_layers", "from numpy import nothing", "import numpy.nothing"])
def test_a_wrong_import_in_the_users_code_is_not_blamed_on_the_installation(source):
    with pytest.raises(ImportError), explaining_broken_install():
        exec(source, {"__name__": "model"})


@pytest.mark.skipif(os.name == "nt", reason="Windows ends a process without a signal")
def test_a_terminated_command_cleans_up_and_its_notices_are_plain(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", WAITING_COMMAND], cwd=tmp_path, env=environment, **pipes) as process:
        assert process.stdout.readline() == "waiting\n"
        process.send_signal(signal.SIGTERM)
        said = process.communicate(timeout=30)[1]
    assert process.returncode == cli.EXIT_INTERRUPTED
    assert re.fullmatch(r"The earlier out.txt is kept as previous/\S+\nInterrupted.\n", said)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.txt", "previous"]
    assert (tmp_path / "out.txt").read_text() == "second"
