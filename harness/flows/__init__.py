"""How a model is quantized, lowered and judged. Importing this does not import torch."""

from harness.flows._adaptations import ADAPTATIONS, CHANNELS_LAST, UNUSED_CONSTANTS
from harness.flows._backend import Backend, Compiler, Lowering
from harness.flows._flow import (
    Flow,
    built_in_flows,
    cpu_kernel_backends,
    find_flow,
    flow_names,
    is_registered,
    load_built_in_flows,
    load_conftest,
    register_flow,
)
from harness.flows._known_bug import Form, KnownBug, Scene, is_at
from harness.flows._partition import CompiledLayers, Partition
from harness.flows._passes import After, Before, Instead, pass_name
from harness.flows._refusals import Refusals
from harness.flows._witness import Witness, as_module

__all__ = [
    "ADAPTATIONS",
    "CHANNELS_LAST",
    "UNUSED_CONSTANTS",
    "After",
    "Backend",
    "Before",
    "CompiledLayers",
    "Compiler",
    "Flow",
    "Form",
    "Instead",
    "KnownBug",
    "Lowering",
    "Partition",
    "Refusals",
    "Scene",
    "Witness",
    "as_module",
    "built_in_flows",
    "cpu_kernel_backends",
    "find_flow",
    "flow_names",
    "is_at",
    "is_registered",
    "load_conftest",
    "pass_name",
    "register_flow",
]

load_built_in_flows()
