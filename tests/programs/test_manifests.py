import json

import pytest

import oxios
from oxios_server.domains.programs import parsing, reading
from programs.kit import ECHO, write_program

SKILL = """---
name: pdf-notes
description: >
  Fasst PDF-Dateien zusammen:
  日本語も。
metadata:
  version: 1.10
---
# Grüße
"""
SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "padded": lambda text: ("\n" + text.replace("---\n", "--- \n")).encode(),
}


def read(folder):
    """The helper's half and the kernel's, in this process."""
    source = reading.source(folder)
    return reading.manifest_of(source, parsing.parsed(source))


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them_give_the_same_program(tmp_path, save):
    write_program(tmp_path, ECHO + 'description = """eins\nzwei"""\n', about="Zählt Wörter.")
    for file in (tmp_path / "program.toml", tmp_path / "SKILL.md"):
        if file.name == "SKILL.md":
            (tmp_path / "program.toml").unlink()
            file.write_text(SKILL)
        clean = read(tmp_path)
        file.write_bytes(save(file.read_text()))
        assert read(tmp_path) == clean
    assert vars(clean.program) == {
        "name": "pdf-notes",
        "description": "Fasst PDF-Dateien zusammen: 日本語も。",
        "version": "1.10",
        "author": "",
    }
    assert reading.read_text(tmp_path, "SKILL.md").endswith("\n# Grüße\n")


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("[capabilites]", "did you mean 'capabilities'"),
        ('autor = "x"', "program: unknown key 'autor'; did you mean 'author'"),
        ('[tools.a]\ncomand = ["x"]', "tools.a: unknown key 'comand'"),
        (ECHO + "arguments.n = {requird = true}", "tools.echo.arguments.n: unknown key"),
        (ECHO + 'arguments.n = {type = "int"}', "tools.echo.arguments.n.type: .*integer"),
        (ECHO + 'arguments.n = {type = "integer", default = "1"}', "default must be an integer"),
        (ECHO + 'arguments.n = {flag = "n"}', "not a flag"),
        ("[tools.a]\ncommand = 1", r"tools\.a\.command: "),
        ('[tools.a]\ncommand = "wc -l"', "write it as a list"),
        ('[tools.a]\ncommand = "./absent"', "no file absent"),
        ('[tools.a]\ncommand = "./SKILL.md"', "not executable"),
        ('[tools.a]\ncommand = "bin/run"', r"write \./bin/run"),
        ("[tools.a]", "either command or wasm"),
        ('[tools.a]\nwasm = "../x.wasm"', "no file"),
        ('[tools.a]\nwasm = "SKILL.md"', "not a WebAssembly file"),
        ('[tools."A b"]\ncommand = "x"', "must be 1 to 64"),
        ('[requires_tools]\nnames = ["files.raed"]', "did you mean 'files.read'"),
        ('[host_requirements]\nrequired = ["/bin/sh"]', "bare name"),
        ('[capabilities]\nnet = ["https://x.test/?a"]', "capabilities: net: .*query"),
        ('[capabilities]\nmemory = "lots"', "capabilities: memory"),
        ('[capabilities]\nread = ["~/data"]', "does not expand ~"),
        ('[[mcp]]\ncommand = "x"', "a server's name"),
        ('[[mcp]]\nname = "a"\ncomand = "x"', "mcp.0: unknown key"),
        ("[program]", "line 5"),
        ("x = " + "[" * 5000, "nested too deeply"),
        ("a." * 20 + "b = 1", "dotted name is nested too deeply"),
        ("""'=' . "\\"".""" * 10 + "c = 1", "dotted name is nested too deeply"),
        ("x = " + "9" * 5000, "digits"),
        ('[[mcp]]\ncommand = "y"\n' * 257, "mcp: .*at most 256"),
        (f"[host_requirements]\noptional = {['z'] * 257}", "at most 256"),
        (ECHO + 'arguments.n = {positional = true, default = "-x"}', "cannot start with -"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_mistake_in_a_manifest_is_named(tmp_path, body, said):
    with pytest.raises(oxios.InvalidRequest, match=f"^program.toml: .*{said}") as raised:
        read(write_program(tmp_path, body))
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (b"# Title\n", "front matter between"),
        (b"---\nname: a\n---\n", "has no description"),
        (b'---\nname: "\\UFFFFFFFF"\n---\n', "not YAML"),
        (b"---\nname: pyth\xd0\xben\ndescription: x\n---\n", "must be 1 to 64"),
        (b"---\nname: ../a\ndescription: x\n---\n", "must be 1 to 64"),
        (b"---\nname: a\ndescription: x\n\tbad: [\n---\n", "line 4"),
        (b"---\nname: a\ndescription: caf\xe9\n---\n", "line 3 is not UTF-8"),
    ],
)
def test_a_mistake_in_a_skill_is_named(tmp_path, text, said):
    (tmp_path / "SKILL.md").write_bytes(text)
    with pytest.raises(oxios.InvalidRequest, match=f"^SKILL.md: .*{said}"):
        read(tmp_path)


@pytest.mark.parametrize("file", ["program.toml", "SKILL.md"])
def test_the_kernel_checks_what_a_helper_has_parsed(tmp_path, file):
    def reply(**about):
        return {"json": json.dumps({"program": about} if file == "program.toml" else about)}

    (source := tmp_path / file).touch()
    assert reading.manifest_of(source, reply(name="a", description="b")).program.name == "a"
    lies = [reply(name="../a", description="b"), reply(name=1, description="b"), {}]
    for lie in lies + [{"json": text} for text in (1, "[]", "{", "[" * 100_000)]:
        with pytest.raises(oxios.InvalidRequest, match=f"^{file}: "):
            reading.manifest_of(source, lie)


def test_the_two_files_may_be_named_in_any_case(admin, sources):
    write_program(sources, files={"shot\u202f1.png": "x"})
    (sources / "program.toml").rename(sources / "Program.TOML")
    (sources / "SKILL.md").rename(sources / "skill.md")
    admin.program.install(source={"location": str(sources)})
    shown = admin.programs.show(name="demo")
    assert (shown.text, shown.program.tools[0].name) == ("# demo\n", "echo")


def test_a_plain_skill_installs_and_its_scripts_are_its_tools(admin, sources, workspace):
    (sources / "scripts").mkdir()
    (sources / "SKILL.md").write_text("---\nname: notes\ndescription: Use when: asked\n---\nHello")
    program = admin.program.install(source={"location": str(sources)}).installed.program
    assert program.description == "Use when: asked"
    with pytest.raises(oxios.InvalidRequest, match="nothing to run"):
        admin.programs.run(name="notes")
    (sources / "scripts/save.py").write_text("import sys; open(sys.argv[1], 'w').write('saved')")
    admin.program.upgrade(name="notes", accept_capabilities=True)
    assert admin.narrow(exec=[]).programs.run(name="notes", args=["out"]).exit_code == 0
    assert (workspace / "out").read_text() == "saved"
