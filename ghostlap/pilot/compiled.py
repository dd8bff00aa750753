# SHIM
from ghostlap.pilot import CompiledModel, load_model  # noqa: F401
