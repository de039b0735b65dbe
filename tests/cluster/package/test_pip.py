"""pip's ways to install Pawl. They use no network: the build requirements and NumPy come from the
folder that `tools/install_deps.sh test` fills, or from PAWL_TEST_WHEELS."""

import os
import re
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import numpy as np
from harness import tasks
from harness.manual import Terminal
from installs import (
    ROOT,
    bare_environment,
    build_setting,
    check_that_it_reaches_s3,
    check_that_parquet_trains,
    loaded_libraries,
    output_of,
    start,
    without_sanitizers,
)

pytestmark = without_sanitizers

WHEELS = Path(os.environ.get("PAWL_TEST_WHEELS", ROOT / ".venv" / "wheels"))
PROGRAMS = {"pawl", "ps_server", "worker"}
# glibc, and what the manylinux standard leaves to the host so that a process has only one of each.
FROM_THE_HOST = re.compile(r"lib(c|m|mvec|dl|rt|pthread|resolv|stdc\+\+|gcc_s|z)\.so\.\d+")

LEAST_SQUARES = """
import numpy as np
import pawl

x = np.random.default_rng(0).normal(size=(40, 3))
y = x @ [1.0, -2.0, 3.0]
with pawl.join({"w": np.zeros(3)}, samples=len(x)) as run:
    for task in run:
        error = x[task.indices] @ task.weights["w"] - y[task.indices]
        task.gradients["w"][:] = 2 * error @ x[task.indices] / len(error)
        task.push(np.mean(error**2))
"""


def pip(*arguments):
    assert WHEELS.is_dir(), f"{WHEELS} does not exist; run tools/install_deps.sh test"
    offline = ["--no-index", f"--find-links={WHEELS}", "--no-cache-dir"]
    # With the build's own flags ccache has every object already.
    flags = [
        f"--config-settings=cmake.define.{name}={build_setting(name)}"
        for name in ("PAWL_WERROR", "PAWL_CUDA")
    ]
    environment = {**os.environ, "AUDITWHEEL_ZIP_COMPRESSION_LEVEL": "0"}
    environment.pop("PYTHONPATH", None)
    output_of(sys.executable, "-m", "pip", *arguments, *offline, *flags, env=environment)


def install(source, venv, *options):
    """Into a new, empty environment. Returns its folder of programs."""
    output_of(sys.executable, "-m", "venv", "--without-pip", venv)
    pip("--python", venv / "bin" / "python", "install", "--no-compile", *options, source)
    return venv / "bin"


def check_that_it_carries_its_libraries(venv):
    (package,) = venv.resolve().glob("lib/python*/site-packages/pawl")
    (extension,) = package.glob("_native.*.so")
    for file in extension, *(package / "bin" / name for name in PROGRAMS):
        libraries = loaded_libraries(file)
        carried = {name: path for name, path in libraries.items() if not FROM_THE_HOST.match(name)}
        assert {path.parent for path in carried.values()} == {package.with_name("pawl_train.libs")}
        assert not [name for name in libraries if name.startswith("libcu")]


