def test_chases(gpu):
    table = gpu.upload([1 << 40, 0, 0], "Q")
    gpu.launch(gpu.peek, 1, 1, table)
    gpu.launch(gpu.chase, 1, 1, table)
    gpu.last_table = table


def test_peeks(gpu):
    table = getattr(gpu, "last_table", None) or gpu.upload([0, 0, 0], "Q")
    gpu.launch(gpu.peek, 1, 1, table)
    gpu.synchronize()


def test_hangs(gpu):
    gpu.launch(gpu.spin, 1, 1, gpu.upload([0.0]))
    gpu.synchronize()


def test_after(gpu):
    gpu.synchronize()
