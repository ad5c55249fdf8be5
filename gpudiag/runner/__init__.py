"""Starts workloads and watches them."""
