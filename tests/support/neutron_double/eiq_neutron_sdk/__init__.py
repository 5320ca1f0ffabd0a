"""A stand-in for NXP's eIQ Neutron SDK, at the boundary that ExecuTorch's backend calls.

It lets the real quantizer, partitioner and converter run. It makes no microcode, and says nothing
about what the real compiler would accept.
"""

# The harness neither caches nor runs what a package with this flag has made.
IS_STAND_IN = True
__version__ = "0+stand-in"
