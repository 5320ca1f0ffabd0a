"""A stand-in for NXP's eIQ Neutron SDK, at the boundary that ExecuTorch's backend calls.

It lets the real quantizer, partitioner and converter run, and carries their TFLite through for the
model of the chip. It makes no microcode, and says nothing about what the real compiler accepts.
"""

# What a package with this flag has made runs only on an image with the stand-in driver.
IS_STAND_IN = True
__version__ = "0+stand-in"
