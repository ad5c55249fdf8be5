"""A GPU for machines without one. It stands in for the kernel driver and the chip; HIP and ROCr are AMD's own."""
