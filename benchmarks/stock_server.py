"""The usual server: PIL, `model.predict` for each frame, eventlet as it comes.

The namespace join is the one addition, since the simulator cannot connect to current python-socketio without it.
"""

import base64
import io
import sys
from typing import Any

import eventlet
import eventlet.wsgi
import flask
import keras
import numpy as np
import socketio
from PIL import Image


def main(model_path: str, port: int) -> None:
    model = keras.models.load_model(model_path, compile=False)
    sio = socketio.Server(async_mode="eventlet")
    deliver = sio.eio.handlers["message"]

    def join_first(transport_id: str, data: str) -> None:
        if sio.manager.sid_from_eio_sid(transport_id, "/") is None:
            deliver(transport_id, "0")
        deliver(transport_id, data)

    def answer(client_id: str, telemetry: dict[str, Any]) -> None:
        frame = np.asarray(Image.open(io.BytesIO(base64.b64decode(telemetry["image"]))))
        steering = float(model.predict(frame[None], verbose=0)[0, 0])
        sio.emit("steer", {"steering_angle": str(steering), "throttle": "0.2"}, to=client_id)

    sio.eio.on("message", join_first)
    sio.on("telemetry", answer)
    eventlet.wsgi.server(eventlet.listen(("127.0.0.1", port)), socketio.WSGIApp(sio, flask.Flask(__name__)))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
