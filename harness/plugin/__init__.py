"""The pytest plugin. It imports nothing heavy until a test asks for one of its fixtures."""

pytest_plugins = [
    "harness.plugin._root_folder",
    "harness.plugin._options",
    "harness.plugin._collection",
    "harness.plugin._fixtures",
    "harness.plugin._seeds",
    "harness.plugin._outcomes",
    "harness.plugin._recording",
    "harness.plugin._workers",
]
