"""Reads what a failed program printed, and reaches a verdict from that alone."""
