"""How to run SeaweedFS as a private S3 server, and how to reach it."""

import contextlib
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from driver import process_tree
from driver.watched_run import Failure

WEED = Path(__file__).resolve().parents[2] / ".venv/stores/bin/weed"
KEY_ID, SECRET_KEY = "AKIDOFATEST", "the-secret-key-of-a-test"
STARTING_SECONDS = 120
SERVICES = ("master", "volume", "filer", "s3")


def aws_variables(endpoint: str) -> dict[str, str]:
    """With these alone, a client asks nobody but the endpoint."""
    return {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


@dataclass(frozen=True)
class Site:
    command: list[str]  # Runs the server.
    address: str
    port: int

    @property
    def endpoint(self) -> str:
        return f"http://{self.address}:{self.port}"

    def rclone(self, *arguments: object) -> list[str]:
        """A command, whose arguments may be s3:// URLs."""
        variables = [f"{name}={value}" for name, value in aws_variables(self.endpoint).items()]
        flags = ["--s3-provider=SeaweedFS", "--s3-env-auth", f"--s3-endpoint={self.endpoint}"]
        flags += [f"--config={os.devnull}", "--retries=1", "--low-level-retries=1"]
        words = [str(word).replace("s3://", ":s3:") for word in arguments]
        return ["env", "-i", f"PATH={os.environ['PATH']}", *variables, "rclone", *flags, *words]

    def preparations(self) -> list[list[str]]:
        """Commands that make s3://bucket, once the server is up. In its first 15 s, the server
        holds up every write but the first, so they wait for that."""
        copies = [self.rclone("copyto", __file__, f"s3://bucket/{name}") for name in "ab"]
        return [self.rclone("mkdir", "s3://bucket"), *copies]


@contextlib.contextmanager
def site(folder: Path, address: str = "127.0.0.2") -> Iterator[Site]:
    """For a server that keeps its data in `folder`, and checks signatures."""
    keys = [{"accessKey": KEY_ID, "secretKey": SECRET_KEY}]
    user = {"name": "test", "credentials": keys, "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    flags = [f"-ip={address}", f"-ip.bind={address}", "-master.telemetry=false"]
    flags += ["-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=100"]
    flags += [f"-dir={folder}", "-volume.minFreeSpace=0", "-s3", "-s3.port.iceberg=0"]
    flags += [f"-s3.config={folder}/users.json"]
    with contextlib.ExitStack() as stack:
        # It also listens in /tmp, on sockets that are named after its ports. Holding those ports on
        # another address keeps every other server from having the same names.
        def reserve() -> int:
            port: int = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            stack.callback(_remove_sockets, port)
            return port

        ports = {service: reserve() for service in SERVICES}
        for service, port in ports.items():
            flags += [f"-{service}.port={port}", f"-{service}.port.grpc={reserve()}"]
        yield Site([str(WEED), "server", *flags], address, ports["s3"])


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[tuple[Site, subprocess.Popen[bytes]]]:
    """Runs a server with s3://bucket. From then on, this process's children know no other."""
    if not WEED.exists():
        raise Failure("there is no SeaweedFS; tools/install_deps.sh test gets it with conda")
    folder.mkdir(exist_ok=True)
    with site(folder) as place, (folder / "log").open("wb") as log:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(aws_variables(place.endpoint))
        server = process_tree.start(place.command, log)
        try:
            deadline = time.monotonic() + STARTING_SECONDS
            for step in place.preparations():
                while subprocess.run(step, capture_output=True, check=False).returncode != 0:
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise Failure(f"SeaweedFS did not start; see {log.name}")
                    time.sleep(0.2)
            yield place, server
        finally:
            server.kill()
            server.wait()


def _remove_sockets(port: int) -> None:
    for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
        path.unlink()
