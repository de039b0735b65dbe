"""Runs whose hosts are network namespaces, with faults made by nftables."""

import sys

import pytest
from harness.run import SHORT_S

EVERYWHERE = "--listen=0.0.0.0:0"
PORT = 7000  # Free, since each host is the test's own.


class Cluster:
    """Two hosts for shards, and two for workers, which cannot see the run folder."""

    def __init__(self, network, new_run, tmp_path, ipv6=False, **settings):
        self.hosts = [network.add_host(ipv6) for _ in range(4)]
        self.shards, self.workers = self.hosts[:2], self.hosts[2:]
        secret = tmp_path / "secret"
        secret.write_text("correct horse battery staple\n")
        first = f"[{self.shards[0].address}]" if ipv6 else self.shards[0].address
        settings.setdefault("coordinator", f"{first}:{PORT}")
        # The hosts have one kernel, so they would share memory.
        self.run = new_run(secret_file=secret, transport="tcp", **settings)
        for host in self.workers:
            host.hide(self.run.dir)

    def start_shard(self, index, *flags, **options):
        return self.shards[index].start(self.run, "shard", f"--index={index}", *flags, **options)

    def start_workers(self):
        return [host.start(self.run, "worker", "--workers=1") for host in self.workers]

    def start(self):
        """Returns the supervisor of shard 0."""
        self.start_workers()
        self.start_shard(1)
        return self.start_shard(0)

    def wait_at(self, gate):
        gate.wait(2)
        assert (self.run.dir / "coordinator").read_text().split()[1] == "encrypted"

    def cut(self, victim, direction):
        others = [host for host in self.hosts if host is not victim]
        if direction != "outbound":
            victim.drop_from(*others)
        if direction != "inbound":
            for other in others:
                other.drop_from(victim)

    def heal(self):
        for host in self.hosts:
            host.heal()

    def finish(self):
        assert self.run.finish() == self.run.clean_digest()


@pytest.fixture
def new_cluster(network, new_run, tmp_path):
    return lambda **settings: Cluster(network, new_run, tmp_path, **settings)


@pytest.mark.parametrize("direction", ["both", "inbound", "outbound"])
def test_f21_a_worker_that_is_cut_off_is_evicted_and_returns(new_cluster, direction):
    cluster = new_cluster(heartbeat_timeout=SHORT_S)
    run, victim = cluster.run, cluster.workers[0]
    gate, later = run.hold(5), run.hold(9)
    cluster.start()
    cluster.wait_at(gate)
    name = run.wait_for("worker_joined", host=victim.name).worker

    cluster.cut(victim, direction)
    gate.release()
    run.wait_for("worker_evicted", worker=name)
    # The other worker may be held in a task from before the rollback, and the run may need it.
    last = run.hold(10)
    later.release()
    last.wait()
    cluster.heal()
    run.wait_for("worker_joined", count=2, worker=name)
    last.wait(2)
    last.release()

    cluster.finish()
    assert {evicted for evicted, _ in run.evictions()} == {name}
    assert not run.losses()


@pytest.mark.parametrize("index", [0, 1])
def test_f21_a_shard_is_partitioned_from_the_rest(new_cluster, index):
    cluster = new_cluster(heartbeat_timeout=SHORT_S)
    run = cluster.run
    gate, later = run.hold(5), run.hold(9)
    cluster.start()
    cluster.wait_at(gate)

    cluster.cut(cluster.shards[index], "both")
    gate.release()
    run.wait_for("shard_lost", shard=1, reason="heartbeat")
    cluster.heal()
    later.wait(2)
    later.release()

    cluster.finish()
    assert run.events("resumed")
    assert {shard for shard, _ in run.losses()} == {1}


def test_lost_packets_change_nothing(new_cluster):
    cluster = new_cluster()
    gate = cluster.run.hold(1)
    cluster.start()
    cluster.wait_at(gate)
    for host in cluster.hosts:
        host.drop("numgen inc mod 25 == 0")
    gate.release()

    cluster.run.wait_for("step", step=10)
    assert all(host.dropped() > 5 for host in cluster.hosts)
    cluster.finish()
    assert not cluster.run.evictions() and not cluster.run.losses()


def test_f21_idle_connections_that_are_silently_dropped_are_made_again(new_cluster):
    cluster = new_cluster(heartbeat_timeout=4)
    gate = cluster.run.hold(5)
    cluster.start()
    cluster.wait_at(gate)
    for host in cluster.workers:
        host.forget_connections()
    gate.release()

    cluster.finish()
    assert all(host.dropped() for host in cluster.workers)
    assert not cluster.run.evictions() and not cluster.run.losses()


