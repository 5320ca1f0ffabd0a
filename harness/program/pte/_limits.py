"""The sizes past which files and tensors are refused, before they are read."""

MAX_PROGRAM_BYTES = 256_000_000
MAX_TENSOR_BYTES = 256_000_000
MAX_INPUT_FILE_BYTES = 256_000_000
# ExecuTorch's kTensorDimensionLimit.
MAX_DIMENSIONS = 16
