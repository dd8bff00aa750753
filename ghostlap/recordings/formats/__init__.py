"""Real-road data sets. Each module has `DATA_SET`, `LOG_NAMES`, `is_log(path)` and `read(path)`."""
