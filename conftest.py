"""The fixtures come from the installed plugin; the harness's own tests also run pytest itself."""

pytest_plugins = ["pytester"]
