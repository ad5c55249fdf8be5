"""Builds SOURCE with hiprtc and runs its two kernels: `evaluate.py SOURCE OPTION WORDS.npy RESULTS_PER_CASE OUT.npy`."""

import sys
from pathlib import Path

import numpy as np

from gpudiag.samples._hip import build, download, launch, malloc, upload

source, option, words_file, width, results_file = sys.argv[1:]
words = np.load(words_file)
cases, results = len(words), []
per_lane, per_group = build(Path(source).read_text(), "per_lane", "per_group", options=[option, "-ffp-contract=off"])
for kernel, groups, size in ((per_lane, cases // 64, 64), (per_group, cases, 1)):
    out = malloc(cases * int(width), "Q")
    launch(kernel, groups, size, upload(words.ravel().tolist(), "Q"), out)
    results.append(download(out))
np.save(results_file, np.array(results, np.uint64).reshape(2, cases, -1))
