"""A real Kubernetes control plane, and a stand-in for a node.

There is no container engine, so bubblewrap runs a container's command with its mounts, as process 1
of its own namespace, on this host's files in place of an image's."""

import base64
import json
import re
import secrets
import subprocess
from pathlib import Path

from . import processes
from .processes import BIN, Process
from .sandbox import scheduler_program

FIRST_ADDRESSES = {"shard": 10, "twin": 50, "worker": 100}


def container_program(name):
    return scheduler_program(f"containers/bin/{name}")


class Container:
    def __init__(self, sandbox, name, command, mounts, hosts, variables, folder="/"):
        """`mounts` are (source, target) and `hosts` are addresses by name."""
        hosts_file = sandbox.folder / f"{name}.hosts"
        hosts_file.write_text("".join(f"{address} {host}\n" for host, address in hosts.items()))
        self._wrap = [*sandbox.enter, container_program("bwrap"), "--unshare-pid", "--as-pid-1"]
        for entry in Path("/").iterdir():
            if entry.name not in ("dev", "etc", "proc", "run", "sys") and entry.exists():
                self._wrap += ["--bind", entry, entry]
        self._wrap += ["--proc", "/proc", "--dev", "/dev", "--ro-bind", hosts_file, "/etc/hosts"]
        for needed in "/etc/alternatives", "/etc/ld.so.cache":
            self._wrap += ["--ro-bind-try", needed, needed]
        for source, target in mounts:
            self._wrap += ["--bind", source, target]
        self._wrap += ["--chdir", folder]
        self._environment = {**sandbox.environment, **variables, "PATH": f"{BIN}:/usr/bin:/bin"}
        log = sandbox.folder / f"{name}.log"
        self.process = Process([*self._wrap, *command], log, env=self._environment)

    def passes(self, command):
        """Runs a probe on the same mounts."""
        return subprocess.run([*self._wrap, *command], env=self._environment).returncode == 0

    def send(self, number):
        processes.send(number, processes.descendants(self.process.pid)[0])


