"""The package managers' own settings: where their caches are, and which registries they use.

A registry's address is part of its cache's keys, so a cache is of no use without it. Only settings
that are named here come along, and never from a file that a guest can have written.
"""

from __future__ import annotations

import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from oxios_server.cli.setup.places import Places

_URL = re.compile(r"(?P<scheme>\w+://)(?P<user>[^/\s]*@)?(?P<host>[^/\s,|?]*)(?P<rest>[^\s,|]*)")
# Some registries take a token as part of the path, or as a query.
_TOKEN = re.compile(
    r"(?=[^/]*\d)(?=[^/]*[A-Za-z])\w{16,}|\w{8}(?:-\w{4}){3}-\w{12}|(?<=[?#]).+"
    # Letters alone, in no word's order of small and capital.
    r"|\b(?=(?:[a-z]*[A-Z]){6})(?=(?:[A-Z]*[a-z]){6})[A-Za-z]{16,}"
)
# A password that _URL does not see: it holds a slash or a comma, or the address has no scheme.
_LOOSE_PASSWORD = re.compile(r"(?<![^\s,|/])[^\s,|/:]+:(?!//|\d+[/,|])[^\s@]+@")
_INDEX = dict.fromkeys(("name", "url", "default", "explicit", "format"))
_UV: dict[str, Any] = dict.fromkeys(
    (
        *("index-url", "extra-index-url", "index-strategy", "find-links", "no-index", "offline"),
        *("allow-insecure-host", "exclude-newer", "python-preference"),
    )
)
_CARGO = {
    "source": {
        "*": dict.fromkeys(
            (
                "replace-with",
                "registry",
                "local-registry",
                "directory",
                "git",
                "branch",
                "tag",
                "rev",
            )
        )
    },
    "registries": {"*": dict.fromkeys(("index", "protocol"))},
    "registry": {"default": None},
    "net": {"offline": None},
    "build": dict.fromkeys(("target", "rustflags")),
    "target": {"*": dict.fromkeys(("linker", "rustflags"))},
}
_PIP = ("index-url", "extra-index-url", "trusted-host", "find-links", "no-index")
_NPM = re.compile(
    r"(?:@[\w.-]+:)?registry|(?:prefer-)?offline|legacy-peer-deps|ignore-scripts|save-exact"
    r"|audit|fund|update-notifier"
)
_GO = ("GOPROXY", "GOSUMDB", "GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOINSECURE", "GOTOOLCHAIN")
_GO_FLAG = re.compile(r"-(?:mod|tags|buildvcs)=[\w,.]+|-modcacherw|-trimpath")
_MAVEN_GLOBAL = "/etc/maven/settings.xml"
_POLICY = dict.fromkeys(("enabled", "updatePolicy"))
_REPOSITORY = {**dict.fromkeys(("id", "url", "layout")), "releases": _POLICY, "snapshots": _POLICY}
_MAVEN = {
    "offline": None,
    "mirrors": {"mirror": dict.fromkeys(("id", "mirrorOf", "url", "blocked"))},
    "pluginGroups": {"pluginGroup": None},
    "activeProfiles": {"activeProfile": None},
    "profiles": {
        "profile": {
            "id": None,
            "activation": {"activeByDefault": None},
            "repositories": {"repository": _REPOSITORY},
            "pluginRepositories": {"pluginRepository": _REPOSITORY},
        }
    },
}


