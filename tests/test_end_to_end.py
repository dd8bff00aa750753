import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ghostlap.networks.litert import LiteRtNetwork
from ghostlap.pilot import load_model
from ghostlap.recordings import load_recordings
from ghostlap.sim.wire import CULTURES, SimulatorWire
from tests.helpers import SHARED, ask, drive_process, run_script, stream

PLAIN_KERAS = """
import json, sys, keras, numpy, PIL.Image
frames = numpy.array([numpy.asarray(PIL.Image.open(path)) for path in sys.argv[1:]])
steering = keras.models.load_model("model.h5").predict(frames, verbose=0)[:, 0]
assert "ghostlap" not in sys.modules
print(json.dumps(steering.tolist()))
"""


@pytest.mark.slow
def test_train_then_drive(laps, tmp_path):
    real_laps = SHARED / "recordings" / "lake_keyboard"
    folder = real_laps if real_laps.is_dir() else laps
    training = run_script("train", folder, "--epochs", 2, "--recipe", "classic", cwd=tmp_path)
    assert training.returncode == 0, training.stderr
    assert "Interventions" in training.stdout

    recording = load_recordings(folder).select(slice(0, None, 10))
    paths = list(recording.image_paths[:, 0])
    jpegs = [Path(path).read_bytes() for path in paths]
    model = load_model(tmp_path / "model.h5")
    from_disk = [model(recording.frame(row)) for row in range(len(recording))]
    assert max(from_disk) - min(from_disk) > 0.02
    plain = subprocess.run([sys.executable, "-c", PLAIN_KERAS, *paths], cwd=tmp_path, capture_output=True, check=True)
    in_keras = json.loads(plain.stdout)
    # For driving, the largest convolutions are quantised, and docs/model-file.md promises 0.005. An export is exact.
    assert from_disk == pytest.approx(in_keras, abs=0.005)
    assert run_script("model", "model.h5", "--export", cwd=tmp_path).returncode == 0
    exported = LiteRtNetwork((tmp_path / "model.tflite").read_bytes())
    assert [exported.run(recording.frame(row))[0] for row in range(len(recording))] == pytest.approx(in_keras, abs=1e-5)

    with drive_process(tmp_path / "model.h5", tmp_path / "run") as (process, port):
        with SimulatorWire(port, CULTURES["de-DE"]) as wire:
            assert [ask(wire, jpeg).steering for jpeg in jpegs] == pytest.approx(from_disk, abs=1e-4)
        with SimulatorWire(port, CULTURES["fr-FR"]) as wire:
            answers = stream(wire, jpegs * 3)
            assert sum(answer.is_valid for answer in answers) == 3 * len(jpegs)
        if sys.platform != "win32":
            process.send_signal(signal.SIGINT)
            said = process.communicate(timeout=30)[0]
            assert f"Stopped after {4 * len(jpegs)} frames" in said
            assert f"Saved {len(list(tmp_path.glob('run/*.jpg')))} frame" in said
            assert process.returncode == 0
            assert min((tmp_path / "run").glob("*.jpg")).read_bytes() == jpegs[0]
