"""The server that the simulator connects to, and the three live pages. Start reading at `serving.py`."""
