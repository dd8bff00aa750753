"""Drive scripts in the form that most public projects have."""

import textwrap

COURSE_STEPS = "crop 60:135, yuv, blur 3, resize 66x200, x/255"
COURSE = """\
x = cv2.cvtColor(np.asarray(image)[60:135, :, :], cv2.COLOR_RGB2YUV)
x = cv2.GaussianBlur(x, (3, 3), 0)
x = np.array([cv2.resize(x, (200, 66)) / 255])"""
_SCRIPT = """\
import base64
from io import BytesIO
import cv2, eventlet, socketio
import numpy as np
import tensorflow as tf
from keras.models import load_model
from PIL import Image

server = socketio.Server()
model = None
{top}

@server.on("telemetry")
def on_frame(sid, data):
    speed = float(data["speed"])
    image = Image.open(BytesIO(base64.b64decode(data["image"])))
{body}
    send(s, 1 - speed / 20)

def send(angle, pedal):
    server.emit("steer", data={{"steering_angle": angle.__str__(), "throttle": str(pedal)}})

if __name__ == "__main__":
    model = load_model("model.h5")
    session = model.session()
    eventlet.wsgi.server(eventlet.listen(("", 4567)), socketio.WSGIApp(server))
"""


def drive_script(picture, answer="s = float(model.predict(x))", top=""):
    """The first lines make `x` of `image`, and the second make the steering `s`."""
    return _SCRIPT.format(top=top, body=textwrap.indent(f"{picture}\n{answer}", "    "))


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
