import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_build_is_given_all_that_the_package_needs_and_names_real_extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {"pyproject.toml", "requirements.lock", "LICENSE", project["project"]["readme"]}
    given = re.findall("^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert set(given) == needed | {path.partition("/")[0] for path in packages}
    extras = re.search("ARG EXTRAS=(.*)", (ROOT / "deploy/Dockerfile").read_text())[1]
    assert set(extras.split(",")) <= set(project["project"]["optional-dependencies"])
