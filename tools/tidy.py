"""Runs clang-tidy on a build's sources, a folder at a time.

Most of clang-tidy's time goes into parsing library headers. A generated file that includes all of a
folder's sources pays for them once.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass
class Unit:
    name: str
    sources: list[Path] = field(default_factory=list)
    # Each with its value, in order, and without repeats.
    flags: dict[tuple[str, ...], None] = field(default_factory=dict)


def preprocessor_flags(command: str) -> list[tuple[str, ...]]:
    words = iter(shlex.split(command))
    flags: list[tuple[str, ...]] = []
    for word in words:
        if word in ("-isystem", "-include"):
            flags.append((word, next(words)))
        elif word.startswith(("-D", "-I", "-std=")):
            flags.append((word,))
    return flags


def unit_name(source: Path, command: str) -> str:
    # Highway includes a file again for each instruction set, and main() can be defined only once.
    alone = re.search(r"foreach_target\.h|^int main\(", source.read_text(), re.MULTILINE)
    if alone:
        return str(source.relative_to(ROOT))
    # Two targets in one folder may mean different things by the same header.
    target = re.findall(r"CMakeFiles/(\w+)\.dir", command)[0]
    return f"{source.parent.relative_to(ROOT)}.{target}"


def find_units(build: Path, folders: list[Path]) -> list[Unit]:
    units: dict[str, Unit] = {}
    seen = set()
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        wanted = any(source.is_relative_to(folder) for folder in folders)
        if not wanted or source.suffix != ".cc" or source.is_relative_to(build) or source in seen:
            continue
        seen.add(source)
        name = unit_name(source, entry["command"])
        unit = units.setdefault(name, Unit(name))
        unit.sources.append(source)
        unit.flags.update(dict.fromkeys(preprocessor_flags(entry["command"])))
    return sorted(units.values(), key=lambda unit: -len(unit.sources))


def tidy(unit: Unit, build: Path) -> bool:
    generated = build / "tidy" / (unit.name.replace("/", "-") + ".cc")
    generated.parent.mkdir(exist_ok=True)
    generated.write_text("".join(f'#include "{source}"\n' for source in unit.sources))
    command = [
        "clang-tidy-22",  # Older ones also check library headers, and take several times as long.
        "--quiet",
        f"--config-file={ROOT / '.clang-tidy'}",
        f"--header-filter=^{re.escape(str(ROOT))}/",
        str(generated),
        "--",
        "-w",
        *(word for flag in unit.flags for word in flag),
    ]
    start = time.monotonic()
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    passed = result.returncode == 0
    details = "" if passed else f" FAILED\n{result.stdout}{result.stderr}"
    print(f"{unit.name}: {time.monotonic() - start:.0f}s{details}", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a configured build folder")
    parser.add_argument("folders", type=Path, nargs="*", default=[ROOT], help="default: all")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    units = find_units(build, [folder.resolve() for folder in arguments.folders])
    if not units:
        parser.error("the build has no sources in those folders")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: tidy(unit, build), units))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