class Settings:
    """What comes along for one tool, with credentials taken out."""

    def __init__(self, places: Places, public: str) -> None:
        self.places = places
        # A label in the names of the hosts that the tool uses if it is told nothing.
        self.public = public
        self.env: dict[str, str] = {}
        self.home_files: dict[str, str] = {}
        # Where the tool has been told to keep its caches, by the setting's name.
        self.moved: dict[str, str] = {}
        # The registries named: as HOST:PORT, or as a folder on this machine.
        self.hosts: list[str] = []
        self.folders: list[str] = []
        # Credentials that were part of an address, and so may be in the cache.
        self.secrets: list[str] = []

    def text(self, path: str) -> str:
        return self.places.read(path).decode("utf-8-sig", "replace")

    def toml(self, path: str) -> dict[str, Any]:
        with suppress(ValueError):
            return tomllib.loads(self.text(path))
        # The tool itself says what is wrong with it.
        return {}

    def clean(self, value: str) -> str | None:
        """Without passwords, or None if an address in it is of no use without its token."""
        urls = list(_URL.finditer(value))
        tokens = [token for url in urls for token in _TOKEN.findall(url["rest"])]
        tokens = [] if all(url["scheme"] == "file://" for url in urls) else tokens
        self.secrets += [*tokens, *(url["user"] for url in urls if ":" in (url["user"] or ""))]
        bare = _URL.sub(lambda url: url[0] if url["user"] == "git@" else _bare(url), value)
        if tokens or _LOOSE_PASSWORD.search(bare) or not " ".join(value.split()).isprintable():
            return None
        for url in urls:
            if url["scheme"] == "file://":
                self.folders.append(url["rest"])
            else:
                port = {"http://": ":80"}.get(url["scheme"], ":443")
                self.hosts.append(url["host"] + port * (not re.search(r":\d+$", url["host"])))
        return bare

    def pick(self, data: Any, allowed: Mapping[str, Any] | None) -> Any:
        """The part of `data` that `allowed` names, where * is any key and None a plain value."""
        if isinstance(data, list):
            return [item for item in (self.pick(d, allowed) for d in data) if item is not None]
        if allowed is None:
            plain = isinstance(data, bool | int)
            return self.clean(data) if isinstance(data, str) else data if plain else None
        if not isinstance(data, dict):
            return None
        names = [name for name in data if name in allowed or "*" in allowed]
        picked = {
            name: self.pick(data[name], allowed.get(name, allowed.get("*"))) for name in names
        }
        # A registry without its address is an error to the tool.
        return (
            None
            if None in (picked.get("url", ""), picked.get("index", ""))
            else {name: value for name, value in picked.items() if value is not None}
        )

    def pass_on(self, values: Mapping[str, str], names: Iterable[str]) -> None:
        self.env |= self.pick(dict(values), dict.fromkeys(names))

    def move(self, name: str, value: object) -> None:
        if isinstance(value, str):
            path = re.sub(r"^(?:\$\{(?:HOME|env\.HOME|user\.home)\})", "~", value.strip())
            if os.path.isabs(path := os.path.expanduser(path)):
                self.moved[name] = os.path.normpath(path)


def _bare(url: re.Match[str]) -> str:
    return url["scheme"] + url["host"] + url["rest"]


def as_toml(data: Mapping[str, Any], separator: str = "\n") -> str:
    def value(item: Any) -> str:
        if isinstance(item, dict):
            return f"{{{as_toml(item, ', ')}}}"
        if isinstance(item, list):
            return f"[{', '.join(map(value, item))}]"
        return json.dumps(item, ensure_ascii=False)

    return separator.join(f"{value(key)} = {value(item)}" for key, item in data.items())


def _pairs(text: str) -> dict[str, str]:
    lines = (line.partition("=") for line in text.splitlines())
    return {key.strip(): value.strip().strip("\"'") for key, equals, value in lines if equals}


def pip(places: Places) -> Settings:
    own = Settings(places, "pypi")
    files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", places.in_home(".pip/pip.conf")]
    files += [places.in_home(".config/pip/pip.conf"), places.environ.get("PIP_CONFIG_FILE", "")]
    values: dict[str, str] = {}
    for text in filter(None, map(own.text, files)):
        import configparser

        with suppress(configparser.Error):
            (parser := configparser.RawConfigParser()).read_string(text)
            for section in filter(parser.has_section, ("global", "install")):
                values |= {_pip_variable(k): " ".join(v.split()) for k, v in parser.items(section)}
    values |= places.environ
    own.pass_on(values, map(_pip_variable, _PIP))
    own.folders += own.env.get("PIP_FIND_LINKS", "").split()
    own.move("pip", values.get("PIP_CACHE_DIR"))
    return own


def _pip_variable(key: str) -> str:
    return f"PIP_{key.upper().replace('-', '_')}"


def uv(places: Places) -> Settings:
    own = Settings(places, "pypi")
    data = own.toml("/etc/uv/uv.toml") | own.toml(
        places.folder("UV_CONFIG_FILE", ".config/uv/uv.toml")
    )
    allowed = {**_UV, "index": _INDEX}
    if picked := own.pick(data, {**allowed, "pip": allowed}):
        own.home_files[".config/uv/uv.toml"] = as_toml(picked)
        own.folders += picked.get("find-links", ())
    names = (f"UV_{key.upper().replace('-', '_')}" for key in (*_UV, "index", "default-index"))
    own.pass_on(places.environ, names)
    own.move("uv", places.environ.get("UV_CACHE_DIR") or data.get("cache-dir"))
    return own


