"""What a persistent sandbox offers to front ends: a named user, a timeout that moves, and pace."""

import pytest

import oxios
from harness import Inside, eventually
from roots import entry, tar_of


@pytest.fixture(scope="module")
def image(server, small_tar):
    list(server.owner.images.load(source=str(small_tar), name="named-user"))
    yield "named-user"
    server.owner.images.remove(name="named-user")


@pytest.mark.parametrize("name", ["user", "ada"])
@pytest.mark.parametrize("root", [False, True])
@pytest.mark.parametrize("in_image", [False, True])
def test_a_named_user_has_a_home_that_snapshots_hold(mint, image, in_image, root, name):
    kernel = mint(image=image, root=True)
    box = Inside(kernel, user=name, root=root, image=image * in_image)
    real = not root or kernel.sandboxes.list().sandboxes[0].isolation.users == "range"
    who = {"user": name} if root and real else {}
    box.sh(f"echo kept > /home/{name}/note", **who)
    fork = Inside(kernel, user=name, root=root, snapshot=kernel.sandboxes.snapshot(id=box.id).id)
    assert fork.sh(f"cd /home/{name}; echo more >> note; cat note", **who) == "kept\nmore\n"
    if real:
        assert fork.sh("id -un; echo ~ $USER", **who) == f"{name}\n/home/{name} {name}\n"
        assert fork.stat(path=f"/home/{name}/note").owner == name


@pytest.mark.parametrize("planted", ["home", "home/ada", "etc/passwd", None])
def test_a_link_in_an_image_leads_the_users_set_up_nowhere(server, mint, tmp_path, planted):
    (outside := tmp_path / "outside").mkdir()
    (canary := outside / "passwd").write_text("canary")
    target = f"/oxios/host{canary if planted == 'etc/passwd' else outside}"
    (tar := tmp_path / "root.tar").write_bytes(
        tar_of(entry("etc/"), *([entry(planted, link=target)] if planted else []))
    )
    list(server.owner.images.load(source=str(tar), name="planted-home"))
    kernel = mint(image="planted-home", root=True)
    try:
        if planted:
            with pytest.raises(oxios.OxiosError, match="home for ada"):
                Inside(kernel, image="planted-home", root=True, user="ada")
        else:
            box = Inside(kernel, image="planted-home", root=True, user="ada")
            assert box.read(path="/etc/passwd").text == "ada:x:1000:1000::/home/ada:/bin/sh\n"
    finally:
        server.owner.images.remove(name="planted-home")
    assert [*outside.iterdir()] == [canary] and canary.read_text() == "canary"


def test_only_sudo_leaves_a_user_roots_powers(mint):
    kernel = mint(root=True)
    for sudo in (False, True):
        made = kernel.sandboxes.create(root=True, user="ada", sudo=sudo)
        if made.isolation.users == "range":
            done = kernel.exec.run(shell="setpriv --reuid 0 id -u", sandbox_id=made.id, user="ada")
            assert done.stdout == b"0\n" * sudo
    with pytest.raises(oxios.PermissionDenied, match="root"):
        mint().sandboxes.create(user="ada", sudo=True)


@pytest.mark.parametrize("name", ["root", "../etc", "a:b", "a\n", "A", "a" * 33])
def test_a_bad_name_is_refused(kernel, name):
    with pytest.raises(oxios.InvalidRequest, match="a user has"):
        kernel.sandboxes.create(user=name)


def test_a_home_cannot_be_put_where_listed_commands_are_found(kernel):
    tool = "/home/ada/bin/tool"
    listed = kernel.narrow(commands=["install", tool])
    with pytest.raises(oxios.PermissionDenied, match="what listed commands mean"):
        box = listed.sandboxes.create(user="ada").id
        listed.exec.run(argv=["install", "-D", "/bin/sh", tool], sandbox_id=box)
        assert listed.exec.run(argv=[tool, "-c", "echo any"], sandbox_id=box).stdout != b"any\n"
    with pytest.raises(oxios.PermissionDenied, match="what listed commands mean"):
        listed.sandboxes.create(mounts=[{"source": ".", "target": "/home/ada/bin"}])
    assert listed.sandboxes.create(user="bob").id and kernel.sandboxes.create(user="ada").id


def test_a_timeout_moves_within_the_makers_limit(mint):
    parent = mint()
    kernel = parent.narrow(timeout=600)
    box = kernel.sandboxes.create(timeout_seconds=60).id
    kernel.sandboxes.set_timeout(id=box, timeout_seconds=500)
    [info] = kernel.sandboxes.list().sandboxes
    assert 500 <= info.ends.seconds - info.created.seconds < 600
    for handle in (kernel, parent):
        with pytest.raises(oxios.PermissionDenied, match="limit is 600"):
            handle.sandboxes.set_timeout(id=box, timeout_seconds=600)
    with pytest.raises(oxios.NotFound):
        mint().sandboxes.set_timeout(id=box, timeout_seconds=1)
    kernel.sandboxes.set_timeout(id=box, timeout_seconds=0.01)
    eventually(lambda: not kernel.sandboxes.list().sandboxes)


def test_a_paced_process_loses_no_output(kernel):
    argv = ["head", "-c", "20000000", "/dev/zero"]
    hasty = kernel.processes.start(argv=argv).id
    paced = kernel.processes.start(argv=argv, paced=True).id
    kernel.processes.wait(id=hasty)
    assert kernel.processes.read(id=hasty).lost_bytes
    assert sum(len(page.stdout) for page in kernel.processes.attach(id=paced)) == 20_000_000


def test_a_token_with_no_folder_has_the_file_tools_only_in_its_sandbox(kernel):
    bare = kernel.narrow(read=[], write=[])
    box = Inside(bare)
    box.write(path="/tmp/a", text="text")
    assert box.read(path="/tmp/a").text == "text"
    assert not [tool for tool in bare.tools.list().tools if tool.name.startswith("files.")]
    with pytest.raises(oxios.PermissionDenied, match="holds no write grant"):
        bare.files.write(path="/tmp/a", text="text")
    for less in ({"commands": ["true"]}, {"exec": ["wasm"]}, {"tools": ["sandboxes.create"]}):
        with pytest.raises(oxios.PermissionDenied):
            Inside(bare.narrow(**less)).read(path="/etc/passwd")
