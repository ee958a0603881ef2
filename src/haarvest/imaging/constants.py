"""Properties of integrals and channels that code without kernels needs too."""

MAX_NARROW_AREA = 257
"""The sum of this many 8-bit values fits 16 bits."""
HALO = 1
"""The pixels on each side of the cells that only feed the gradient."""