def npm(places: Places) -> Settings:
    """pnpm and Yarn read these too."""
    own = Settings(places, "npmjs")
    variables = {
        name.lower().partition("_config_")[2].replace("_", "-"): value
        for name, value in places.environ.items()
        if name.lower().startswith(("npm_config_", "pnpm_config_"))
    }
    files = ["/etc/npmrc", variables.get("userconfig") or places.in_home(".npmrc")]
    values: dict[str, str] = {}
    for file in (*files, places.in_home(".config/pnpm/rc")):
        values |= _pairs(own.text(file))
    values |= variables
    # npm puts a variable in place of ${NAME}, and fails if it is not set.
    names = [key for key in values if _NPM.fullmatch(key) and "${" not in values[key]]
    if picked := own.pick(values, dict.fromkeys(names)):
        own.home_files[".npmrc"] = "".join(f"{key}={value}\n" for key, value in picked.items())
    own.move("npm", values.get("cache"))
    own.move("pnpm", values.get("store-dir"))
    return own


def cargo(places: Places) -> Settings:
    own = Settings(places, "crates")
    home = places.folder("CARGO_HOME", ".cargo")
    if picked := own.pick(own.toml(f"{home}/config") or own.toml(f"{home}/config.toml"), _CARGO):
        for source in picked.get("source", {}).values():
            for key in source.keys() & {"directory", "local-registry"}:
                source[key] = os.path.join(os.path.dirname(home), str(source[key]))
                own.folders.append(source[key])
        own.home_files[".cargo/config.toml"] = as_toml(picked)
    indexes = [name for name in places.environ if re.fullmatch(r"CARGO_REGISTRIES_\w+_INDEX", name)]
    own.pass_on(places.environ, [*indexes, "CARGO_NET_OFFLINE", "RUSTFLAGS"])
    return own


def go(places: Places) -> Settings:
    own = Settings(places, "golang")
    values = _pairs(own.text(places.folder("GOENV", ".config/go/env")))
    values |= {name: value for name, value in places.environ.items() if value}
    own.pass_on(values, _GO)
    if flags := list(filter(_GO_FLAG.fullmatch, values.get("GOFLAGS", "").split())):
        own.env["GOFLAGS"] = " ".join(flags)
    if "GOPATH" in values:
        own.move("go", f"{values['GOPATH'].partition(':')[0]}/pkg/mod")
    own.move("go", values.get("GOMODCACHE"))
    return own


def maven(places: Places) -> Settings:
    own = Settings(places, "maven")
    words = " ".join(places.environ.get(name, "") for name in ("MAVEN_OPTS", "MAVEN_ARGS"))
    options = dict(re.findall(r"-D([\w.]+)=(\S+)", words))
    folder = places.in_home(f"{options.get('user.home', '.')}/.m2")
    own.move("maven", f"{folder}/repository")
    if os.path.isdir(folder):
        from xml.etree import ElementTree

        parts: dict[str, str] = {}
        for text in filter(None, map(places.read, (f"{folder}/settings.xml", _MAVEN_GLOBAL))):
            with suppress(ElementTree.ParseError):
                root = ElementTree.fromstring(text)
                own.move("maven", root.findtext("{*}localRepository"))
                for name, allowed in _MAVEN.items():
                    inner = _xml(own, root.find(f"{{*}}{name}"), allowed)
                    parts[name] = (
                        parts.get(name, "") + inner if allowed else parts.get(name) or inner
                    )
        if body := "".join(f"<{name}>{inner}</{name}>" for name, inner in parts.items() if inner):
            own.home_files[".m2/settings.xml"] = f"<settings>{body}</settings>\n"
    own.move("maven", options.get("maven.repo.local"))
    return own


def _xml(own: Settings, element: Any, allowed: Mapping[str, Any] | None) -> str:
    """What `allowed` names of an element's content."""
    if element is None:
        return ""
    if allowed is None:
        # Maven only compares a repository's id with its cache's, so it needs no real address.
        text = own.clean((element.text or "").strip())
        text = "https://withheld.invalid/" if text is None else text
        return text.replace("&", "&amp;").replace("<", "&lt;")
    children = ((child.tag.rpartition("}")[2], child) for child in element)
    return "".join(
        f"<{name}>{_xml(own, child, allowed[name])}</{name}>"
        for name, child in children
        if name in allowed
    )


TOOLS = (pip, uv, npm, cargo, go, maven)
