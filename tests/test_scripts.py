"""Reading drive scripts. Each is written here in a form that public projects use, and only these are ever run."""

import base64
import io
import sys
import textwrap

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ghostlap.errors import GhostlapError
from ghostlap.importing.scripts import read_script
from ghostlap.importing.sources import MAX_FILE_BYTES, MAX_FILES, Sources
from ghostlap.importing.steps import stated_recipe
from tests.scripts import COURSE, COURSE_STEPS, drive_script, write_files

FRAME = cv2.resize(np.random.default_rng(0).integers(70, 190, (40, 80, 3), np.uint8), (320, 160))


def read(folder, files, model="model.h5", is_old=False, shape=None):
    write_files(folder, files if isinstance(files, dict) else {"drive.py": files})
    return read_script(Sources(folder / model), folder / model, shape, is_old)


def what_the_model_gets(lines):
    """With the real libraries."""
    Image.fromarray(FRAME).save(packed := io.BytesIO(), "PNG")
    names = {"np": np, "cv2": cv2, "Image": Image, "BytesIO": io.BytesIO, "base64": base64}
    names |= {"data": {"image": base64.b64encode(packed.getvalue())}, "image": Image.open(packed)}
    if "tf." in lines:
        names["tf"] = pytest.importorskip("tensorflow")
    exec(textwrap.dedent(lines), names)
    return np.squeeze(names["x"])


def assert_same_picture(recipe, lines):
    for it in (recipe.preprocessing, stated_recipe(str(recipe)).preprocessing):
        errors = np.abs(np.squeeze(it.prepare(FRAME)) - what_the_model_gets(lines)) / np.abs(it.gain)
        # The libraries round to bytes after each step.
        assert errors.mean() < 0.6 and np.quantile(errors, 0.99) < 2


