"""The model zoo and the operator catalogue."""
