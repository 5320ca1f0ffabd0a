"""`pytest -p harness.upstream` runs ExecuTorch's own backend tests on a board, unchanged."""

pytest_plugins = ["harness.upstream._plugin"]
