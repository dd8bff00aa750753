"""The server that the simulator connects to."""
