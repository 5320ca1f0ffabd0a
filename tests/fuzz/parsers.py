"""Coverage-guided fuzzing of both frame parsers: `python -m tests.fuzz.parsers device|host`.

`device` needs clang with libFuzzer, and `host` the package atheris.
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

TARGET = Path(__file__).with_name("runner_link.cpp")


def build_runner_link(folder, compiler, *flags):
    """Compiles runner_link.cpp with the runner's own sources, and gives the file made."""
    from harness.image import render_project
    from harness.lab import load_lab

    project, built = folder / "project", folder / "runner_link"
    render_project(replace(load_lab().benches("native")[0], runtime=False), project)
    sources = [file for file in (project / "runner").glob("*.cpp") if file.name != "main.cpp"]
    folders = [f"-I{project / name}" for name in ("runner", "generated")]
    generated = f'-DHIL_GENERATED_DIR="{project / "generated"}"'
    strict = ["-std=gnu++17", "-O1", "-g", "-Wall", "-Wextra", "-Werror"]
    command = [compiler, *strict, *flags, *folders, generated, TARGET, *sources, "-o", built]
    subprocess.run(command, check=True)
    return built


def check_host_parser(data):
    from harness.device._protocol import MAX_FRAME_BYTES, FrameParser, Message, encode

    parser, piece = FrameParser(), 1 + len(data) % 97
    for start in range(0, len(data), piece):
        parser.feed(data[start : start + piece])
        assert len(parser._pending) <= MAX_FRAME_BYTES
    message = Message(0x80, 1, 2, data[:4096])
    assert parser.feed(encode(message))[-1] == message


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=["device", "host"])
    parser.add_argument("--seconds", type=int, default=600)
    args = parser.parse_args()
    options = [f"-max_total_time={args.seconds}", "-max_len=20000", "-len_control=0", "-seed=1"]
    if args.side == "device":
        with tempfile.TemporaryDirectory() as folder:
            flags = ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
            fuzzer = build_runner_link(Path(folder), "clang++", *flags)
            sys.exit(subprocess.run([fuzzer, *options], check=False).returncode)
    import atheris

    with atheris.instrument_imports(include=["harness"]):
        import harness.device._protocol  # noqa: F401
    atheris.Setup([sys.argv[0], *options], check_host_parser)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
