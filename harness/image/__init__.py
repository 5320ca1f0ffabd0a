"""Firmware projects, rendered and built."""

from harness.image._build import ImageSupplier, build_application
from harness.image._callers import own_code_of
from harness.image._image import (
    CodeLocation,
    Image,
    delegate_addresses,
    digest,
    kernel_addresses,
    locate,
    short_name,
)
from harness.image._install import Install, board_kernels
from harness.image._kernels import missing_kernels, unlisted_kernels
from harness.image._link_map import flash_by_object, kernel_flash, kernel_objects, ram_by_object
from harness.image._own_sources import own_sources
from harness.image._pitfalls import limitations, misleading_options
from harness.image._project import read_tree
from harness.image._user_project import (
    OVERWRITE_HINT,
    application_files,
    render_project,
    write_project,
)
from harness.image._vectors import StoredTensor, Vector, blank_vector, make_vector, vector_count
from harness.image._workspace import BuildFailed

__all__ = [
    "OVERWRITE_HINT",
    "BuildFailed",
    "CodeLocation",
    "Image",
    "ImageSupplier",
    "Install",
    "StoredTensor",
    "Vector",
    "application_files",
    "blank_vector",
    "board_kernels",
    "build_application",
    "delegate_addresses",
    "digest",
    "flash_by_object",
    "kernel_addresses",
    "kernel_flash",
    "kernel_objects",
    "limitations",
    "locate",
    "make_vector",
    "misleading_options",
    "missing_kernels",
    "own_code_of",
    "own_sources",
    "ram_by_object",
    "read_tree",
    "render_project",
    "short_name",
    "unlisted_kernels",
    "vector_count",
    "write_project",
]
