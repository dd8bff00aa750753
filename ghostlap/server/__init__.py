"""The server that the simulator connects to."""

from ghostlap.server.serving import Drive, serve

__all__ = ["Drive", "serve"]
