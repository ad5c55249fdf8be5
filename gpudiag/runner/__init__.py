"""Starts workloads under the probe, and watches them."""
