"""Small programs that really fail, one for each kind of failure. `gpudiag demo` runs them."""
