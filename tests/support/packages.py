"""Edited copies of ExecuTorch's Python package, and the lab files that name them."""

import json
import os
import shutil

from harness.lab import executorch_package_folders

INSTALLED = executorch_package_folders()[0]


def edited(text, old, new):
    assert text.count(old) == 1, f"{old!r} is there {text.count(old)} times"
    return text.replace(old, new)


def edited_package(folder, edits):
    """`edits` has (old text, new text) by file. Any other file is a link to the installed one."""
    copy = shutil.copytree(INSTALLED, folder / "executorch", copy_function=os.symlink)
    for name, (old, new) in edits.items():
        (copy / name).unlink()
        (copy / name).write_text(edited((INSTALLED / name).read_text(), old, new))
    return folder


def lab_with_package(file, folder):
    """The native board keeps the installed libraries, so that it needs no other image."""
    settings = {"executorch_package": folder, "executorch_host_prefix": INSTALLED}
    lines = [f"{name} = {json.dumps(str(path))}" for name, path in settings.items()]
    file.write_text("\n".join(["version = 1", "[settings]", *lines, ""]))
    return file
