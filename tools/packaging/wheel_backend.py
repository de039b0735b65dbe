"""The build backend: scikit-build-core's. A wheel then gets its libraries and their licences."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import wheel_licences
from auditwheel.wheeltools import InWheel
from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename
from scikit_build_core import build
from scikit_build_core.build import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

# CMake's own first choices. Otherwise they would be the names that Python was built with, which
# ccache takes for other compilers.
for variable, compiler in ("CC", "cc"), ("CXX", "c++"):
    if shutil.which(compiler):
        os.environ.setdefault(variable, compiler)


def _repair(wheel: Path, folder: Path) -> Path:
    """A copy that carries its libraries. Where they fit no manylinux tag that this host accepts, as
    with conda-forge's, it warns and returns the wheel itself."""
    command = [sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", str(folder), str(wheel)]
    command += ["--zip-compression-level", "0"]  # It is packed once more.
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        (repaired,) = folder.glob("*.whl")
        *_, tags = parse_wheel_filename(repaired.name)
        if not tags.isdisjoint(sys_tags()):
            return repaired
        reason = f"this host could not install {repaired.name}"
    elif refusal := re.search(r'cannot repair ".*" ABI because (.*?)\.', result.stderr):
        reason = refusal[1]
    else:
        raise SystemExit(f"{result.stderr}error: cannot copy the shared libraries into the wheel")
    print(
        f"warning: {wheel.name} cannot carry its shared libraries, because {reason}. It works "
        "only where they stay in place, such as in the conda environment that built it.",
        file=sys.stderr,
    )
    return wheel


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, list[str] | str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        plain = Path(scratch, build.build_wheel(scratch, config_settings, metadata_directory))
        wheel = _repair(plain, Path(scratch, "repaired"))
        Path(wheel_directory).mkdir(parents=True, exist_ok=True)
        packer = InWheel(wheel, Path(wheel_directory, wheel.name))
        packer.zip_compression_level = int(
            os.environ.get("AUDITWHEEL_ZIP_COMPRESSION_LEVEL", zlib.Z_DEFAULT_COMPRESSION)
        )
        with packer as tree:
            wheel_licences.add(tree)
    return wheel.name
