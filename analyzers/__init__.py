"""Evidence in, findings out: one module for each kind of failure."""
