"""The networks and the model file. Importing this package does not import Keras."""

import os

# These must be set before TensorFlow is imported, and a user's own file may import it first.
# oneDNN doubles training speed, and TensorFlow leaves it off on many processors.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
