"""The manual's commands for Slurm, Kubernetes and the image, as they stand there."""

import contextlib
import os
import re
import shlex
import shutil
import tempfile
import types
from pathlib import Path

import pytest
from driver.s3_server import aws_variables
from harness import jobs
from harness.kubernetes import Container, Kubernetes, container_program
from harness.manual import BLOCKS, ROOT, events, replaced
from harness.processes import BIN, call
from harness.slurm import Slurm
from harness.stores import S3Server


def test_slurm(terminal, sandbox, new_run):
    run = new_run()
    run.job.write_text(run.job.read_text() + BLOCKS["slurm.md:toml"])
    gate = run.hold(5)
    with tempfile.TemporaryDirectory() as sockets:
        slurm = Slurm(sandbox, Path(sockets), 3 * ["CPUs=32"])
        for name in "cpu", "gpu":
            slurm.call("scontrol", "create", f"PartitionName={name}", "Nodes=ALL")
        path = f"{BIN}:{sandbox.environment['PATH']}"
        terminal.environment = run.environment | sandbox.environment | {"PATH": path}
        output = terminal.paste(BLOCKS["slurm.md:sh"], run.folder)

        job = re.search(r"Submitted batch job (\d+)", output)[1]
        sandbox.wait_until(lambda: len(run.events("worker_joined")) == 6, "six workers")
        assert (slurm.field(job, "Partition"), slurm.field(job, "NumCPUs")) == ("cpu", "16")
        assert {slurm.field(worker, "Partition") for worker in slurm.workers()} == {"gpu"}
        gate.release()
        slurm.wait_for_empty_queue()
    assert run.finish() == run.clean_digest()


def test_kubernetes_and_spot_machines(terminal, sandbox, dataset):
    """They share a control plane, which takes seconds to start."""
    cluster = Kubernetes(sandbox)
    config = sandbox.folder / "kubeconfig"
    terminal.define("kubectl", f'exec {container_program("kubectl")} --kubeconfig={config} "$@"')
    sandbox.start_daemon(
        "collector",
        container_program("kube-controller-manager"),
        f"--kubeconfig={config}",
        *["--controllers=garbagecollector", "--leader-elect=false", "--secure-port=0"],
    )
    check_the_kubernetes_page(terminal, cluster, dataset)
    cluster.kubectl("delete", "jobs", "--all", "--cascade=foreground")
    check_the_spot_page(terminal, cluster)


def check_the_kubernetes_page(terminal, cluster, dataset):
    folder = terminal.home
    (folder / "job.toml").write_text(jobs.job_text(dataset.mlp()))
    printed = call("pawl", "launch", "kubernetes", "job.toml", cwd=folder).stdout
    name = re.search(r"pawl-job-\w+", printed)[0]
    commands = replaced(BLOCKS["kubernetes.md#kubernetes:sh"], "pawl-NAME-HASH", name)
    start, grow, restart = commands.split("\n\n")

    terminal.paste(start, folder)
    pod, _ = cluster.waiting_pods("worker", 2)
    assert pod["spec"]["containers"][0]["image"] == "registry.example/pawl:1"
    terminal.paste(grow, folder)
    cluster.waiting_pods("worker", 8)
    (volume,) = cluster.get("pvc")
    terminal.paste(restart, folder)
    cluster.waiting_pods("worker", 2)
    assert [claim["metadata"]["uid"] for claim in cluster.get("pvc")] == [volume["metadata"]["uid"]]


def check_the_spot_page(terminal, cluster):
    sandbox = cluster.sandbox
    job = terminal.checkout / "examples/spot/job.toml"
    job.write_text(replaced(job.read_text(), "epochs = 20", "steps = 20"))
    job.write_text(job.read_text() + '[launch]\nservice_account = "default"\n')
    claims = cluster.get("pvc")
    inside = types.SimpleNamespace(address="127.0.0.2", via=sandbox.enter)
    with contextlib.closing(S3Server(sandbox.folder / "s3", inside)) as server:
        variables = aws_variables(server.endpoint)
        terminal.environment |= variables
        terminal.paste(BLOCKS["spot.md#set-up:sh"] + BLOCKS["spot.md#launch-on-kubernetes:sh"])

        assert len(cluster.get("pvc")) == len(claims)

        # The stand-in for a node does not read envFrom.
        (secret,) = cluster.get("secrets", "--field-selector=metadata.name=aws")
        assert secret["data"].keys() == variables.keys()
        sandbox.environment = terminal.environment
        for role in "shard", "twin", "worker":
            for pod in cluster.waiting_pods(role, 2):
                assert pod["spec"]["containers"][0]["envFrom"] == [{"secretRef": {"name": "aws"}}]
                on_spot = pod["spec"].get("nodeSelector") == {"example.com/pool": "spot"}
                taint = {"key": "example.com/spot", "operator": "Exists"}
                assert on_spot == (taint in pod["spec"]["tolerations"]) == (role == "worker")
                cluster.start(pod)
        for role in "shard", "twin", "worker":
            cluster.wait_for_job(role, "Complete")
        assert "finished" in terminal.paste("pawl status s3://bucket/runs/spot")
        local = "pawl run job.toml && pawl ckpt diff runs/job s3://bucket/runs/spot"
        assert "equal" in terminal.paste(local, terminal.home / "spot")


def test_the_images_example_runs_as_the_images_user(terminal, sandbox):
    if os.geteuid() != 0:
        pytest.skip("needs root, to become another user")
    dockerfile = (ROOT / "Dockerfile").read_text()
    user, group = re.search(r"^USER (\d+):(\d+)$", dockerfile, re.M).groups()
    owner = re.search(r"^COPY (?:--chown=(\S+) )?examples /examples$", dockerfile, re.M)[1]
    examples = terminal.checkout / "examples"
    sandbox.call("chown", "-R", owner or "0:0", examples)

    _, command = BLOCKS["kubernetes.md#the-image:sh"].split("pawl:local pawl ")
    become = [shutil.which("setpriv"), f"--reuid={user}", f"--regid={group}", "--clear-groups"]
    command = [*become, "/programs/pawl", *shlex.split(command), "train.steps=5"]
    mounts = [(examples, "/examples"), (BIN, "/programs")]
    container = Container(sandbox, "example", command, mounts, {"localhost": "127.0.0.1"}, {})
    assert container.process.wait() == 0
    run = examples / "runs/fashion_mnist"
    assert events(run, "run_finished")[0].step == 5 and run.stat().st_uid == int(user) != 0
