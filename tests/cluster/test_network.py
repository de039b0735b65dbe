"""Links that break, strangers at the ports, and who can listen in."""

import contextlib
import socket
import stat
import struct

import pytest
from harness.processes import memory_peak_bytes, tcp_sockets, wait_until
from harness.proxy import DOWN, UP
from harness.run import SHORT_S, scripted_worker

DIRECTIONS = {"up": [UP], "down": [DOWN], "both": [UP, DOWN]}
IMPATIENT = dict(heartbeat_timeout=SHORT_S, stall_timeout=SHORT_S, transport="tcp")


def test_f11_a_worker_dies_after_pushing_to_one_of_two_shards(
    new_run, new_proxy, policy, backup_tasks
):
    half = 2 * 65536
    run = new_run(
        worker_command=scripted_worker({"first": (half,), "second": (half,)}),
        on_worker_loss=policy,
        backup_tasks=backup_tasks,
        transport="tcp",
    )
    gate = run.hold(5)
    reached, missed = (run.start_shard_behind(index, new_proxy) for index in (0, 1))
    victim, _ = run.start_workers("victim", "survivor")
    gate.wait(2)

    flow = (victim.pid, UP)
    before = reached.relayed[flow]
    missed.cut(*flow)
    gate.tell(victim.pid, "go")
    wait_until(lambda: reached.relayed[flow] - before > 4 * half, "the push to shard 0")
    wait_until(lambda: missed.swallowed[flow] > 4 * half, "the push to shard 1")
    victim.kill()
    run.wait_for("worker_evicted")
    gate.release()

    assert run.finish() == run.clean_digest()
    assert run.evictions() == [("victim", "disconnected")]


@pytest.mark.parametrize("directions", DIRECTIONS)
def test_f21_a_worker_cut_off_from_a_healthy_shard_is_evicted(new_run, new_proxy, directions):
    run = new_run(**IMPATIENT, backup_tasks=False)
    gate, later = run.hold(5), run.hold(9)
    run.start_shard(0)
    proxy = run.start_shard_behind(1, new_proxy)
    victim, _ = run.start_workers("victim", "survivor")
    gate.wait(2)
    proxy.cut(victim.pid, *DIRECTIONS[directions])
    gate.release()

    run.wait_for("worker_evicted")
    proxy.heal()
    run.wait_for("worker_joined", count=2, worker="victim")
    later.release()

    assert run.finish() == run.clean_digest()
    assert run.evictions() == [("victim", "unreachable")]
    assert not run.losses()


@pytest.mark.parametrize("directions", DIRECTIONS)
def test_f21_a_worker_cut_off_from_the_coordinator_is_evicted(new_run, new_proxy, directions):
    run = new_run(**IMPATIENT, backup_tasks=False)
    gate, later = run.hold(5), run.hold(9)
    run.start_shards()
    proxy = new_proxy(run.coordinator_port())
    victim = run.start_worker("victim", coordinator=proxy.address)
    run.start_worker("survivor")
    gate.wait(2)
    proxy.cut(victim.pid, *DIRECTIONS[directions])
    gate.release()

    run.wait_for("worker_evicted")
    proxy.heal()
    run.wait_for("worker_joined", count=2, worker="victim")
    later.release()

    assert run.finish() == run.clean_digest()
    assert [name for name, _ in run.evictions()] == ["victim"]
    assert not run.losses()


@pytest.mark.parametrize("link", ["data", "control"])
@pytest.mark.parametrize("fault", ["forget_connections", "reset"])
def test_f21_a_dropped_connection_is_made_again_and_nobody_is_blamed(
    new_run, new_proxy, link, fault
):
    run = new_run(heartbeat_timeout=3, transport="tcp")
    gate = run.hold(5)
    run.start_shard(0)
    proxies = {"data": run.start_shard_behind(1, new_proxy)}
    proxies["control"] = new_proxy(run.coordinator_port())
    run.start_worker("only", coordinator=proxies["control"].address)
    gate.wait()
    getattr(proxies[link], fault)()
    gate.release()

    assert run.finish() == run.clean_digest()
    assert not run.evictions() and not run.losses()


# ZMTP 3.0's greeting, which asks for the PLAIN mechanism.
GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"PLAIN".ljust(52, b"\0")
LONG_COMMAND = b"\x06"
JUNK = [
    b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    b"",
    GREETING[:20],
    GREETING + b"\x04\x40\x05HEL",
    GREETING + LONG_COMMAND + struct.pack(">Q", 1 << 31),
    GREETING + LONG_COMMAND + struct.pack(">Q", (1 << 64) - 1),
    b"\xff" + struct.pack(">Q", 1 << 40) + b"\0",
    bytes(range(256)) * 64,
]


def test_f23_junk_at_every_port_is_dropped_and_reported(new_run):
    run = new_run()
    gate = run.hold(5)
    shards = run.start_shards()
    run.start_worker("only")
    gate.wait()

    for shard in shards:
        peak = memory_peak_bytes(shard.pid)
        for port in [port for _, port, listening in tcp_sockets(shard.pid) if listening]:
            for junk in JUNK:
                with socket.create_connection(("127.0.0.1", port), timeout=30) as stranger:
                    stranger.sendall(junk)
                    with contextlib.suppress(OSError):  # It may have hung up already.
                        stranger.shutdown(socket.SHUT_WR)
                        while stranger.recv(4096):
                            pass
        shard.wait_for_output("dropped")
        assert memory_peak_bytes(shard.pid) - peak < 1 << 30
    gate.release()

    assert run.finish() == run.clean_digest()
    assert not run.evictions() and not run.losses()


@pytest.mark.parametrize("encrypt", [True, False])
def test_encryption_hides_the_traffic_and_keeps_the_digest(new_run, new_proxy, encrypt):
    run = new_run(encrypt=encrypt)
    run.start_shards()
    proxy = new_proxy(run.coordinator_port())
    run.start_worker("a-telltale-name", coordinator=proxy.address)

    assert run.finish() == run.clean_digest()
    assert (b"a-telltale-name" in proxy.sample) != encrypt
    assert (run.dir / "secret").read_bytes().strip() not in proxy.sample


def test_by_default_only_shards_listen_only_on_loopback_and_the_secret_is_private(new_run):
    run = new_run()
    gate = run.hold(1)
    pawl = run.start()
    workers = gate.wait(2)

    def listeners(pid):
        return [address for address, _, listening in tcp_sockets(pid) if listening]

    loopback = "0100007F"
    assert listeners(run.shard_pid(0)) == [loopback, loopback]
    assert listeners(run.shard_pid(1)) == [loopback]
    assert not any(map(listeners, [pawl.pid, *workers]))
    assert stat.S_IMODE((run.dir / "secret").stat().st_mode) == 0o600
    gate.release()
    run.finish()
    assert (run.dir / "secret").read_text().strip() not in run.logs()
