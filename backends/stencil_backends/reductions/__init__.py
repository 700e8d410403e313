"""Sums and extremes of arrays, with the same bits however the work is divided.

Floats on the host go to a small C library, which also holds what a program there needs to reduce
its tiles and to compute its scalars. Array operations do the same for all else. Both are exact, so
they agree.
"""
