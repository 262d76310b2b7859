"""What the wheel and the sdist hold."""

import email
import re
import tarfile
import zipfile

PACKAGES = ("oxios", "oxios_server", "sandbox/oxios_sandbox", "policies/oxios_policies")


def test_the_wheel_holds_every_file_of_the_packages_and_nothing_else(release, wheel):
    repo = release / "repo"
    expected = {
        str(path.relative_to((repo / package).parent))
        for package in PACKAGES
        for path in (repo / package).rglob("*")
        if path.is_file()
    }
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == expected
    assert held > {
        *(f"{package.rpartition('/')[2]}/py.typed" for package in PACKAGES),
        "oxios/v1/descriptors.binpb",
        "oxios/v1/exec_pb2.pyi",
        "oxios_policies/templates/worker.toml",
        "oxios_server/domains/browser/worker.js",
        "oxios_server/domains/programs/bundled/python/SKILL.md",
        "oxios_server/domains/programs/bundled/python_guest/world.wit",
    }


def test_the_wheel_has_its_licence_and_an_extra_for_everything(wheel):
    [info] = [path for path in zipfile.Path(wheel).iterdir() if path.name.endswith(".dist-info")]
    metadata = email.message_from_string((info / "METADATA").read_text(encoding="utf-8"))
    assert metadata["License-Expression"] == "Apache-2.0"
    assert "Apache License" in (info / "licenses/LICENSE").read_text()

    optional = re.findall(r"(.*); extra == '(.*)'", "\n".join(metadata.get_all("Requires-Dist")))
    everything = {name for name, extra in optional if extra == "all"}
    # Nobody wants four agent frameworks at once.
    apart = ("all", "deepagents", "inspect", "openai-agents", "pydantic-ai")
    assert everything == {name for name, extra in optional if extra not in apart}
    # An installer would look for that name in an index, where it is not ours.
    assert not any(name.startswith("oxios") for name in everything)


def test_the_sdist_has_the_protos_for_other_languages(release):
    [sdist] = release.glob("dist/*.tar.gz")
    with tarfile.open(sdist) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    assert held > {"LICENSE", "proto/oxios/v1/exec.proto", "docs/token-vectors.json"}
