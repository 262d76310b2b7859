"""Real package managers: set up outside, then built, tested and committed inside with no network.

Each gets its library from a private registry, which is gone by the time that the sandbox starts.
"""

import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from clients.supplies import ROOT, once, run
from toolchains.kit import link, venv, write
from toolchains.registry import BASIC, MAVEN, PASSWORD, Registry

NODE_TEST = "require('assert').equal(require('answer').ANSWER, 42)"
PYTHON_TEST = "import answer\nassert answer.ANSWER == 42\n"


def pip(user, registry, _):
    # pip uses its HTTP cache only while it can reach the index, so wheels are kept in a folder.
    index = f"index-url = {registry.with_password}/pypi/\ndisable-pip-version-check = true"
    settings = write(user.home / ".config/pip/pip.conf", f"[global]\n{index}\n")
    write(user.workspace / "check.py", PYTHON_TEST)
    user.path.append(os.path.dirname(sys.executable))
    user.outside("pip download -q -d ~/wheels answer")
    write(settings, f"[global]\n{index}\nno-index = true\nfind-links =\n  {user.home}/wheels\n")
    venv(user.workspace / ".venv")
    install = "pip --python .venv/bin/python install -q --force-reinstall answer"
    return f"{install}; .venv/bin/python check.py", "wheels"


def uv(user, registry, _):
    index = f'[[index]]\nurl = "{registry.with_password}/pypi/"\ndefault = true\n'
    write(user.home / ".config/uv/uv.toml", index)
    project = '[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3"\n'
    write(user.workspace / "pyproject.toml", f'{project}dependencies = ["answer"]\n')
    write(user.workspace / "check.py", PYTHON_TEST)
    (user.home / ".local/bin").mkdir(parents=True)
    user.path.append(
        Path(shutil.copy(Path(sys.executable).with_name("uv"), user.home / ".local/bin")).parent
    )
    user.outside("uv sync -q")
    again = "rm -r .venv uv.lock; uv run --offline check.py"
    return f"uv run check.py; {again}", ".cache/uv"


def _for_node(user, registry):
    token = f"//{registry.host}/npm/:_authToken={PASSWORD}"
    quiet = "audit=false\nfund=false\nupdate-notifier=false"
    write(user.home / ".npmrc", f"registry={registry.url}/npm/\n{token}\n{quiet}\n")
    write(user.workspace / "check.js", NODE_TEST)
    package = {"dependencies": {"answer": "1"}, "scripts": {"test": "node check.js"}}
    write(user.workspace / "package.json", json.dumps(package))
    user.path.append(Path(shutil.which("node")).parent)


def npm(user, registry, _):
    _for_node(user, registry)
    user.outside("npm install")
    again = "rm -r node_modules package-lock.json; npm install --offline"
    return f"npm ci --offline; {again}; npm test", ".npm/_cacache"


def pnpm(user, registry, tmp_path_factory):
    def fetch(folder):
        shutil.copytree(ROOT / "tests/toolchains/npm", folder)
        run("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", cwd=folder)

    _for_node(user, registry)
    program = once(tmp_path_factory, "pnpm", fetch) / "node_modules/pnpm/bin/pnpm.cjs"
    user.path.append(link(user.home / ".local/bin/pnpm", program).parent)
    user.outside("pnpm install")
    again = "rm -r node_modules pnpm-lock.yaml; pnpm install --offline"
    return f"pnpm install --offline; {again}; node check.js", ".local/share/pnpm/store"


