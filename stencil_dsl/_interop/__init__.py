"""Other libraries' arrays: NumPy, CuPy, PyTorch and xarray."""
