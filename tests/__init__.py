from ghostlap.cli import limit_library_threads

limit_library_threads()
