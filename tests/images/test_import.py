"""Importing from files, and what the store keeps."""

import gzip
import json
import os
import signal
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import oxios
from harness import Server, cli, eventually
from roots import entry, tar_of

ONE, TWO = tar_of(entry("one", b"1")), tar_of(entry("two", b"2"))


def run(*argv):
    subprocess.run(argv, check=True, capture_output=True)


@pytest.fixture(scope="module")
def layout(tmp_path_factory, small_tar):
    """As umoci makes one, with the tags base and app."""
    path = tmp_path_factory.mktemp("oci") / "layout"
    (top := path.with_name("top.tar")).write_bytes(ONE)
    run("umoci", "init", "--layout", path)
    run("umoci", "new", "--image", f"{path}:base")
    run("umoci", "raw", "add-layer", "--image", f"{path}:base", small_tar)
    run("umoci", "raw", "add-layer", "--image", f"{path}:base", "--tag", "app", top)
    run("umoci", "config", "--image", f"{path}:app", "--config.env=A=1", "--config.workingdir=/opt")
    return path


def test_every_form_of_one_image_gives_the_same_layers(store, layout, tmp_path):
    def copied(kind, *flags):
        target = tmp_path / kind
        run("skopeo", "--insecure-policy", "copy", *flags, f"oci:{layout}:app", f"{kind}:{target}")
        return target

    first = store.load(copied("oci", "--dest-compress-format=zstd"), "app")[-1].image
    result = store.kernel().exec.run(shell="echo $A $PWD $(cat /one)", image="app")
    assert (result.stdout, first.layers) == (b"1 /opt 1\n", 2)
    roots, saved = store.roots("app"), copied("docker-archive")
    for source in (copied("oci-archive"), saved, gzip.compress(saved.read_bytes(), 1)):
        replies = store.load(source)
        assert ({reply.step for reply in replies[:-1]}, store.roots()) == ({"present"}, roots)
    # The tar that the lowest layer was made from is that layer too.
    assert store.roots("small") == roots[1:]
    with pytest.raises(oxios.InvalidRequest, match="several images: 'app', 'base'"):
        store.load(layout)
    with pytest.raises(oxios.NotFound, match="no image 'other'"):
        store.load(layout, tag="other")
    assert store.load(layout, tag="base")[-1].image.layers == 1


def test_an_old_docker_archive_may_link_to_a_layer_that_it_has_twice(store):
    data = tar_of(entry("twice", b"2"))
    layout = store.layout(data, data)
    blobs = {path.name: path.read_bytes() for path in layout.glob("blobs/*/*")}
    name = next(name for name, content in blobs.items() if b"diff_ids" in content)
    listed = [{"Config": f"{name}.json", "Layers": ["a/layer.tar", "b/layer.tar"]}]
    files = [entry("manifest.json", json.dumps(listed).encode()), entry("a/layer.tar", data)]
    files.append(entry("b/layer.tar", link="../a/layer.tar"))
    store.load(tar_of(*files, entry(f"{name}.json", blobs[name])))
    assert [os.listdir(root) for root in set(store.roots())] == [["twice"], ["twice"]]
    with pytest.raises(oxios.InvalidRequest, match="does not have that digest"):
        store.load(tar_of(*files, entry(f"{name}.json", blobs[name] + b" ")))


def test_debian_imports_and_runs(store, debian_tar):
    done = store.server.cli("image", "import", debian_tar, "--name", "debian")
    assert done.stdout.startswith("imported debian: sha256:"), done.stderr
    assert "layer 1 of 1" in done.stderr
    assert "debian" in store.server.cli("image", "list").stdout
    assert store.kernel().exec.run(argv=["dpkg", "-s", "apt"], image="debian").exit_code == 0
    root = store.roots("debian")[0]
    assert store.server.cli("image", "remove", "debian").returncode == 0
    eventually(lambda: not root.exists())


def test_whatever_does_not_match_its_digest_is_refused_and_leaves_nothing(store):
    layers = [tar_of(entry("fresh")), tar_of(entry("fresher"))]
    layout, before = store.layout(*layers), store.listing("layers")
    for blob in layout.glob("blobs/*/*"):
        data = blob.read_bytes()
        # In a gzip stream, this changes only its time.
        blob.write_bytes(data[:5] + bytes([data[5] ^ 1]) + data[6:])
        with pytest.raises(oxios.InvalidRequest, match="digest"):
            store.load(layout, "checked")
        blob.write_bytes(data)
    lying = {"rootfs": {"diff_ids": [f"sha256:{'0' * 64}"]}}
    with pytest.raises(oxios.InvalidRequest, match=r"layer 1 of .* and not sha256:000"):
        store.load(store.layout(layers[0], config=lying), "checked")
    assert set(store.listing("layers")) <= set(before)
    assert store.listing("work") == []
    assert store.load(layout, "checked")[-1].image.layers == 2