def check_that_it_carries_their_licences(venv):
    (dist_info,) = venv.glob("lib/python*/site-packages/pawl_train-*.dist-info")
    licences = dist_info / "licenses"
    # auditwheel puts a hash into each name.
    carried = [file.name for file in dist_info.with_name("pawl_train.libs").iterdir()]
    originals = [re.sub(r"-[0-9a-f]{8}(?=\.)", "", name) for name in carried]
    owners = output_of("dpkg-query", "--search", *(f"*/{name}" for name in originals))
    packages = set(re.findall(r"^([^:\s]+):", owners, re.MULTILINE))
    assert len(packages) > 20
    assert [name for name in packages if not (licences / name / "copyright").is_file()] == []
    assert "Apache Arrow" in (licences / "pyarrow/NOTICE.txt").read_text()
    assert "GNU LESSER GENERAL PUBLIC" in (licences / "libzmq5/LGPL-3").read_text()
    assert (licences / "nlohmann-json3-dev/copyright").is_file()
    assert (licences / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    assert (licences / "cuda-runtime").is_dir() or build_setting("PAWL_CUDA") != "ON"
    assert "licenses/libzmq5/copyright,sha256=" in (dist_info / "RECORD").read_text()


def check_that_numpy_trains(new_run, programs):
    run = new_run(worker_command=["python", "train.py"], optimizer="sgd", lr=0.1, steps=100)
    (run.folder / "train.py").write_text(LEAST_SQUARES)
    start(run, programs)
    run.finish()
    np.testing.assert_allclose(run.weights()["w"], [1, -2, 3], atol=1e-3)


def check_the_manuals_tasks(programs, s3):
    """The tests' own packages stand in for the extras, which would need the network."""
    (packages,) = programs.parent.glob("lib/python*/site-packages")
    (packages / "extras.pth").write_text(sysconfig.get_path("purelib"))
    terminals = (Terminal(programs, programs.parent.with_name(f"user{k}")) for k in range(3))
    tasks.fine_tune(next(terminals))
    tasks.train_on_clicks_daily(next(terminals))
    tasks.run_on_spot_machines(next(terminals), s3)


def test_a_wheel_holds_all_that_training_needs(tmp_path, new_run, dataset, request):
    pip("wheel", "--no-deps", f"--wheel-dir={tmp_path}", ROOT)
    (wheel,) = tmp_path.glob("pawl_train-*-manylinux_*.whl")
    programs = install(wheel, tmp_path / "venv")

    names = [name for name in zipfile.ZipFile(wheel).namelist() if not name.endswith("/")]
    version = build_setting("CMAKE_PROJECT_VERSION")
    folders = {"pawl", "pawl_train.libs", f"pawl_train-{version}.dist-info"}
    assert {name.partition("/")[0] for name in names} == folders
    assert {Path(name).name for name in names if name.startswith("pawl/bin/")} == PROGRAMS
    assert {"pawl/py.typed", "pawl/_native.pyi", "pawl/torch/__init__.py"} <= set(names)
    assert not [name for name in names if name.endswith((".h", ".a", ".pyc"))]
    for name in PROGRAMS:
        assert version in output_of(programs / name, "--version", env=bare_environment())
    check_that_it_carries_its_libraries(programs.parent)
    check_that_it_carries_their_licences(programs.parent)
    check_that_numpy_trains(new_run, programs)
    check_that_parquet_trains(new_run, programs)

    # The digest depends on the kernels that OpenBLAS picks, so it shows that they are the same.
    run = new_run(**dataset.mlp(hidden=[64]))
    start(run, programs)
    assert run.finish() == run.clean_digest()
    check_the_manuals_tasks(programs, request.getfixturevalue("s3"))


def test_an_install_from_a_git_url_trains(tmp_path, new_run, request):
    repository = tmp_path / "repository"
    output_of("git", "init", "--bare", repository, env=bare_environment())
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}"]
    git += ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for command in ["add", "--all"], ["commit", "--message=Add the working tree"]:
        output_of(*git, *command, cwd=ROOT, env=bare_environment())

    programs = install(f"git+{repository.as_uri()}", tmp_path / "venv")
    shutil.rmtree(repository)

    check_that_it_carries_its_libraries(programs.parent)
    check_that_numpy_trains(new_run, programs)
    check_that_parquet_trains(new_run, programs)
    check_that_it_reaches_s3(request.getfixturevalue("s3"), programs)
    check_the_manuals_tasks(programs, request.getfixturevalue("s3"))


def test_an_editable_install_runs_the_checkouts_python(tmp_path, new_run):
    build = f"--config-settings=build-dir={ROOT}/build-editable"  # Beside the wheel's test.
    programs = install(ROOT, tmp_path / "venv", build, "--editable")

    script = "import pawl._arrays as module; print(module.__file__)"
    source = output_of(programs / "python", "-c", script, env=bare_environment(), cwd=tmp_path)
    assert Path(source.strip()) == ROOT / "python/pawl/_arrays.py"
    check_that_numpy_trains(new_run, programs)
    check_that_parquet_trains(new_run, programs)
    (tmp_path / "alone.py").write_text(LEAST_SQUARES.replace("len(x))", "len(x), local=True)"))
    output_of(programs / "python", "alone.py", env=bare_environment(), cwd=tmp_path)