ARRAY = "x = np.asarray(image)\n"
JPEG = "np.frombuffer(base64.b64decode(data['image']), np.uint8)"
PICTURES = {
    COURSE: COURSE_STEPS,
    ARRAY + "x = x[None, :, :, :]": "rgb",
    ARRAY + "x = cv2.resize(x[60:-25], (200, 66), cv2.INTER_AREA)": "crop 60:135, rgb, resize 66x200",
    ARRAY + "x = cv2.resize(x, None, fx=0.5, fy=0.25, interpolation=cv2.INTER_CUBIC)": "rgb, resize 40x160, cubic",
    ARRAY + "x = cv2.GaussianBlur(cv2.resize(x, (64, 64)), (5, 5), 0)": "rgb, resize 64x64, blur 5",
    ARRAY + "cv2.medianBlur(x, 3)\nx - cv2.GaussianBlur(x, (3, 3), 0)\nimage.convert('L')": "rgb",
    ARRAY + "x = cv2.cvtColor(x, cv2.COLOR_BGR2YUV)": "old-yuv",
    ARRAY + "x = cv2.cvtColor(cv2.cvtColor(x, cv2.COLOR_RGB2BGR), cv2.COLOR_BGR2YUV)": "yuv",
    ARRAY
    + "x = cv2.cvtColor(x.astype('float32') / 255, cv2.COLOR_RGB2YCrCb)": "ycrcb, mean 0 0.5 0.5, std 255 255 255",
    ARRAY + "x = cv2.cvtColor(x, cv2.COLOR_RGB2HSV)[:, :, 1]\nx = cv2.resize(x, (32, 16)).reshape(1, 16, 32, 1)": (
        "hsv, channel 1, resize 16x32"
    ),
    ARRAY + "x = cv2.cvtColor(x[..., ::-1].copy(), cv2.COLOR_RGB2HLS)": "bgr-hls",
    ARRAY + "x = cv2.cvtColor(x, cv2.COLOR_RGB2GRAY)[np.newaxis, ..., np.newaxis] / 255.0 - 0.5": "grey, x/255-0.5",
    ARRAY + "x = 0.299 * x[..., 0] + 0.587 * x[..., 1] + 0.114 * x[..., 2]": "grey",
    ARRAY + "x = np.dot(x[..., :3], [0.299, 0.587, 0.114])": "grey",
    ARRAY + "h, w = x.shape[:2]\nx = x[int(np.ceil(h * 0.35)) : h - h // 10, 20 : w - 20]": (
        "crop 56:144, columns 20:300, rgb"
    ),
    ARRAY + "x = (x / 255.0 - np.array([0.485, 0.456, 0.406])) / [0.229, 0.224, 0.225]": "rgb, imagenet",
    ARRAY + "x = np.array([x], dtype=np.float32)\nx /= 127.5\nx -= 1": "rgb, x/127.5-1",
    ARRAY + "if x.dtype != np.uint8 or x.ndim < 3:\n    x = x * 255.0\nx = np.expand_dims(x, axis=0)": "rgb",
    ARRAY + "x = np.clip(x / 255, 0, 1)": "rgb, x/255",
    f"x = cv2.imdecode({JPEG}, cv2.IMREAD_COLOR)": "bgr",
    f"x = cv2.cvtColor(cv2.imdecode({JPEG}, 1), cv2.COLOR_BGR2RGB)": "rgb",
    "x = np.array(image.convert('RGB').crop((0, 69, 320, 138)).resize((200, 66)))": (
        "crop 69:138, rgb, resize 66x200, pil-cubic"
    ),
    "w, h = image.size\nx = np.array(image.resize((w // 4, h // 4), Image.Resampling.BILINEAR).convert('YCbCr'))": (
        "ycbcr, resize 40x80, pil-linear"
    ),
    "x = np.float32(image.convert('L').resize((70, 30), 0))": "grey, resize 30x70, pil-nearest",
}
WITH_TENSORFLOW = {
    ARRAY + "x = tf.image.resize(x, (66, 200), method='area')": "rgb, resize 66x200, area",
    ARRAY + "x = tf.image.resize(x, (66, 200), method='nearest')": "rgb, resize 66x200, tf-nearest",
    "x = tf.image.resize(tf.keras.utils.img_to_array(image)[60:135], [66, 200]) / 255": (
        "crop 60:135, rgb, resize 66x200, x/255"
    ),
    ARRAY + "x = tf.image.rgb_to_yuv(tf.image.convert_image_dtype(x, tf.float32))[tf.newaxis]": None,
    ARRAY + "x = tf.image.rgb_to_grayscale(tf.image.crop_to_bounding_box(x, 50, 0, 90, 320))": None,
    ARRAY + "x = tf.keras.applications.vgg16.preprocess_input(np.float32(x))": None,
}


@pytest.mark.parametrize(
    "lines", [*PICTURES, *(pytest.param(each, marks=pytest.mark.slow) for each in WITH_TENSORFLOW)]
)
def test_the_steps_that_are_read_make_the_picture_that_the_libraries_make(lines, tmp_path):
    recipe = read(tmp_path, drive_script(lines)).recipe
    if steps := (PICTURES | WITH_TENSORFLOW)[lines]:
        assert str(recipe) == steps
    assert_same_picture(recipe, lines)


STEPS = [
    "x = x[10:-12]",
    "x = x[:, 8:]",
    "x = x[..., ::-1].copy()",
    "x = cv2.resize(x, (90, 50))",
    "x = cv2.resize(x, (64, 64), interpolation=cv2.INTER_AREA)",
    "x = cv2.cvtColor(x, cv2.COLOR_RGB2YUV)",
    "x = cv2.cvtColor(x, cv2.COLOR_BGR2GRAY)",
    "x = x.astype(np.float32)",
    "x = x.astype(np.uint8)",
    "x = x - 128",
    "x = (x / 127.5 - 1).astype(np.float32)",
    "x = x.transpose(1, 0, 2).copy()",
]


@given(st.lists(st.sampled_from(STEPS), max_size=5))
def test_any_mixture_of_steps_is_read_rightly_or_refused(tmp_path_factory, steps):
    # A crop after a resize is rounded to the frame's pixels.
    lines = ARRAY + "\n".join(sorted(steps, key=lambda step: step not in STEPS[:2]))
    try:
        recipe = read(tmp_path_factory.mktemp("project"), drive_script(lines)).recipe
    except GhostlapError:
        return
    expected = what_the_model_gets(lines)
    assert np.abs(np.squeeze(recipe.preprocessing.prepare(FRAME)) - expected).mean() < 1.2 * max(
        recipe.preprocessing.gain
    )


