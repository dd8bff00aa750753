"""A drive script in the manner of the Udacity course's, for an environment that has Keras 2 and no ghostlap."""

import base64
import io
import sys

import eventlet.wsgi
import keras
import numpy as np
import socketio
from PIL import Image

model = keras.models.load_model(sys.argv[1])
server = socketio.Server()


@server.on("telemetry")
def steer(sid, data):
    frame = np.asarray(Image.open(io.BytesIO(base64.b64decode(data["image"]))))
    steering = float(model.predict(frame[None], batch_size=1, verbose=0)[0, 0])
    server.emit("steer", {"steering_angle": str(steering), "throttle": "0.2"})


listener = eventlet.listen(("127.0.0.1", 0))
print(keras.__version__, listener.getsockname()[1], flush=True)
eventlet.wsgi.server(listener, socketio.WSGIApp(server), log_output=False)