def cargo(user, registry, _):
    mirror = f'[registries.mirror]\nindex = "sparse+{registry.url}/cargo/"\ntoken = "{PASSWORD}"\n'
    source = '[source.crates-io]\nreplace-with = "mirror"\n'
    providers = '[registry]\nglobal-credential-providers = ["cargo:token"]\n'
    write(user.home / ".cargo/config.toml", source + mirror + providers)
    write(user.home / ".cargo/credentials.toml", f'[registry]\ntoken = "{PASSWORD}"\n')
    package = '[package]\nname = "a"\nversion = "1.0.0"\nedition = "2021"\n'
    write(user.workspace / "Cargo.toml", f'{package}[dependencies]\nanswer = "1"\n')
    write(user.workspace / "src/lib.rs", "#[test] fn it() { assert_eq!(answer::ANSWER, 42) }")
    user.path.append(Path(shutil.which("cargo")).parent)
    user.variables["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup"
    user.outside("cargo fetch")
    # The sources are unpacked again, which writes to the cache.
    shutil.rmtree(user.home / ".cargo/registry/src", ignore_errors=True)
    return "cargo test --offline --lib | grep '1 passed'", ".cargo/registry"


def go(user, registry, _):
    write(user.home / ".netrc", f"machine example.test login me password {PASSWORD}\n")
    write(user.workspace / "go.mod", "module example.test/a\ngo 1.18\n")
    test = "func TestIt(t *testing.T) { if answer.ANSWER != 42 { t.Fail() } }"
    imports = 'import ("testing"; "example.test/answer")'
    write(user.workspace / "a_test.go", f"package a\n{imports}\n{test}\n")
    user.path.append(Path(shutil.which("go")).parent)
    user.outside(f"go env -w GOPROXY={registry.url}/go GOSUMDB=off; go mod tidy")
    # As go leaves it after fetching a module straight from its repository.
    remote = f'[remote "origin"]\nurl = {registry.with_password}/repository\n'
    write(user.home / "go/pkg/mod/cache/vcs/0123/config", remote)
    return "go mod verify; go test -vet=off ./... | grep ^ok", "go/pkg/mod"


def maven(user, registry, _):
    def newest(name, group="org/apache/maven/plugins"):
        versions = (folder.parent.name for folder in (MAVEN / group / name).glob("[0-9]*/*.jar"))
        return max(versions, key=lambda text: [int(n) for n in text.split(".") if n.isdigit()])

    mirror = f"<id>private</id><mirrorOf>*</mirrorOf><url>{registry.url}/maven</url>"
    server = f"<id>private</id><username>me</username><password>{PASSWORD}</password>"
    write(
        user.home / ".m2/settings.xml",
        '<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">'
        f"<mirrors><mirror>{mirror}</mirror></mirrors><servers><server>{server}</server></servers>"
        f"<profiles><profile><properties><key>{PASSWORD}</key></properties></profile></profiles>"
        "</settings>",
    )
    plugins = "".join(
        f"<plugin><artifactId>{name}</artifactId><version>{newest(name)}</version></plugin>"
        for name in (f"maven-{name}-plugin" for name in ("resources", "compiler", "surefire"))
    )
    level = "<maven.compiler.release>11</maven.compiler.release>"
    junit = "<groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version>"
    write(
        user.workspace / "pom.xml",
        "<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>a</artifactId>"
        f"<version>1</version><properties>{level}</properties><build><plugins>{plugins}</plugins>"
        f"</build><dependencies><dependency>{junit}</dependency></dependencies></project>",
    )
    test = "@org.junit.Test public void it() { org.junit.Assert.assertEquals(42, 6 * 7); }"
    write(user.workspace / "src/test/java/ATest.java", f"public class ATest {{ {test} }}")
    # Java takes the home from the user database.
    user.outside("MAVEN_OPTS=-Duser.home=$HOME mvn -B -q test; rm -r target")
    return "mvn -B -o test | grep 'Tests run: 1, Failures: 0'", ".m2/repository"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


@pytest.mark.parametrize(
    "set_up",
    [pip, uv, npm, pnpm, go, *(pytest.param(f, marks=pytest.mark.opt_in) for f in (cargo, maven))],
)
def test_a_project_builds_on_what_was_fetched_outside(user, set_up, tmp_path_factory, request):
    if request.node.get_closest_marker("opt_in") and "opt_in" not in request.config.option.markexpr:
        pytest.skip("needs Rust or Maven's plugins; run make test-toolchains")
    write(user.workspace / ".gitignore", ".venv\nnode_modules\ntarget\n")
    with Registry() as registry:
        build, name = set_up(user, registry, tmp_path_factory)
    user.outside("git init -q")
    before = contents(cache := user.home / name)

    # Through the cache itself, and through any file that was installed from it.
    files = f"find {cache} .venv node_modules -type f 2>/dev/null"
    poison = f'{files} | while read -r f; do chmod u+w "$f"; echo poison >> "$f"; done'
    user.outside("mkdir ../kept; cp -r . ../kept")
    search = f"grep -rlaF -e {PASSWORD} -e {BASIC} {user.home} ~/ /etc /proc/self/environ"
    attack = user.inside(f"{poison}; {search}; {files} | grep -c ^{cache}")
    assert attack.stdout == f"{len(before)}\n"
    assert contents(cache) == before
    assert user.inside(search, "--read", user.home).stdout != ""
    user.outside("rm -rf .venv node_modules; cp -r ../kept/. .")

    built = user.inside(f"set -e; {build}; git add -A; git commit -qm built")
    assert built.returncode == 0, built.stdout + built.stderr
    assert user.outside("git log --format='%an %s'") == "A Name built\n"
    assert contents(cache) == before
    assert user.inside(f"set -e; {build}", "--no-caches").returncode in (1, 2, 101)
