"""The licences of the libraries that a wheel carries, from the packages that gave them."""

import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

# The packages whose headers are compiled into Pawl, so that no shared library stands for them.
HEADER_PACKAGES = {
    "cppzmq": ["cppzmq-dev"],
    "nlohmann/json": ["nlohmann-json3-dev"],
    "pybind11": ["pybind11-dev", "pybind11"],
}
# Build requirements that end up in the wheel, if the build had them.
DISTRIBUTIONS = ("pyarrow", "pybind11")
COMMON = Path("/usr/share/common-licenses")


def _of_debian_package(name: str) -> list[Path]:
    """Debian's file refers to the texts that many packages share, so those come with it."""
    notice = Path("/usr/share/doc", name, "copyright")
    if not notice.exists():
        return []
    shared = re.findall(rf"{COMMON}/([\w.-]*\w)", notice.read_text(errors="replace"))
    return [notice, *filter(Path.exists, map(COMMON.joinpath, shared))]


def _of_distribution(name: str) -> list[Path]:
    files = [file for found in metadata.distributions(name=name) for file in found.files or ()]
    return [Path(str(file.locate())) for file in files if file.parts[1:2] == ("licenses",)]


def _debian_packages_with(library: Path) -> list[str]:
    """auditwheel's own list lacks those that Debian installs by way of /lib."""
    if not shutil.which("dpkg-query"):
        return []
    name = re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name)  # auditwheel has added a hash.
    command = ["dpkg-query", "--search", f"*/{name}"]
    found = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return re.findall(r"^([^:\s]+):", found, re.MULTILINE)


def add(tree: Path) -> None:
    """Copies them into an unpacked wheel, and warns if it finds none for some library."""
    (dist_info,) = tree.glob("*.dist-info")
    owners = {library.name: _debian_packages_with(library) for library in tree.glob("*.libs/*")}
    owners |= HEADER_PACKAGES
    packages = set[str]().union(*owners.values())
    owners |= {library.name: ["pyarrow"] for library in tree.glob("pawl/lib/pawl/libarrow*")}
    licences = {name: _of_debian_package(name) for name in packages}
    licences |= {name: _of_distribution(name) for name in DISTRIBUTIONS}
    for name, files in licences.items():
        for file in files:
            (dist_info / "licenses" / name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, dist_info / "licenses" / name / file.name)

    if lacking := [name for name in sorted(owners) if not any(map(licences.get, owners[name]))]:
        print(
            f"warning: no licence was found for {', '.join(lacking)}. Add theirs to "
            f"{dist_info.name}/licenses before you pass the wheel on.",
            file=sys.stderr,
        )