TORCH = (
    "import torch\nfrom torchvision import transforms as T\nfrom torchvision.transforms import v2, functional as TF\n"
)


@pytest.mark.parametrize(
    ("lines", "steps"),
    [
        ("x = T.Compose([T.Resize((66, 200)), T.ToTensor(), T.Normalize([0.5] * 3, [0.5] * 3)])(image)[None]",
         "rgb, resize 66x200, pil-linear, x/127.5-1"),
        ("x = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), T.CenterCrop((80, 320))])(image)",
         "crop 40:120, rgb, x/255"),
        (ARRAY + "x = T.Compose([T.Lambda(lambda it: it / 127.5 - 1), T.ToTensor()])(x)", "rgb, x/127.5-1"),
        (ARRAY + "x = torch.from_numpy(x).permute(2, 0, 1).float().div_(255).unsqueeze(0).to(device)", "rgb, x/255"),
        (ARRAY + "x = torch.Tensor(np.transpose(x, (2, 0, 1))) - torch.tensor([1.0, 2, 3]).view(3, 1, 1)",
         "rgb, mean 1 2 3, std 1 1 1"),
        ("x = TF.to_tensor(TF.resize(TF.crop(image, 60, 0, 80, 320), 40))",
         "crop 60:140, rgb, resize 40x160, pil-linear, x/255"),
    ],
)  # fmt: skip
def test_pytorch(lines, steps, tmp_path):
    top = TORCH + textwrap.dedent("""
        class Net(torch.nn.Module):
            def forward(self, x):
                return self.layers(x / 1000)
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        net = Net().to(device)
    """)
    answer = "with torch.no_grad():\n    s = net(x).view(-1).cpu().item()"
    assert str(read(tmp_path, drive_script(lines, answer, top)).recipe) == steps


PREDICT = "s = float(model.predict(x))\n"


@pytest.mark.parametrize(
    ("lines", "steps"),
    [
        (PREDICT + "s = (s - 0.5) * 2.4175", "y*2.4175-1.20875"),
        (PREDICT + "s /= 25", "y/25"),
        (PREDICT + "s = max(min(-s, 1.0), -1.0)", "y*-1"),
        (PREDICT + "s = float(np.clip(s * GAIN, -0.6, 0.7))", "y*1.5, clip -0.6:0.7"),
        (PREDICT + "if s > 0.5:\n    s = 0.5\nelif s < -0.5:\n    s = -0.5", "clip -0.5:0.5"),
        (PREDICT + "s = limited(s)", "clip -0.4:0.4"),
        (PREDICT + "if abs(s) > 0.3 and speed > 15:\n    throttle = 0\ns = f'{s:.4f}'", ""),
        (PREDICT + "s = str(round(s, 3)).replace('.', ',')", ""),
        (PREDICT + "if not np.isfinite(s):\n    s = 0.0", ""),
        ("s = tf.function(lambda it: model(it) * 2)(x)", "y*2"),
        ("global last\nif not data['image']:\n    send(last, 0)\n    return\nlast = s = model.predict(x)", ""),
        (PREDICT + "global last\nlast += 1\ns *= 0.5 if last < 100 else 1.2", "y*1.2"),
        ("throttle, s = model.predict(x, verbose=0)[0]", "output 1"),
        ("s = model(x, training=False).numpy()[0, 0]", "output 0"),
        ("s = session.run(None, {session.get_inputs()[0].name: x})[0].item()", "output 0"),
        ("if model is not None:\n    s = model.predict(x).item()\nelse:\n    s = 0.0", ""),
        ("if speed < 1:\n    send(0, 1)\n    return\ntry:\n    s = model.predict(x)\nexcept Exception:\n    s = 0", ""),
    ],
)
def test_the_way_to_the_steering(lines, steps, tmp_path):
    top = (
        "last = 0\nGAIN = 1.5\ndef limited(s):\n    if s > 0.4:\n        return 0.4\n    return s if s > -0.4 else -0.4"
    )
    script = read(tmp_path, drive_script(ARRAY, lines, top))
    assert str(script.recipe) == f"rgb, {steps}".strip(", ") and not script.smooths


