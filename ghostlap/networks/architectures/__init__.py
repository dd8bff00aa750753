"""One file for each family of networks. Whatever a file lists in `ARCHITECTURES` becomes a choice of `--arch`."""
