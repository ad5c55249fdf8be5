"""The on-disk format: what the probes write, and how it is read."""