@pytest.mark.parametrize(
    "lines",
    [
        "global before\nbefore = 0.2 * s + 0.8 * before\ns = np.clip(before, -1, 1)",
        "global last\nif last is not None:\n    s = (s + last) / 2\nlast = s",
        "global before\nbefore += max(-0.1, min(0.1, s - before))\ns = before",
        "recent.append(s)\ns = sum(recent) / len(recent)",
        "kept.append(s)\nif len(kept) > 5:\n    kept.pop(0)\ns = np.mean(kept)",
        "state['s'] = 0.7 * state.get('s', 0) + 0.3 * s\ns = state['s']",
        "if not hasattr(on_frame, 's'):\n    on_frame.s = 0\ns = on_frame.s = 0.5 * (s + on_frame.s)",
    ],
)
def test_smoothing_is_not_taken_for_a_gain(lines, tmp_path):
    top = "from collections import deque\nbefore, last, recent, kept, state = 0.0, None, deque(maxlen=3), [], {}"
    script = read(tmp_path, drive_script(ARRAY, f"{PREDICT}s *= 1.2\n{lines}", top))
    assert str(script.recipe) == "rgb, y*1.2" and "--smoothing" in script.lines[-1]


def test_classes_options_and_other_modules(tmp_path):
    files = {
        "README.md": "",
        "src/settings.py": """
            from dataclasses import dataclass, field
            import os
            ROWS = 50, -20
            SCALE = float(os.environ.get("SCALE", "255"))
            @dataclass(frozen=True)
            class Size:
                width: int = 64
                height: int = field(default=32)
                @property
                def both(self):
                    return self.width, self.height
        """,
        "src/pictures/__init__.py": "from .steps import *",
        "src/pictures/steps.py": """
            import cv2
            from settings import *
            class Base:
                def __init__(self, size):
                    self.steps = [self.crop, lambda it: cv2.resize(it, size.both)]
                @staticmethod
                def crop(picture):
                    return picture[ROWS[0] : ROWS[1]]
            class Prepare(Base):
                def __init__(self, grey=False, **options):
                    super().__init__(Size(**options))
                    if grey:
                        self.steps.append(cv2.equalizeHist)
                def __call__(self, picture):
                    for step in self.steps:
                        picture = step(picture)
                    return picture / SCALE
        """,
        "src/server.py": """
            import base64, io, numpy, socketio, PIL.Image
            class Driver:
                def __init__(self, model, prepare, gain):
                    self.model, self.prepare, self.gain = model, prepare, gain
                    self.sio = socketio.Server()
                    self.sio.on("telemetry", self.answer)
                def answer(self, sid, data):
                    if not data or "image" not in data:
                        self.sio.emit("manual", data={})
                        return
                    frame = numpy.array(PIL.Image.open(io.BytesIO(base64.b64decode(data.get("image")))))
                    steering = self.model.predict(self.prepare(frame)[None]) * self.gain
                    self.sio.emit("steer", {"steering_angle": str(steering), "throttle": "0.2"})
        """,
        "src/run.py": """
            import argparse, os, sys, keras
            import pictures
            from server import Driver
            def main():
                parser = argparse.ArgumentParser()
                parser.add_argument("model")
                parser.add_argument("-g", "--steering-gain", type=float, default=1.1)
                parser.add_argument("--grey", action="store_true")
                args = parser.parse_args()
                if not os.path.exists(args.model):
                    sys.exit("no model")
                Driver(keras.models.load_model(args.model), pictures.Prepare(args.grey, width=128), args.steering_gain)
            if __name__ == "__main__":
                main()
        """,
    }
    assert read(tmp_path, files, "models/best/net.keras").lines == [
        "Read the author's script src/run.py, without running it:",
        "  crop 50:140    src/pictures/steps.py, line 8",
        "  resize 32x128  src/pictures/steps.py, line 5",
        "  x/255          src/pictures/steps.py, line 17",
        "  y*1.1          src/server.py, line 12",
    ]