def expand(text, variables):
    """As a kubelet does in a container's command."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: variables.get(m[1], m[0]) if m[1] else "$", text)


class Kubernetes:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        folder = sandbox.folder
        self.volume = folder / "volume"
        self.volume.mkdir()
        self.containers = {}  # By the pod's name.
        self._ended = set()

        token = secrets.token_hex()
        (folder / "tokens").write_text(f"{token},test,test,system:masters\n")
        key = folder / "accounts.key"
        sandbox.call("openssl", "genrsa", "-out", key, "2048")
        certificate = folder / "certificates/apiserver.crt"
        server = {"server": "https://127.0.0.1:6443", "certificate-authority": str(certificate)}
        self._config = folder / "kubeconfig"
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self._config.write_text(json.dumps(config))
        self._kubectl = [container_program("kubectl"), f"--kubeconfig={self._config}"]
        self._kubectl.append(f"--cache-dir={folder}/cache")

        sandbox.start_daemon("etcd", container_program("etcd"), f"--data-dir={folder}/etcd")
        sandbox.start_daemon(
            "apiserver",
            container_program("kube-apiserver"),
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=10.0.0.1",
            f"--cert-dir={certificate.parent}",
            f"--token-auth-file={folder}/tokens",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=test",
            "--service-cluster-ip-range=10.1.0.0/24",
        )
        sandbox.wait_until(certificate.exists, "the API server's certificate")
        ready = [*self._kubectl, "get", "--raw=/readyz"]
        sandbox.wait_until(lambda: sandbox.attempt(*ready).returncode == 0, "the API server")
        sandbox.start_daemon(
            "controllers",
            container_program("kube-controller-manager"),
            f"--kubeconfig={self._config}",
            "--controllers=job,serviceaccount",
            "--leader-elect=false",
            "--secure-port=0",
        )
        sandbox.wait_until(lambda: self.get("serviceaccounts"), "the controllers")

    def kubectl(self, *arguments, **options):
        return self.sandbox.call(*self._kubectl, *arguments, **options)

    def apply(self, manifests, *options):
        """Unknown and repeated fields are errors, and so is any warning."""
        strict = ["--validate=strict", "--warnings-as-errors", "--filename=-"]
        command = [*self._kubectl, "create", *strict, *options]
        return self.sandbox.attempt(*command, input=manifests)

    def get(self, kinds, *options):
        return json.loads(self.kubectl("get", kinds, "--output=json", *options))["items"]

    def waiting_pods(self, role, count):
        def found():
            pods = self.get("pods", f"--selector=app.kubernetes.io/component={role}")
            waiting = [pod for pod in pods if pod["metadata"]["name"] not in self.containers]
            return len(waiting) == count and waiting

        return self.sandbox.wait_until(found, f"{count} new pods of {role}")

    def start(self, pod):
        name = pod["metadata"]["name"]
        (container,) = pod["spec"]["containers"]
        fields = {"status.podIP": self._address(pod["spec"]["hostname"])}
        for kind in "labels", "annotations":
            fields |= {f"metadata.{kind}['{k}']": v for k, v in pod["metadata"][kind].items()}
        variables = {
            variable["name"]: fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
            for variable in container["env"]
        }
        command = [expand(word, variables) for word in container["command"] + container["args"]]
        volumes = {volume["name"]: self._mount(name, volume) for volume in pod["spec"]["volumes"]}
        mounts = [
            (volumes[mount["name"]] / mount.get("subPath", ""), mount["mountPath"])
            for mount in container["volumeMounts"]
        ]
        self.containers[name] = Container(
            self.sandbox, name, command, mounts, self._hosts(), variables, container["workingDir"]
        )
        return self.containers[name]

    def report_exits(self):
        """Tells the control plane of the containers that have ended."""
        for name, container in self.containers.items():
            code = container.process.status
            if code is None or name in self._ended:
                continue
            self._ended.add(name)
            role = name.split("-")[-3]
            state = {"name": role, "state": {"terminated": {"exitCode": code}}}
            status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [state]}
            patch = f"--patch={json.dumps({'status': status})}"
            # A Job that has succeeded deletes the pods that are left.
            done = self.sandbox.attempt(
                *self._kubectl, "patch", "pod", name, "--subresource=status", patch
            )
            assert done.returncode == 0 or "NotFound" in done.stderr, done.stderr

    def wait_for_job(self, role, condition):
        def reached():
            self.report_exits()
            (job,) = [job for job in self.get("jobs") if job["metadata"]["name"].endswith(role)]
            return condition in [each["type"] for each in job["status"].get("conditions", [])]

        self.sandbox.wait_until(reached, f"the Job of {role} to be {condition}")

    def _address(self, hostname):
        *_, role, index = hostname.split("-")
        return f"10.0.0.{int(index) + FIRST_ADDRESSES[role]}"

    def _hosts(self):
        """The names that a headless Service gives to the pods that it selects."""
        objects = self.get("services,pods")
        hosts = {}
        for service in (each for each in objects if each["spec"].get("clusterIP") == "None"):
            for pod in (each for each in objects if each["kind"] == "Pod"):
                spec = pod["spec"]
                selected = service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
                if selected and spec.get("subdomain") == service["metadata"]["name"]:
                    address = self._address(spec["hostname"])
                    hosts[f"{spec['hostname']}.{spec['subdomain']}"] = address
        return hosts

    def _mount(self, pod, volume):
        def fetch(kind, name):
            return json.loads(self.kubectl("get", kind, name, "--output=json"))

        if "persistentVolumeClaim" in volume:
            fetch("pvc", volume["persistentVolumeClaim"]["claimName"])
            return self.volume
        folder = self.sandbox.folder / pod / volume["name"]
        folder.mkdir(parents=True)
        if "configMap" in volume:
            for key, text in fetch("configmap", volume["configMap"]["name"])["data"].items():
                (folder / key).write_bytes(text.encode())
        if "secret" in volume:
            for key, text in fetch("secret", volume["secret"]["secretName"])["data"].items():
                (folder / key).write_bytes(base64.b64decode(text))
        return folder
