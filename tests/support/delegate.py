"""The compiler's half of firmware/doubling_delegate.cpp."""

import torch
from executorch.exir import to_edge
from executorch.exir.backend.backend_api import to_backend
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult

from harness.program import read_program
from tests.support.small_models import Calling


class DoublingBackend(BackendDetails):
    @staticmethod
    def preprocess(edge_program, compile_specs):
        return PreprocessResult(processed_bytes=b"double")


class _Around(torch.nn.Module):
    def __init__(self, delegated):
        super().__init__()
        self.delegated = delegated

    def forward(self, x):
        return self.delegated(x.tanh())[0].sigmoid()


def delegating_program(inputs):
    """Computes sigmoid(2 * tanh(x)), with the doubling in the delegate."""
    doubling = to_edge(torch.export.export(Calling(lambda x: (x + x,)), inputs))
    lowered = to_backend("DoublingBackend", doubling.exported_program(), [])
    whole = to_edge(torch.export.export(_Around(lowered), inputs))
    return read_program(whole.to_executorch().buffer)