def line_of(text, script):
    return 1 + script[: script.index(text)].count("\n")


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        ("x = cv2.Canny(x, 100, 200)\nx = x[60:] / 255", "cv2.Canny(x, 100, 200)"),
        ("x = cv2.GaussianBlur(x, (3, 3), 2)", "cv2.GaussianBlur"),
        ("x = (x - 128) / 128", "x - 128"),
        ("x = x.reshape(1, 3, 160, 320)", "x.reshape"),
        ("x = x[:, ::-1]", "x[:, ::-1]"),
        ("x = x / x.max()", "x.max()"),
        ("x = (x / 255).astype(np.uint8)", "(x / 255).astype"),
        ("x = x[settings['top'] :]", "x[settings"),
        ("x = missing.prepare(x)", "missing.prepare"),
        ("x = cv2.createCLAHE().apply(x)", "cv2.createCLAHE"),
        ("x = tf.keras.layers.Resizing(66, 200)(x)", "tf.keras.layers.Resizing"),
        ("x = functools.partial(lambda it, by: it / by, by=255)(x)", "functools.partial"),
        ("x = np.array([each / 255 for each in [x]])", "[each / 255"),
        ("cv2.putText(img=x, text='lap')", "cv2.putText"),
        ("x = np.clip(x, 0, 200)", "np.clip"),
        ("if speed > 10:\n    x = x / 255", "speed > 10"),
        ("for _ in range(settings.n):\n    x = x[1:]", "range(settings.n)"),
        ("view = x[:, :, 0]\nview[:60] = 0", "view[:60]"),
        ("cv2.rectangle(x, (0, 0), (320, 60), 0, -1)", "cv2.rectangle"),
        ("cv2.normalize(x, x, 0, 1, cv2.NORM_MINMAX)", "cv2.normalize"),
        ("x = np.float32(x)\nother = x\nother /= 255", "other /= 255"),
        ("image.thumbnail((64, 64))\nx = np.asarray(image)", "image.thumbnail"),
    ],
)
def test_what_is_not_known_is_named_with_its_line(lines, named, tmp_path):
    script = drive_script(ARRAY + lines, top="import missing, yaml\nsettings = yaml.safe_load(open('settings.yaml'))")
    with pytest.raises(GhostlapError) as refusal:
        read(tmp_path, script)
    assert f"`{named}" in str(refusal.value) and f"drive.py, line {line_of(named, script)}," in str(refusal.value)


@pytest.mark.parametrize(
    "lines",
    [
        "s *= 1 - speed / 60",
        "if speed > 20:\n    s *= 0.8",
        "if abs(s) < 0.05:\n    s = 0",
        "if abs(s) > 0.3:\n    s *= 1.5",
        "s = np.tanh(s)",
        "s = (s + float(other.predict(x))) / 2",
        "s = ANGLES[np.argmax(s)]",
        "s = 0.1",
    ],
)
def test_steering_that_has_no_steps_is_refused_with_those_of_the_picture(lines, tmp_path):
    with pytest.raises(GhostlapError, match=f'--preprocess "{COURSE_STEPS}"'):
        read(tmp_path, drive_script(COURSE, PREDICT + lines, "other = load_model('other.h5')"))


def test_drawing_on_a_copy_or_after_the_model_changes_nothing(tmp_path):
    lines = ARRAY + "cv2.putText(x.copy(), 'fast', (0, 0), 0, 1, 0)\ncv2.imshow('car', x)\nimage.save('frame.jpg')"
    assert str(read(tmp_path, drive_script(lines, PREDICT + "cv2.line(x, (0, 0), (9, 9), 0)")).recipe) == "rgb"


def test_pillow_resized_otherwise_in_tensorflow_1s_time(tmp_path):
    script = drive_script("x = np.asarray(image.resize((64, 64)))")
    assert str(read(tmp_path, script, is_old=True).recipe) == "rgb, resize 64x64, pil-nearest"


