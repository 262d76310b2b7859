"""A workspace on a small file system of its own, in the kernel's own mount namespace."""

import pytest

import oxios
from harness import Server
from oxios._toolbox import Toolbox
from oxios.v1.files_pb2 import UploadRequest, UploadStart

MUCH = "x" * (1 << 20)


def test_a_full_workspace_names_the_cause_and_loses_nothing(home, workspace):
    mounting = f'mount -t tmpfs -o size=256k none {workspace} && exec "$@"'
    with Server(home, wrapper=["unshare", "-Urm", "sh", "-c", mounting, "-"]) as server:
        kernel = server.mint(workspace=workspace)
        files = kernel.files
        files.write(path="a", text="kept")
        stage = kernel.exec.run(shell="head -c 1M /dev/zero >b", stage=True).stage
        upload = [
            UploadRequest(start=UploadStart(path="a")),
            UploadRequest(data=MUCH.encode()),
            UploadRequest(finish=True),
        ]
        for call in (
            lambda: files.write(path="a", text=MUCH),
            lambda: files.write(path="a", text=MUCH, append=True),
            lambda: files.write(path="new/b", text=MUCH),
            lambda: files.edit(path="a", edits=[{"old": "kept", "new": MUCH}]),
            lambda: files.upload(iter(upload)),
            lambda: kernel.stages.commit(id=stage.id),
        ):
            with pytest.raises(oxios.DiskFull, match="file system is full; remove files") as caught:
                call()
            assert isinstance(caught.value, oxios.InvalidRequest)
            assert caught.value.reason == "INVALID_REQUEST"
            assert [entry.name for entry in files.ls().entries] == ["a"]
            assert files.read(path="a").text == "kept"
        said = Toolbox(kernel).call("files_write", {"path": "a", "text": MUCH}).text
        assert said.startswith("disk full: ")
        assert files.write(path="a", text="small").size == 5
