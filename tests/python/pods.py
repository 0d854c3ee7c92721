"""Runs the Kubernetes manifests' containers as processes. Run it under loopback_only.sh.

A pod gets a new loopback address, its own mounts and process ids, and only its own variables.
"""

import http.client
import itertools
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import yaml

from programs import await_that, output_of, python

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "apps/deploy/kubernetes"
FILES = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())["resources"]
OBJECTS = [each for file in FILES for each in yaml.safe_load_all((FOLDER / file).read_text())]
MANUAL = (ROOT / "docs/kubernetes.md").read_text()
TRAINERS = yaml.safe_load(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])
VOLUMES = Path("/run/volumes")
addresses = (f"127.0.1.{number}" for number in itertools.count(1))


def find(kind, name):
    (found,) = (o for o in OBJECTS if (o["kind"], o["metadata"]["name"]) == (kind, name))
    return found["spec"]


def variables_of(container, fields):
    variables = {}
    for entry in container["env"]:
        match entry:
            case {"value": text}:
                value = expand(text, variables)
            case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                value = fields[path]
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                assert f"create secret generic {name} --from-literal={key}=" in MANUAL
                value = "secret"
            case _:
                raise ValueError(entry)
        variables[entry["name"]] = value
    return variables


def expand(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], text)


class Pod:
    def __init__(self, name, index):
        spec = find("StatefulSet", name)
        (self.container,) = spec["template"]["spec"]["containers"]
        self.host = next(addresses)
        index_label = "metadata.labels['apps.kubernetes.io/pod-index']"
        fields = {"status.podIP": self.host, index_label: str(index)}
        self.variables = {"PATH": os.environ["PATH"]} | variables_of(self.container, fields)

        claims = {
            volume["name"]: volume["persistentVolumeClaim"]["claimName"]
            for volume in spec["template"]["spec"]["volumes"]
        }
        assert all(find("PersistentVolumeClaim", claim) for claim in claims.values())
        for template in spec.get("volumeClaimTemplates", ()):
            claims[template["metadata"]["name"]] = f"{template['metadata']['name']}-{name}-{index}"
        script = ["mount -t tmpfs none /var/lib"]
        for mount in self.container["volumeMounts"]:
            source, target = VOLUMES / claims[mount["name"]], mount["mountPath"]
            script.append(f"mkdir -p {source} {target} && mount --bind {source} {target}")
        script += ["mount -o remount,bind,ro /var/lib", 'exec "$@"']

        words = self.container["command"] + self.container["args"]
        alone = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-ec"]
        command = [*alone, "\n".join(script), "sh", *(expand(w, self.variables) for w in words)]
        self.process = subprocess.Popen(command, env=self.variables)

    def port(self, name):
        return next(p["containerPort"] for p in self.container["ports"] if p["name"] == name)

    def passes(self, probe):
        assert self.process.poll() is None
        request = self.container[probe]["httpGet"]
        client = http.client.HTTPConnection(self.host, self.port(request["port"]))
        try:
            client.request("GET", request["path"])
            return client.getresponse().status == 200
        except ConnectionRefusedError:
            return False
        finally:
            client.close()

    def await_probe(self, probe):
        await_that(f"the {probe} passes", lambda: self.passes(probe))

    def end(self, number):
        """Signals the container's first process, and gives its exit status."""
        pid = self.process.pid
        os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()), number)
        return self.process.wait(120)

    def execute(self, *words):
        return output_of(["shardwire", *words], **self.variables)

    def await_health(self):
        top = ["top", "--once", "--json", "--interval", 0.01]
        settled = {"troubles": [], "partitions_to_move": 0, "copies_in_progress": 0}
        await_that(
            "the cluster has settled",
            lambda: settled.items() <= yaml.safe_load(self.execute(*top)).items(),
        )


def start_scheduler():
    """Its Service is a line in /etc/hosts, which cannot change a port."""
    pod = Pod("shardwire-scheduler", 0)
    for port in find("Service", "shardwire-scheduler")["ports"]:
        assert pod.port(port["targetPort"]) == port["port"]
    Path("/etc/hosts").write_text(f"{pod.host} shardwire-scheduler\n")
    pod.await_probe("readinessProbe")
    assert pod.passes("livenessProbe")
    return pod


def start_servers(indexes):
    pods = [Pod("shardwire-server", index) for index in indexes]
    for pod in pods:
        pod.await_probe("readinessProbe")
    return pods


def train(steps):
    """Takes a step, and checks that the rows show it and the `steps` before it."""
    program = python(f"""
        with sw.join(timeout=60) as worker:
            table = worker.table("t", 1, optimizer=sw.Sgd(lr=1), consistency="synchronous")
            table.update(range(5000), [[-1]] * 5000)
            worker.step()
            assert (table.pull(range(5000)) == {steps + 1}).all()
    """)
    output_of(program, RANK="0", WORLD_SIZE="1", **variables_of(TRAINERS, {}))


def main():
    steps = itertools.count()
    count = find("StatefulSet", "shardwire-server")["replicas"]

    def stage(name):
        scheduler.await_health()
        train(next(steps))
        print("passed:", name, flush=True)

    servers = [Pod("shardwire-server", index) for index in range(count)]
    for server in servers:
        server.await_probe("livenessProbe")
        assert not server.passes("readinessProbe")
    scheduler = start_scheduler()
    for server in servers:
        server.await_probe("readinessProbe")
    stage("servers that start before the scheduler")

    for index in reversed(range(count)):
        assert servers[index].end(signal.SIGTERM) == 0
        (servers[index],) = start_servers([index])
    stage("a rolling update")

    servers[1].end(signal.SIGKILL)
    (servers[1],) = start_servers([1])
    stage("a killed server")

    assert scheduler.end(signal.SIGTERM) == 0
    scheduler = start_scheduler()
    stage("an evicted scheduler")

    (added,) = start_servers([count])
    stage("scaling up")
    assert added.end(signal.SIGTERM) == 0
    stage("scaling down")

    scheduler.execute("stop")
    assert [pod.process.wait(120) for pod in (scheduler, *servers)] == [0] * (count + 1)
    scheduler, servers = start_scheduler(), start_servers(range(count))
    stage("a stop and a cold start")

    for name, keeps_state in ("killing all pods", True), ("deleting all but checkpoints", False):
        scheduler.execute("save")
        for pod in (scheduler, *servers):
            pod.end(signal.SIGKILL)
        if not keeps_state:
            shutil.rmtree(VOLUMES / "state-shardwire-scheduler-0")
        scheduler, servers = start_scheduler(), start_servers(range(count))
        stage(name)


if __name__ == "__main__":
    main()
