"""Small programs for the tests."""

from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples" / "programs"
# Prints each word of its argv in brackets.
ECHO = """
[tools.echo]
command = ["printf", "[%s]"]
"""
# A program that does whatever it is told, to show what its sandbox allows.
SHELL = """
[tools.sh]
command = ["sh", "-c"]
passthrough = true
"""


def write_program(folder, body=ECHO, *, name="demo", about="Shows things.", files=None):
    head = f'[program]\nname = "{name}"\nversion = "1.0"\ndescription = "{about}"\n'
    everything = {"program.toml": head + body, "SKILL.md": f"# {name}\n", **(files or {})}
    for path, text in everything.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def sh(handle, line, name="demo", **options):
    return handle.programs.run(name=name, args=[line], **options)


def names(reply):
    return [program.name for program in reply.programs if not program.bundled]
