"""Real clients, set up by nothing but the guest's variables, with verification on."""

import base64
import json
import sys
import tarfile
import zipfile

import pytest

from egress.rig import VALUE, grant, secret

PYTHON = """
import sys, urllib.request
print(urllib.request.urlopen(sys.argv[1]).read().decode())
"""
NODE = """
fetch(process.argv[1], {headers: {"X-Key": process.env.KEY}}).then(r => r.text()).then(console.log)
"""


@pytest.fixture(params=["tunnelled", "intercepted"])
def site(request, start, web, ca, tmp_path):
    """A TLS mock at api.test that serves `tmp_path`, a rig, and a password as sent and received."""
    mock = web(ca, folder=tmp_path)
    secrets = [secret("api.test")] if request.param == "intercepted" else []
    rig = start(*grant(mock), secrets=secrets, ca=ca)
    return mock, rig, rig.key or "open", VALUE if secrets else "open"


def passwords(mock):
    sent = (seen.headers["Authorization"] for seen in mock.requests)
    return {base64.b64decode(text.split()[1]).decode().partition(":")[2] for text in sent if text}


def test_curl_and_python_fetch_by_name(site, tmp_path):
    mock, rig, sent, received = site
    (tmp_path / "file").write_text("content")
    url = mock.url("api.test", "/file")
    assert rig.curl("--compressed", "-u", f"me:{sent}", url).stdout == "content"
    assert rig.run(sys.executable, "-c", PYTHON, url).stdout == "content\n"
    assert passwords(mock) == {received}


def test_nodes_fetch_works_without_reading_proxy_variables(start, web, ca):
    mock = web(ca)
    rig = start(*grant(mock), secrets=[secret("localhost")], ca=ca)
    # A sandbox has the port itself. Here a stand-in has another, which Node is led to.
    lead = """
    const tls = require("tls"), connect = tls.connect;
    tls.connect = options => connect({...options, port: process.argv[2]});
    """
    port = str(rig.inside["127.0.0.1", mock.port][1])
    result = rig.run("node", "-e", lead + NODE, mock.url(), port)
    assert json.loads(result.stdout)["headers"]["X-Key"] == rig.key
    assert mock.requests[0].headers["X-Key"] == VALUE


def test_git_clones(site, tmp_path):
    mock, rig, sent, received = site
    git = "git", "-C", str(tmp_path), "-c", "user.name=t", "-c", "user.email=t@example.test"
    for step in "init -q", "commit -q --allow-empty -m first", "update-server-info":
        assert rig.run(*git, *step.split()).returncode == 0
    refs = (tmp_path / ".git/info/refs").read_bytes()
    mock.routes["/.git/info/refs"] = lambda handler: (
        handler.reply(refs)
        if handler.headers["Authorization"]
        else handler.reply(b"", {"WWW-Authenticate": 'Basic realm="git"'}, 401)
    )
    result = rig.run("git", "clone", mock.url(f"me:{sent}@api.test", "/.git"), "copy")
    assert rig.run("git", "-C", "copy", "log", "--format=%s").stdout == "first\n", result.stderr
    assert passwords(mock) == {received}


def test_pip_installs(site, tmp_path):
    mock, rig, sent, received = site
    (tmp_path / "demo").mkdir()
    with zipfile.ZipFile(tmp_path / "demo/demo-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("demo.py", "")
        wheel.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1")
        wheel.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("demo-1.dist-info/RECORD", "")
    rig.env |= {"PIP_CONFIG_FILE": "/dev/null", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    index = mock.url(f"me:{sent}@api.test")
    result = rig.run(sys.executable, "-m", "pip", "install", "-i", index, "-t", "lib", "demo")
    assert (rig.home / "lib/demo.py").exists(), result.stderr
    assert passwords(mock) == {received}


def test_npm_installs(site, tmp_path):
    mock, rig, sent, received = site
    package = {"name": "demo", "version": "1.0.0"}
    (tmp_path / "package.json").write_text(json.dumps(package))
    with tarfile.open(tmp_path / "demo.tgz", "w:gz") as archive:
        archive.add(tmp_path / "package.json", "package/package.json")
    version = {**package, "dist": {"tarball": mock.url("api.test", "/demo.tgz")}}
    (tmp_path / "demo").write_text(json.dumps({"name": "demo", "versions": {"1.0.0": version}}))
    (rig.home / ".npmrc").write_text(
        f"registry={mock.url('api.test')}\n//api.test:{mock.port}/:_authToken={sent}\n"
        "audit=false\nupdate-notifier=false\nfetch-retries=0\n"
    )
    result = rig.run("npm", "install", "--globalconfig", "/dev/null", "--prefix", "app", "demo")
    assert (rig.home / "app/node_modules/demo/package.json").exists(), result.stderr
    assert {seen.headers["Authorization"] for seen in mock.requests} == {f"Bearer {received}"}