def test_f8_a_wrong_secret_and_another_job_are_refused(new_cluster, network, tmp_path):
    cluster = new_cluster()
    run, outside = cluster.run, network.add_host()
    outside.hide(run.dir)
    gate = run.hold(3)
    coordinator = cluster.start()
    cluster.wait_at(gate)

    wrong = tmp_path / "wrong"
    wrong.write_text("not the secret of this run\n")
    impatient = dict(heartbeat_timeout=SHORT_S, max_restarts=0)
    for problem, settings, status in (
        ("secret", {"secret_file": wrong}, 1),
        ("seed", {"seed": 9}, 2),
    ):
        stranger = outside.start(run, "worker", "--workers=1", **impatient, **settings)
        assert stranger.wait() == status
        assert problem in stranger.output.splitlines()[-1]
        coordinator.wait_for_output(f"warning: .*{problem}")
    gate.release()

    cluster.finish()
    assert not run.events("worker_joined", host=outside.name)
    assert not run.evictions()


@pytest.mark.parametrize("index", [0, 1])
def test_f7_an_address_that_nobody_can_reach_is_named(new_cluster, index):
    cluster = new_cluster(heartbeat_timeout=SHORT_S)
    nowhere = "192.0.2.200:7001"
    if index != 0:
        cluster.start_shard(0)
    misled = cluster.start_shard(index, f"--advertise={nowhere}", max_restarts=0)
    assert misled.wait() == 1
    cause = misled.output.splitlines()[-1]
    assert f"shard {index}" in cause and nowhere in cause

    for missing in range(index, 2):
        cluster.start_shard(missing)
    cluster.start_workers()
    cluster.finish()


def test_f5_ten_jobs_on_the_same_hosts_publish_addresses_that_work(network, new_run):
    shards, workers = network.add_host(), network.add_host()
    runs = [new_run(seed=index % 2, steps=4, shards=1, transport="tcp") for index in range(10)]
    for run in runs:
        workers.start(run, "worker", "--workers=1")
        shards.start(run, "shard", "--index=0", EVERYWHERE)

    for run in runs:
        assert run.finish() == run.clean_digest()
        assert run.wait_for("shard_joined").address.startswith(f"tcp://{shards.address}:")
        assert not run.evictions() and not run.losses()


HAND_OVER_A_SOCKET = """
import os, socket, sys
bound = socket.create_server(("0.0.0.0", int(sys.argv[1])))
bound.set_inheritable(True)
os.execv(sys.argv[2], [*sys.argv[2:], f"--listen_fd={bound.fileno()}"])
"""


def test_f5_an_inherited_socket_works_behind_a_forwarded_port(new_cluster):
    cluster = new_cluster()
    host = cluster.shards[1]
    host.forward(7101, to=7001)
    cluster.start_shard(0)
    scheduler = [sys.executable, "-c", HAND_OVER_A_SOCKET, 7001]
    cluster.start_shard(1, f"--advertise={host.address}:7101", via=scheduler)
    cluster.start_workers()

    cluster.finish()
    assert cluster.run.wait_for("shard_joined", shard=1).address == f"tcp://{host.address}:7101"


def test_hosts_with_only_ipv6_find_each_other(new_cluster):
    cluster = new_cluster(ipv6=True)
    cluster.start()
    cluster.finish()
    joined = cluster.run.wait_for("shard_joined", shard=1)
    assert joined.address.startswith(f"tcp://[{cluster.shards[1].address}]:")


@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
def test_names_may_resolve_late_and_then_to_another_host(new_cluster, network, ipv6):
    cluster = new_cluster(ipv6=ipv6, coordinator=f"first:{PORT}", heartbeat_timeout=3)
    run, spare = cluster.run, network.add_host(ipv6)
    gate = run.hold(5)

    def start_shard(index):
        return cluster.start_shard(index, EVERYWHERE, f"--advertise={['first', 'second'][index]}:0")

    cluster.start_workers()
    supervisors = [start_shard(index) for index in (0, 1)]
    for supervisor in supervisors:
        supervisor.wait_for_output("does not resolve")
    network.set_names(first=cluster.shards[0], second=cluster.shards[1])
    cluster.wait_at(gate)

    supervisors[0].kill()
    cluster.shards[0] = spare
    network.set_names(first=spare, second=cluster.shards[1])
    start_shard(0)
    gate.release()

    cluster.finish()
    assert run.events("shard_joined", shard=0)[-1].host == spare.name
    assert len({event.pid for event in run.events("worker_joined")}) == 2
