"""The manifests of `pawl launch kubernetes` on a real control plane, and the Compose file."""

import base64
import json
import signal
import subprocess

import pytest
from harness.jobs import overrides as as_overrides
from harness.kubernetes import Container, Kubernetes, container_program, expand
from harness.processes import PATIENCE_S
from harness.run import Run
from harness.sandbox import ODD, ROOT, Sandbox, launch


@pytest.fixture
def cluster(tmp_path):
    with Sandbox(tmp_path / "kubernetes") as sandbox:
        yield Kubernetes(sandbox)


def create(cluster, run, *overrides):
    """Returns the Jobs by role."""
    created = cluster.apply(launch("kubernetes", run.job, *overrides))
    assert created.returncode == 0, created.stderr
    cluster.sandbox.environment["PAWL_TEST_CUES"] = run.environment["PAWL_TEST_CUES"]
    run.dir = cluster.volume / "run"
    return {job["metadata"]["name"].split("-")[-1]: job for job in cluster.get("jobs")}


def container_of(job):
    return job["spec"]["template"]["spec"]["containers"][0]


def test_the_server_accepts_the_manifests_and_odd_text_stays_text(cluster, tmp_path, dataset):
    run = Run(tmp_path / f"{ODD}\n---\n", **dataset.mlp(dir="run"))
    text = (
        f"# {ODD}\u2028\u0085\r\n\n  \t{run.job.read_text()}launch.shard.image = '''\n---\nx'''\n"
    )
    run.job.write_bytes(text.encode())
    secret = tmp_path / "secret"
    secret.write_bytes(b"\xff\0 any bytes may be a secret")
    overrides = [
        f"launch.worker.image={ODD}\n  b\\",
        f"cluster.secret_file={secret}",
        *["launch.worker.gpus=2", "launch.worker.cpus=8", "launch.worker.memory=32G"],
    ]
    jobs = create(cluster, run, *overrides)

    worker = container_of(jobs["worker"])
    assert worker["image"] == f"{ODD}\n  b\\"
    arguments = [expand(word, {"POD_IP": "10.0.0.1"}) for word in worker["args"]]
    assert {*overrides, "--workers=2"} <= set(arguments)
    limits = {"memory": "32Gi", "nvidia.com/gpu": "2"}
    assert worker["resources"] == {"limits": limits, "requests": {**limits, "cpu": "8"}}
    assert container_of(jobs["shard"])["resources"] == {}
    assert all(job["spec"]["template"]["spec"]["shareProcessNamespace"] for job in jobs.values())
    assert cluster.get("configmaps")[0]["data"] == {"job.toml": text}
    assert base64.b64decode(cluster.get("secrets")[0]["data"]["secret"]) == secret.read_bytes()

    more = json.dumps({"spec": {"parallelism": 3, "completions": 3}})
    cluster.kubectl("patch", "job", jobs["worker"]["metadata"]["name"], "-p", more)
    cluster.waiting_pods("worker", 3)

    example = launch("kubernetes", ROOT / "examples/fashion_mnist.toml", "launch.volume_claim=mine")
    assert cluster.apply(example, "--dry-run=server").returncode == 0
    fast = launch("kubernetes", ROOT / "examples/fashion_mnist.toml", "launch.storage_class=fast")
    assert '"storageClassName": "fast"' in cluster.apply(fast, "--dry-run=server", "-ojson").stdout
    misspelt = cluster.apply(example.replace("workingDir", "workDir"), "--dry-run=server")
    assert "unknown field" in misspelt.stderr


def test_bad_input_fails_the_job_of_the_shards(cluster, new_run):
    run = new_run()
    create(cluster, run)
    (cluster.volume / "run").write_text("a file where the run folder should be")
    first = min(cluster.waiting_pods("shard", 2), key=lambda pod: pod["spec"]["hostname"])
    assert cluster.start(first).process.wait() == 2
    cluster.wait_for_job("shard", "Failed")


