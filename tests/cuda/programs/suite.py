"""For `pytest --gpudiag`: the test after the one that kills the context must still pass."""

import torch


def total_of_row(row):
    return torch.ones(10, 4, device="cuda")[torch.tensor([row], device="cuda")].sum().item()


def test_first_row():
    assert total_of_row(0) == 4


def test_bad_row():
    assert total_of_row(12) == 4


def test_last_row():
    assert total_of_row(9) == 4
