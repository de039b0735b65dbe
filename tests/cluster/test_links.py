"""Long, congested and broken links, for which nobody may be blamed."""

import contextlib
import time

import pytest
from harness.links import Wan, why_no_links
from harness.processes import kill
from harness.run import scripted_worker

SMALL = scripted_worker({"first": (70_000,), "second": (7,)})


@pytest.fixture
def wan():
    if reason := why_no_links():
        pytest.skip(reason)
    with contextlib.closing(Wan()) as made:
        yield made


def finish_blameless(run):
    assert run.finish() == run.clean_digest()
    assert not run.evictions() and not run.losses() and not run.events("resumed")


def test_f41_resets_on_a_long_link_evict_nobody(wan, new_run, policy):
    site = wan.add_site(round_trip_s=0.15, bits_per_s=50e6)
    run = new_run(**wan.settings(), worker_command=SMALL, on_worker_loss=policy, steps=8, shards=1)
    wan.start_shard(run, 0)
    site.start(run, "worker", "--workers=2")
    run.wait_for("worker_joined", count=2)
    for step in 2, 4, 6:
        run.wait_for("step", step=step)
        assert site.reset() > 0
    finish_blameless(run)


@pytest.mark.parametrize("far", ["workers", "shard"])
def test_f41_an_outage_just_short_of_the_timeout_evicts_nobody(wan, new_run, policy, far):
    timeout_s = 4
    site = wan.add_site(round_trip_s=0.3 if far == "workers" else 0.06, bits_per_s=50e6)
    run = new_run(
        **wan.settings(),
        worker_command=SMALL,
        on_worker_loss=policy,
        steps=5,
        heartbeat_timeout=timeout_s,
        stall_timeout=timeout_s,
    )
    gate = run.hold(2)
    wan.start_shard(run, 0)
    wan.start_shard(run, 1, site if far == "shard" else None)
    (site if far == "workers" else wan.hub).start(run, "worker", "--workers=2")
    gate.wait(2)
    with site.link.outage():
        gate.release()
        time.sleep(0.95 * timeout_s)
    assert site.link.to_hub.dropped_packets > 0
    finish_blameless(run)


def test_f41_the_run_goes_on_while_a_worker_is_away(wan, new_run, policy):
    site = wan.add_site(round_trip_s=0.06, bits_per_s=50e6)
    run = new_run(
        **wan.settings(),
        worker_command=SMALL,
        on_worker_loss=policy,
        shards=1,
        heartbeat_timeout=60,
    )
    gate, later = run.hold(3), run.hold(9)
    wan.start_shard(run, 0)
    for place in wan.hub, site:
        place.start(run, "worker", "--workers=1")
    gate.wait(2)
    # The hub sees the connections close, and they cannot be made again.
    with site.link.outage():
        assert wan.hub.reset() > 0
        gate.release()
        later.wait()
    later.wait(2)
    later.release()
    finish_blameless(run)


def test_a_supervisor_tells_of_a_death_on_another_host(wan, new_run, policy):
    site = wan.add_site(round_trip_s=0.15, bits_per_s=50e6)
    run = new_run(
        **wan.settings(),
        worker_command=SMALL,
        on_worker_loss=policy,
        steps=4,
        shards=1,
        heartbeat_timeout=600,
        max_restarts=0,
    )
    gate = run.hold(2)
    wan.start_shard(run, 0)
    site.start(run, "worker", "--workers=2")
    victim, _ = gate.wait(2)
    kill(victim)
    evicted = run.wait_for("worker_evicted")
    gate.release()

    assert (evicted.worker, evicted.reason) == (run.name_of(victim), "disconnected")
    assert evicted.detail == "its supervisor saw it die"
    assert run.finish() == run.clean_digest()
    assert len(run.evictions()) == 1


def test_a_death_that_nobody_tells_of_is_found_after_the_timeout(wan, new_run):
    site = wan.add_site(round_trip_s=0.06, bits_per_s=50e6)
    run = new_run(**wan.settings(), worker_command=SMALL, steps=4, shards=1, heartbeat_timeout=2)
    gate = run.hold(2)
    wan.start_shard(run, 0)
    victim, _ = (
        run.spawn(name, [*site.via, *SMALL, f"--job={run.job}", f"--name={name}"])
        for name in ("victim", "survivor")
    )
    gate.wait(2)
    victim.kill()
    evicted = run.wait_for("worker_evicted")
    gate.release()

    assert "has been away" in evicted.detail
    assert run.finish() == run.clean_digest()
    assert run.evictions() == [("victim", "disconnected")]


def test_f42_congestion_evicts_nobody_and_nothing_is_sent_twice(wan, new_run, policy):
    workers, shards, values = 4, 4, 4 * 65536
    site = wan.add_site(round_trip_s=0.1, bits_per_s=8e6)
    # A parcel takes 4 s, and a silent connection is thrown away after 2.4 s.
    run = new_run(
        **wan.settings(),
        worker_command=scripted_worker({"all": (values,)}),
        on_worker_loss=policy,
        workers=workers,
        min_workers=workers,
        slices=workers,
        shards=shards,
        steps=1,
        heartbeat_timeout=6,
        stall_timeout=6,
    )
    for index in range(shards):
        wan.start_shard(run, index)
    site.start(run, "worker", f"--workers={workers}")
    run.wait_for("step", step=1)

    # The initial weights, and then a pull and a push for each worker.
    assert site.link.carried_bytes <= 1.2 * (1 + 2 * workers) * 4 * values
    finish_blameless(run)
