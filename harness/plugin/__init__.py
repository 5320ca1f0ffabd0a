"""The pytest plugin. It imports nothing heavy until a test asks for one of its fixtures."""

pytest_plugins = [
    "harness.plugin._selection",
    "harness.plugin._observer",
    "harness.plugin._options",
    "harness.plugin._fixtures",
]