def test_a_source_that_is_no_image_is_refused_with_the_cause(store, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (outside := store.layout(ONE)).joinpath("index.json").rename(tmp_path / "index.json")
    (outside / "index.json").symlink_to(tmp_path / "index.json")
    for source, cause in (
        (tmp_path / "absent", "No such file"),
        (tmp_path / "pipe", "neither a regular file"),
        (outside, "neither a regular file"),
        (b"text" * 200, "not a valid tar"),
        (tar_of(), "empty tar"),
        (tar_of(entry("oci-layout"), entry("index.json", b"[" * 9999)), "index is not valid"),
        (tar_of(entry("oci-layout"), entry("index.json", bytes(5 << 20))), "over 4M"),
        (store.layout(*[ONE] * 129), "129 layers"),
        (store.layout(ONE, Env=["A=" + "x" * 70_000]), "over 64K"),
        (store.layout(ONE, Env=["A=\0"]), "env is not valid"),
        (store.layout(ONE, config={"os": "windows"}), "it is for 'windows/'"),
        ("debian:12", "names no registry"),
    ):
        with pytest.raises((oxios.InvalidRequest, oxios.NotFound), match=cause):
            store.load(source)
    for name in ("*", "../x", "a//b", "x" * 129):
        with pytest.raises(oxios.InvalidRequest, match="not a name"):
            store.load(ONE, name)


def test_a_root_with_a_manifest_of_its_own_is_still_a_root(store):
    store.load(gzip.compress(tar_of(entry("manifest.json", b'{"name": "site"}'))))
    assert os.listdir(store.roots()[0]) == ["manifest.json"]


def test_a_layouts_link_reaches_no_file_outside_it(store, tmp_path):
    layout = store.layout(tar_of(entry("linked")))
    blob = next(path for path in layout.glob("blobs/*/*") if path.read_bytes()[0] == 0x1F)
    blob.symlink_to(blob.rename(tmp_path / "canary"))
    with pytest.raises(oxios.InvalidRequest, match="Permission denied"):
        store.load(layout)
    (tmp_path / "canary").replace(blob)
    assert store.load(layout)[-1].image.name == "it"


def test_two_imports_at_once_share_their_layers(store):
    shared = tar_of(entry("shared", os.urandom(100)))
    sources = {"a": store.layout(shared, ONE), "b": store.layout(shared, TWO)}
    with ThreadPoolExecutor() as threads:
        list(threads.map(store.load, sources.values(), sources))
    (top, low), (other, same) = store.roots("a"), store.roots("b")
    assert low == same
    store.owner.images.remove(name="a")
    eventually(lambda: not top.exists())
    assert (os.listdir(other), os.listdir(low)) == (["two"], ["shared"])


def test_only_the_owner_imports_and_a_token_lists_what_it_holds(store):
    store.load(ONE, "team/one")
    kernel = store.kernel(images=["team/*"], allow=["images:write"])
    assert [image.name for image in kernel.images.list().images] == ["team/one"]
    with pytest.raises(oxios.PermissionDenied, match="only the owner"):
        list(kernel.images.load(source=str(store.file(ONE)), name="team/two"))
    with pytest.raises(oxios.PermissionDenied, match="did not save it"):
        kernel.images.remove(name="team/one")
    store.owner.images.remove(name="team/one")
    assert not kernel.images.list().images


def test_an_import_that_is_cancelled_or_killed_leaves_nothing(home, store_of):
    layers = [tar_of(entry(f"file-{number}")) for number in range(12)]
    with Server(home) as server:
        store = store_of(server)

        def half_done():
            replies = server.owner.images.load(source=str(store.layout(*layers)), name="it")
            assert any(reply.layer == 2 for reply in replies)
            assert store.listing("work")
            return replies

        half_done().cancel()
        eventually(lambda: not store.listing("work"))
        replies = half_done()
        server.stop(signal.SIGKILL)
        del replies
    assert store.listing("work")
    (store.path / "images/half-written.json.new").write_text("{")
    assert cli("image", "list", "--json", home=home).stdout.strip() == "[]"
    assert store.listing("work") == store.listing("layers") == store.listing("images") == []


def test_an_import_leaves_room_on_the_disk(home, store_of):
    home.mkdir()
    (config := home.with_name("config.toml")).write_text(
        'version = 1\n[resources]\nmin_disk = "1M"\n'
    )
    mount = 'mount -t tmpfs -o size=24m,mode=700 none "$0" && exec "$@"'
    wrapper = ["unshare", "-rm", "sh", "-c", mount, str(home)]
    address, env = f"unix:{home.parent}/kernel.sock", {"OXIOS_CONFIG": str(config)}
    with Server(home, wrapper=wrapper, own_mounts=True, address=address, env=env) as server:
        store = store_of(server)
        for compress in (bytes, gzip.compress):
            with pytest.raises(oxios.DiskFull, match="too full"):
                store.load(compress(tar_of(entry("big", b"x" * (10 << 20)))))
        assert store.listing("work") == []
        assert store.load(ONE)[-1].image.name == "it"


def test_a_backup_leaves_the_storage_out_and_says_so(store, tmp_path):
    done = store.server.cli("backup", tmp_path / "backup.tar.gz")
    assert f"volumes, images and snapshots are not in it: save {store.server.home}" in done.stdout
    with tarfile.open(tmp_path / "backup.tar.gz") as tar:
        assert not [name for name in tar.getnames() if "layers" in name]


def test_a_storage_root_elsewhere_in_the_home_is_left_alone_too(home, tmp_path):
    home.mkdir()
    (home / "config.toml").write_text('version = 1\n[storage]\nroot = "big/disk"\n')
    (tmp_path / "one.tar").write_bytes(ONE)
    assert cli("image", "import", tmp_path / "one.tar", "--name=one", home=home).returncode == 0
    assert f"save {home}/big/disk" in cli("backup", tmp_path / "backup", home=home).stdout
    assert cli("restore", "--replace", tmp_path / "backup", home=home).returncode == 0
    with tarfile.open(tmp_path / "backup") as tar:
        assert "home/big" not in tar.getnames()
    assert "one" in cli("image", "list", home=home).stdout
