"""Builds two kernels with hiprtc and runs them. The problem and the results are JSON, on the standard streams."""

import json
import sys

from gpudiag.samples._hip import build, download, launch, malloc, upload

source, level, words, cases, width = json.load(sys.stdin)
per_lane, per_group = build(source, "per_lane", "per_group", options=[level, "-ffp-contract=off"])
for kernel, groups, size in ((per_lane, cases // 64, 64), (per_group, cases, 1)):
    out = malloc(cases * width, "Q")
    launch(kernel, groups, size, upload(words, "Q"), out)
    print(json.dumps(download(out)))
