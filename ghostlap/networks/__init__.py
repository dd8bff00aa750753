"""The networks and the model file. Importing this package does not import Keras."""
