"""Boards that are locked, flashed and answering. All of it is private: use `harness.run`."""
