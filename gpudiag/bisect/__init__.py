"""Finds the kernels, launches or settings that make a run fail, by running it again with some of them changed."""
