"""Project quotas, on a small ext4 image that only this test's kernel has mounted."""

import subprocess

import pytest

from harness import Server
from oxios.v1.exec_pb2 import OUTCOME_OUT_OF_DISK


@pytest.mark.parametrize(("options", "how"), [("loop,prjquota", "quota"), ("loop", "watch")])
def test_ext4_holds_a_volume_to_its_limit(home, options, how):
    image, address = home.parent / "image", f"unix:{home.parent}/kernel.sock"
    home.mkdir()
    subprocess.run(["mkfs.ext4", "-q", "-b4096", "-O", "quota,project", image, "256M"], check=True)
    script = f'mount -o {options} {image} {home} && chmod 700 {home} && exec "$@"'
    wrapper = ["unshare", "-m", "sh", "-c", script, "sh"]
    with Server(home, address=address, wrapper=wrapper, own_mounts=True) as server:
        backend = server.mint(volume="t")
        acme = backend.narrow(volume="t/acme", disk="4M")
        acme.files.write(path="kept", text="precious")
        # A write this large is not interrupted by the watch.
        result = acme.exec.run(shell="dd if=/dev/zero of=big bs=32M count=1")
        assert (result.outcome, result.isolation.disk) == (OUTCOME_OUT_OF_DISK, how)
        if how == "watch":
            return
        assert acme.volumes.list().volumes[0].used_bytes <= (5 << 20) + (16 << 10)
        assert acme.exec.run(shell="rm big; cat kept").stdout == b"precious"
        stage = acme.exec.run(shell="mkdir a; echo 1 > a/b; echo 2 > kept", stage=True).stage
        assert acme.stages.commit(id=stage.id).changes == 3
        unlimited = backend.narrow(volume="t/acme")
        assert unlimited.exec.run(shell="head -c 8M /dev/zero > big").exit_code == 0
        assert backend.volumes.delete(name="t/acme").deleted == 1
        enter = ["nsenter", f"-t{server.process.pid}", "-m"]
        assert "project quotas" in server.cli("doctor", wrapper=enter, timeout=900).stdout
