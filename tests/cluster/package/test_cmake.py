"""`cmake --install`, and examples/cpp as a project of its own."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from installs import (
    BUILD,
    BUILD_PATIENCE_S,
    ROOT,
    bare_environment,
    check_that_it_reaches_s3,
    check_that_parquet_trains,
    loaded_libraries,
    output_of,
    start,
    without_sanitizers,
)

pytestmark = without_sanitizers


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after it was installed, so nothing in it can depend on where that was."""
    folder = tmp_path_factory.mktemp("install").resolve()
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "prefix")


def test_the_library_exports_its_public_calls_and_nothing_else(prefix):
    (library,) = prefix.glob("lib*/libpawl.so")
    header = (prefix / "include" / "pawl" / "client.h").read_text()
    public = re.search(r"^class Client \{$(.*?)^ private:$", header, re.M | re.S)[1]
    declared = re.findall(r"(~?\w+)\(", re.sub(r"//.*", "", public))

    symbols = output_of("nm", "--dynamic", "--defined-only", "--demangle", library)
    exported = {re.split(r"[(\[]", line.split(maxsplit=2)[2])[0] for line in symbols.splitlines()}

    assert exported == {f"pawl::Client::{name}" for name in declared}
    assert not [name for name in loaded_libraries(library) if re.search("rocksdb|libcu|blas", name)]


def test_it_reaches_s3(prefix, s3):
    check_that_it_reaches_s3(s3, prefix / "bin")


def test_it_reads_parquet_and_only_the_plugin_needs_arrow(prefix, new_run):
    check_that_parquet_trains(new_run, prefix / "bin")
    for program in "pawl", "worker":
        assert not [name for name in loaded_libraries(prefix / "bin" / program) if "arrow" in name]


def test_the_headers_include_only_each_other_and_the_standard_library(prefix):
    headers = {path.name: path.read_text() for path in (prefix / "include").rglob("*.*")}
    assert headers.keys() == {"client.h", "status.h"}
    for included in re.findall(r"#include (\S+)", "".join(headers.values())):
        assert re.fullmatch(r'<\w+>|"pawl/status\.h"', included)


def test_another_project_builds_against_it_trains_and_leaves_on_sigterm(prefix, tmp_path, new_run):
    project = tmp_path / "project"
    shutil.copytree(ROOT / "examples/cpp", project, ignore=shutil.ignore_patterns("build", "runs"))
    output_of("cmake", "-S", project, "-B", project / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", project / "build")
    program = project / "build" / "curve_fit"
    libraries = loaded_libraries(program)
    (library,) = (name for name in libraries if re.fullmatch(r"libpawl\.so\.[\d.]+", name))
    assert libraries[library].is_relative_to(prefix)

    run = new_run()
    pawl = start(run, prefix / "bin", project / "job.toml", f"run.dir={run.dir}")
    run.finish()
    np.testing.assert_allclose(run.weights()["coefficients"], [1, -2, 3], atol=1e-3)
    assert run.events("eval")[-1].loss < 1e-6
    assert "y = 1.000 -2.000x +3.000x^2" in pawl.output

    run = new_run(worker_command=[program], shards=1, workers=1, steps=10**9, log_every_steps=100)
    pawl = start(run, prefix / "bin")
    guest = run.spawn("guest", [program, run.job])
    name = run.name_of(guest.pid)
    run.wait_for("step", count=len(run.events("step")) + 1)
    guest.terminate()
    run.wait_for("worker_left", worker=name)
    pawl.terminate()
    assert not run.evictions()
    assert not run.events("resumed")


def test_a_missing_library_is_named_with_the_ways_to_get_it(tmp_path):
    done = subprocess.run(
        ["cmake", "-S", ROOT, "-B", tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON"],
        env={**bare_environment(), "PKG_CONFIG_LIBDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=BUILD_PATIENCE_S,
    )
    assert done.returncode != 0
    for words in "fmt,", "libzmq", "tools/install_deps.sh", "environment.yml":
        assert words in done.stderr
