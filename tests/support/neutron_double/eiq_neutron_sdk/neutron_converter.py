"""The compiler under the names that ExecuTorch 1.5 calls."""

from eiq_neutron_sdk.neutron_compiler import CompilationContext, getNeutronTarget
from eiq_neutron_sdk.neutron_compiler import compileModel as convertModel

__all__ = ["CompilationContext", "convertModel", "getNeutronTarget"]
