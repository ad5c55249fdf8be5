"""Checks that this machine can be debugged with gpudiag."""