def test_two_scripts_must_agree_unless_one_is_for_another_model(tmp_path):
    course, other = drive_script(COURSE), drive_script(COURSE.replace("60:135", "50:140"))
    recorder = drive_script(ARRAY, "s = 0.0")
    assert str(read(tmp_path, {"a.py": course, "b.py": course, "record.py": recorder}).recipe) == COURSE_STEPS
    with pytest.raises(GhostlapError, match=r'disagree. a.py does "crop 60:135.* b.py does "crop 50:140'):
        read(tmp_path, {"b.py": other})
    assert read(tmp_path, {"b.py": other.replace("model.h5", "C:\\\\old\\\\wide.h5")}).name == "a.py"
    assert read(tmp_path, {}, "wide.h5").name == "b.py"
    assert "a model of another name" in read(tmp_path, {"b.py": course}, "third.h5").lines[-1]
    with pytest.raises(GhostlapError, match="for another model"):
        read(tmp_path, {}, shape=(64, 64, 3))


@pytest.mark.parametrize(
    ("files", "is_found"),
    [
        (["model.h5", "TestSimulation.py"], True),
        (["out/run 1/model.h5", "drive.py"], True),
        (["model.h5", "scripts/drive.py"], True),
        (["models/model.h5", "README.md", "inference/drive.py"], True),
        (["model.h5", "somebody else/drive.py"], False),
        (["ann/model.h5", "README.md", "bob/drive.py", "bob/model.h5"], False),
        (["clone/model.h5", "clone/.git", "drive.py"], False),
        (["mine/model.h5", "mine/README.md", "README.md", "theirs/drive.py"], False),
        (["a/b/c/d/model.h5", "drive.py"], False),
    ],
)
def test_only_the_models_own_project_is_read(files, is_found, tmp_path):
    assert bool(read(tmp_path, dict.fromkeys(files, drive_script(COURSE)), files[0])) == is_found


def test_a_model_in_ghostlaps_own_folder_has_no_script():
    from benchmarks.harness import ROOT

    for model in (ROOT / "theirs.h5", ROOT / "models" / "theirs.h5", ROOT / "tests" / "data" / "theirs.h5"):
        assert read_script(Sources(model), model, None, False) is None


def test_nothing_is_run_or_imported(tmp_path):
    mark = tmp_path / "mark"
    writing = f"open({str(mark)!r}, 'w')\nimport os\nos.mkdir({str(mark)!r})\nexec('open(%r, \"w\")' % {str(mark)!r})"
    assert read(
        tmp_path,
        {"drive.py": drive_script(ARRAY, top=f"import helper_of_theirs\n{writing}"), "helper_of_theirs.py": writing},
    )
    assert not mark.exists() and "helper_of_theirs" not in sys.modules


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (drive_script(ARRAY) + "#" * MAX_FILE_BYTES, "limit of 500 kB"),
        ({f"{number}.py": "" for number in range(MAX_FILES + 1)}, "over 500 Python files"),
        (drive_script("x = again(image)", top="def again(it):\n    return again(it)"), "nested over 20 deep"),
        (
            drive_script(ARRAY, top="r = range(99)\nfor a in r:\n for b in r:\n  for c in r:\n   d = 1"),
            "1,000,000 steps",
        ),
        (drive_script(ARRAY, top="a = " + "1 + " * 2000 + "1"), "nested too deeply|not code"),
        (drive_script(ARRAY, top="print 'old'"), r"drive.py, line \d+ is not code"),
    ],
    ids=range(6),
)
def test_the_limits(files, cause, tmp_path):
    with pytest.raises(GhostlapError, match=cause):
        read(tmp_path, files)


def test_vast_values_are_left_unknown(tmp_path):
    top = "a = 9 ** 9 ** 9\nb = 'x' * 10 ** 12\nc = [0] * 10 ** 12\n"
    top += "d = (1,)\nfor _ in range(90):\n    d = (d, d)\nnp.array(d)\nprint({0: 0}[d])"
    assert read(tmp_path, drive_script(ARRAY, top=top))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_a_script_as_windows_saves_it(encoding, tmp_path):
    text = f"# coding: {encoding.removesuffix('-sig')}\n# Grüße\n{drive_script(COURSE)}"
    (tmp_path / "drive.py").write_text(text, encoding, newline="\r\n")
    assert str(read(tmp_path, {}).recipe) == COURSE_STEPS
