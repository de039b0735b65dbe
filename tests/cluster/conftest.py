"""End-to-end tests with real processes: PAWL_BUILD=build pytest -n 2 tests/cluster

Half of the tests use shared memory, and half TCP; PAWL_TEST_TRANSPORT=auto or tcp chooses for all.
PAWL_TEST_HUGE=1 adds a test that needs about 16 GiB of memory.
PAWL_TEST_CHURN_STEPS sets the length of the test for leaks, as a multiple of 30.
"""

import contextlib
import os
import signal
import zlib
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from driver.s3_server import aws_variables  # noqa: E402
from harness import processes  # noqa: E402
from harness.data import Dataset  # noqa: E402
from harness.hosts import Network, why_no_namespaces  # noqa: E402
from harness.manual import Terminal  # noqa: E402
from harness.proxy import Proxy  # noqa: E402
from harness.run import Run  # noqa: E402
from harness.sandbox import Sandbox  # noqa: E402
from harness.stores import S3Server  # noqa: E402

RUNS = pytest.StashKey[list]()


def openmp_marks():
    """LLVM's OpenMP, which PyTorch may load, leaves one for each process that is killed."""
    return set(Path("/dev/shm").glob(f"__KMP_REGISTERED_LIB_*_{os.getuid()}"))


def pytest_configure(config):
    # Under nohup or `&`, the tests' processes would ignore these too. They inherit no handler.
    for number in signal.SIGHUP, signal.SIGINT:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)

    earlier = openmp_marks()

    def remove_those_of_the_dead():
        for mark in openmp_marks() - earlier:
            if not processes.is_alive(mark.name.split("_")[-2]):
                mark.unlink(missing_ok=True)

    config.add_cleanup(remove_those_of_the_dead)


@pytest.fixture(autouse=True)
def leave_no_process():
    """Fails a test that ends while a process that it started, or a child of one, is alive."""
    processes.adopt_orphans()
    yield
    left = processes.kill_descendants()
    assert not left, f"still running: {left}"


@pytest.fixture
def new_run(tmp_path, request):
    """Makes a Run in a folder of its own. Its logs are shown if the test fails."""
    runs = request.node.stash.setdefault(RUNS, [])

    turn = ["auto", "tcp"][zlib.crc32(request.node.name.encode()) % 2]
    transport = os.environ.get("PAWL_TEST_TRANSPORT", turn)

    def make(**settings):
        settings.setdefault("transport", transport)
        runs.append(Run(tmp_path / f"job{len(runs)}", **settings))
        return runs[-1]

    return make


@pytest.fixture
def terminal(tmp_path):
    return Terminal(processes.BIN, tmp_path)


@pytest.fixture
def sandbox(tmp_path, terminal):
    """It holds the terminal, for a block that listens on every address."""
    with Sandbox(tmp_path / "sandbox") as made:
        terminal.via = made.enter
        yield made


@pytest.fixture
def new_proxy():
    with contextlib.ExitStack() as stack:
        yield lambda port: stack.enter_context(Proxy(port))


@pytest.fixture
def use_endpoint(monkeypatch):
    """Sets the AWS variables for the runs that are made from now on, and for every command."""

    def use(endpoint):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in aws_variables(endpoint).items():
            monkeypatch.setenv(name, value)

    return use


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with contextlib.closing(S3Server(tmp_path_factory.mktemp("s3") / "data")) as server:
        yield server


@pytest.fixture
def s3(s3_server, use_endpoint):
    """A real server, on which s3://bucket/runs is empty."""
    s3_server.empty()
    use_endpoint(s3_server.endpoint)
    return s3_server


@pytest.fixture
def network(tmp_path):
    if reason := why_no_namespaces():
        pytest.skip(reason)
    with contextlib.closing(Network(tmp_path)) as made:
        yield made


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    return Dataset(tmp_path_factory.mktemp("data"))


@pytest.fixture(params=["rollback", "continue"])
def policy(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["backups", "no_backups"])
def backup_tasks(request):
    return request.param


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    report = (yield).get_result()
    if report.failed and call.when == "call":
        report.sections += [(str(run.folder), run.logs()) for run in item.stash.get(RUNS, [])]
        processes.kill_descendants()
