"""The conditions under which PyTorch and ExecuTorch are imported and called."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any
from unittest.mock import patch

from harness._system import import_large
from harness.errors import BenchFault


@contextmanager
def quiet() -> Iterator[None]:
    """Drops upstream warnings, such as one for each GPU library that torchao cannot load."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    # With any handler here, as pytest adds one, PyTorch serializes every graph for its trace log.
    trace_log = logging.getLogger("torch.__trace")
    handlers = trace_log.handlers if os.environ.get("TORCH_TRACE") else []
    try:
        with warnings.catch_warnings(), patch.object(trace_log, "handlers", handlers):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


@contextmanager
def repeatably() -> Iterator[None]:
    """Uses one thread, since the order of a sum moves a scale, and keeps the
    test's random state.
    """
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with quiet(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def listing_operators_once() -> Iterator[None]:
    """PyTorch lists all its composite operators again for each namespace, in every decomposition.

    That is a third of the time of a small lowering, and the list does not change during one.
    """
    from torch._export import utils

    name = "_materialize_cpp_cia_ops"
    original = getattr(utils, name, None)
    with patch.object(utils, name, cache(original)) if original else nullcontext():
        yield


@contextmanager
def searching_histograms_once() -> Iterator[None]:
    """An observer's search for its range is slow, and is asked for by each reader of its tensor."""
    from torchao.quantization.pt2e import HistogramObserver

    name = "_non_linear_param_search"
    search = getattr(HistogramObserver, name)

    def remembering(observer: Any) -> Any:
        seen = [each.tolist() for each in (observer.histogram, observer.min_val, observer.max_val)]
        if vars(observer).get("_searched", [None])[0] != seen:
            vars(observer)["_searched"] = seen, search(observer)
        return observer._searched[1]

    with patch.object(HistogramObserver, name, remembering):
        yield


@cache
def import_compiler(modules: tuple[str, ...], hint: str) -> None:
    """Imports parts of ExecuTorch up front, so that a broken install is not blamed on a model."""
    try:
        with quiet():
            for module in modules:
                import_large(module)
    except ImportError as error:
        message = f"ExecuTorch's compiler cannot be imported: {error}."
        raise BenchFault(message, hint=hint) from error
