"""The manifest's own configuration, commands and probes, against a real kernel and database."""

import http.client
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

import oxios
from harness import Server, Sleeper, cli, eventually
from nodes.rig import PASSWORD, postgres  # noqa: F401
from remote.kit import Authority

DEPLOY = Path(__file__).parents[2] / "deploy"
OBJECTS = {
    (each["kind"], each["metadata"]["name"]): each
    for each in yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
}
POD = OBJECTS["StatefulSet", "oxios"]["spec"]["template"]["spec"]
(SEED,), (KERNEL,) = POD["initContainers"], POD["containers"]
CONFIG = OBJECTS["ConfigMap", "oxios"]["data"]["config.toml"]
HOME = re.search("OXIOS_HOME=(.*)", (DEPLOY / "Dockerfile").read_text())[1]
PORTS = {port["name"]: port["containerPort"] for port in KERNEL["ports"]}
FIELDS = {"metadata.name": "oxios-0", "metadata.namespace": "agents"}


class Pod:
    """Its files, under `root`."""

    def __init__(self, root):
        self.root, self.home = root, Path(f"{root}{HOME}")
        self.env = {
            each["name"]: self.moved(each["value"])
            if "value" in each
            else FIELDS[each["valueFrom"]["fieldRef"]["fieldPath"]]
            for each in KERNEL["env"]
        }

    def moved(self, text):
        return re.sub("/(etc|var/lib)/oxios", rf"{self.root}\g<0>", text)

    def project(self, volume, files):
        """As the kubelet does: links, through `..data`, into a folder that each update replaces."""
        mounts = SEED["volumeMounts"] + KERNEL["volumeMounts"]
        folder = Path(self.moved(next(m["mountPath"] for m in mounts if m["name"] == volume)))
        older = list(folder.glob("..v*"))
        (version := folder / f"..v{os.urandom(4).hex()}").mkdir(parents=True)
        for name, text in files.items():
            (version / name).write_text(text)
            (version / name).chmod(0o440)
            if not (folder / name).is_symlink():
                (folder / name).symlink_to(f"..data/{name}")
        (folder / "..next").symlink_to(version.name)
        (folder / "..next").replace(folder / "..data")
        for each in older:
            shutil.rmtree(each)

    def certify(self, authority):
        issued = authority.issue("kernel")
        files = {"tls.crt": issued["cert"].read_text(), "tls.key": issued["key"].read_text()}
        self.project("tls", files)

    def seed(self):
        subprocess.run(list(map(self.moved, SEED["command"])), check=True)


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def pod(home, authority):
    made = Pod(home.parent)
    made.certify(authority)
    made.project("database", {"password": PASSWORD})
    return made


def test_the_configuration_is_valid_as_written(pod):
    pod.project("config", {"config.toml": pod.moved(CONFIG)})
    done = cli(*KERNEL["args"], "--check", home=pod.home, env=pod.env)
    assert done.returncode == 0, done.stderr


def test_a_pod_joins_serves_and_drains(pod, authority, postgres, home, workspace):  # noqa: F811
    token = cli("token", "mint", "--workspace", workspace, home=home).stdout.strip()
    pod.project("root-key", {"keys.json": (home / "keys.json").read_text()})
    url = postgres.database().replace(f":{PASSWORD}", "")
    config = re.sub('postgresql://[^"]*', url, pod.moved(CONFIG))
    for port in PORTS.values():
        config = config.replace(f"0.0.0.0:{port}", "127.0.0.1:0")
    assert "0.0.0.0" not in config
    pod.project("config", {"config.toml": config})
    pod.seed()

    with (
        ThreadPoolExecutor() as threads,
        Server(pod.home, address=False, env=pod.env) as node,
        oxios.connect(node.serving["addresses"][1], token, ca=authority.file) as client,
    ):

        def probe(name):
            asked = KERNEL[f"{name}Probe"]["httpGet"]
            connection = http.client.HTTPConnection(node.serving[asked["port"]])
            connection.request("GET", asked["path"])
            return connection.getresponse().status

        assert [probe(name) for name in ("startup", "liveness", "readiness")] == [200] * 3
        sleeper = Sleeper()
        running = client.processes.start(argv=sleeper.argv).id
        (item,) = (item for item in client.work.list().tokens[0].work if item.id == running)
        assert item.address == f"tls://oxios-0.oxios-nodes.agents.svc:{PORTS['grpc']}"

        pod.certify(authority)
        prying = node.mint(workspace=workspace, read=[pod.root / "etc"])
        secrets = f"{pod.root}/etc/oxios/tls/..data"
        shown = prying.exec.run(shell=f"cat {secrets}/*").stdout
        assert b"CERTIFICATE" in shown and b"PRIVATE KEY" not in shown
        assert prying.files.read(path=f"{secrets}/tls.crt").text
        with pytest.raises(oxios.PermissionDenied):
            prying.files.read(path=f"{secrets}/tls.key")

        node.owner.tokens.rotate(grace_seconds=600)
        rotated = (pod.home / "keys.json").read_text()
        pod.seed()
        assert (pod.home / "keys.json").read_text() == rotated != (home / "keys.json").read_text()

        waiting = threads.submit(client.exec.run, argv=sleeper.argv)
        eventually(lambda: sleeper.count() == 2)
        node.process.send_signal(signal.SIGTERM)
        eventually(lambda: probe("readiness") == 503)
        assert probe("liveness") == 200
        assert not waiting.done()
        node.owner.tokens.revoke(id=client.token.id)
        assert node.process.wait(60) == 0


def test_a_pod_has_time_to_drain():
    pause = int(KERNEL["lifecycle"]["preStop"]["exec"]["command"][1])
    drain = int(re.search(r'drain = "(\d+)s"', CONFIG)[1])
    assert POD["terminationGracePeriodSeconds"] > pause + drain
