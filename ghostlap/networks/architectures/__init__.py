"""Each file here is like model.py. Its name is a choice of `--arch`, and `ghostlap new --arch NAME` copies it."""
