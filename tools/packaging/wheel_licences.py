"""The licences of the libraries that a wheel carries, from the packages that gave them."""

import json
import re
import shutil
import sys
from importlib import metadata
from pathlib import Path

# Debian's packages whose headers are compiled into Pawl, so that no shared library stands for them.
HEADER_PACKAGES = ("cppzmq-dev", "nlohmann-json3-dev", "pybind11-dev")
# Build requirements that end up in the wheel, if the build had them.
DISTRIBUTIONS = ("pyarrow", "pybind11")
COMMON = Path("/usr/share/common-licenses")


def _of_system_package(name: str) -> list[Path]:
    """Debian's file refers to the texts that many packages share, so those come with it."""
    notice = Path("/usr/share/doc", name, "copyright")
    if not notice.exists():
        return list(Path("/usr/share/licenses", name).glob("*"))
    shared = re.findall(rf"{COMMON}/([\w.-]*\w)", notice.read_text(errors="replace"))
    return [notice, *filter(Path.exists, map(COMMON.joinpath, shared))]


def _of_distribution(name: str) -> list[Path]:
    files = [file for found in metadata.distributions(name=name) for file in found.files or ()]
    return [Path(str(file.locate())) for file in files if file.parts[1:2] == ("licenses",)]


def _packages_of_libraries(dist_info: Path) -> list[str]:
    """One for each library that auditwheel has copied and could trace to a package."""
    bill = dist_info / "sboms/auditwheel.cdx.json"
    components = json.loads(bill.read_text())["components"] if bill.exists() else []
    return [component["name"] for component in components[1:]]  # The first is the wheel.


def add(tree: Path) -> None:
    """Copies them into an unpacked wheel, and warns if it finds none for some library."""
    (dist_info,) = tree.glob("*.dist-info")
    packages = _packages_of_libraries(dist_info)
    licences = {name: _of_system_package(name) for name in (*packages, *HEADER_PACKAGES)}
    licences |= {name: _of_distribution(name) for name in DISTRIBUTIONS}
    for name, files in licences.items():
        for file in files:
            (dist_info / "licenses" / name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, dist_info / "licenses" / name / file.name)

    carried = len(list(tree.glob("*.libs/*")))
    if lacking := carried - sum(bool(licences[name]) for name in packages):
        print(
            f"warning: no licence was found for {lacking} of the wheel's {carried} libraries. Add "
            f"theirs to {dist_info.name}/licenses before you pass the wheel on.",
            file=sys.stderr,
        )