def test_the_jobs_complete_after_an_eviction_and_with_a_late_worker(cluster, tmp_path):
    run = Run(tmp_path / "job", slices=1)
    gate = run.hold(5)
    jobs = create(cluster, run, f"run.dir={run.folder / ODD}")
    run.dir = cluster.volume / ODD
    early, late = cluster.waiting_pods("worker", 2)
    shards = [cluster.start(pod) for pod in cluster.waiting_pods("shard", 2)]
    members = [*shards, cluster.start(early)]
    gate.wait()
    for probe in "startupProbe", "livenessProbe":
        assert shards[0].passes(container_of(jobs["shard"])[probe]["exec"]["command"])

    shards[1].send(signal.SIGTERM)
    cluster.sandbox.wait_until(lambda: run.steps_of("run_stopped") == [5], "the run to stop")
    gate.release()
    assert [member.process.wait() for member in members] == [143, 143, 143]
    for probe in "startupProbe", "livenessProbe":
        assert shards[0].passes(["rm", "-f", "/run/pawl/health"])
        assert not shards[0].passes(container_of(jobs["shard"])[probe]["exec"]["command"])
    cluster.report_exits()
    pods = cluster.waiting_pods("shard", 2) + cluster.waiting_pods("worker", 2)
    for pod in pods:
        if pod["metadata"]["name"] != late["metadata"]["name"]:
            cluster.start(pod)
    cluster.wait_for_job("shard", "Complete")
    cluster.start(late)
    cluster.wait_for_job("worker", "Complete")
    assert run.finish() == run.clean_digest()


def test_the_jobs_complete_without_a_built_in_worker_that_never_starts(cluster, new_run, dataset):
    run = new_run(**dataset.mlp())
    create(cluster, run)
    for pod in [*cluster.waiting_pods("shard", 2), cluster.waiting_pods("worker", 2)[0]]:
        cluster.start(pod)
    cluster.wait_for_job("shard", "Complete")
    cluster.wait_for_job("worker", "Complete")
    assert run.finish() == run.clean_digest()


def test_twins_keep_off_the_shards_nodes_and_all_jobs_complete(cluster, tmp_path):
    run = Run(tmp_path / "job", replicas=2)
    gate = run.hold(5)
    jobs = create(cluster, run)
    apart = jobs["twin"]["spec"]["template"]["spec"]["affinity"]["podAntiAffinity"]
    (rule,) = apart["requiredDuringSchedulingIgnoredDuringExecution"]
    assert rule["topologyKey"] == "kubernetes.io/hostname"
    pods = {role: cluster.waiting_pods(role, 2) for role in ("shard", "twin", "worker")}
    for role, (pod, _) in pods.items():
        matches = rule["labelSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert matches == (role == "shard")
    for pod in (pod for each in pods.values() for pod in each):
        cluster.start(pod)
    gate.wait()
    gate.release()
    for role in pods:
        cluster.wait_for_job(role, "Complete")
    assert len(run.events("shard_joined", replica=1)) == 2
    assert run.events("run_finished")[0].digest == run.clean_digest()


@pytest.fixture
def services():
    command = [container_program("docker-compose"), "config", "--format=json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE_S)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_compose_accepts_its_file(services):
    roles = sorted(service["command"][0] for service in services.values())
    assert roles == ["--role=shard", "--role=worker", "--role=worker"]


def test_the_commands_of_the_compose_file_train_together(services, tmp_path, dataset):
    shorter = as_overrides({**dataset.files, "steps": 5, "batch_size": 16, "min_workers": 2})
    with Sandbox(tmp_path / "compose") as sandbox:
        containers = []
        for name, service in services.items():
            command = [*service["entrypoint"], *service["command"], *shorter]
            mounts = [(ROOT / "examples", "/examples"), (tmp_path, service["volumes"][0]["target"])]
            containers.append(Container(sandbox, name, command, mounts, {"shard": "10.0.0.2"}, {}))
        assert [container.process.wait() for container in containers] == [0, 0, 0]
        assert "step 5" in containers[0].process.last_lines
