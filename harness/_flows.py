"""The ways in which a model is lowered."""

FLOWS = ("float", "int8", "cmsis-nn", "neutron")
