"""Writes docs/cli.md and docs/settings.md under a folder. scripts/generate.py runs this.

argparse's own help text differs between Python versions, so the parsers are walked instead.
"""

import argparse
import json
import sys
import tomllib
from pathlib import Path

from oxios._shared import units
from oxios_server import cli
from oxios_server.cli import grants
from oxios_server.config.schema import _File
from oxios_server.domains.channels import config as channels
from oxios_server.domains.code import config as code
from oxios_server.domains.images import config as images
from oxios_server.domains.mcp import config as mcp
from oxios_server.domains.models.config import ModelsFile
from oxios_server.domains.web.config import Settings
from oxios_server.runtime.load import Thresholds
from oxios_server.runtime.thresholds import Given
from oxios_server.settings.schema import _tables_in

CLI = """# Command line

Generated from the command's parsers by `make generate`. `[GRANT]` stands for the
[grant flags](#grant-flags), and `--json` prints the result as JSON. oxios exits with 125 when it
refuses something or fails.
"""
SETTINGS = """# Settings

Generated from the settings' schemas by `make generate`. These are the keys of `config.toml`, which
starts with `version = 1`. [Configuration](configuration.md) says where the file is, and when it is
read. A key that is marked as required is needed only if its table is there.
"""
# Each group's schemas, under the keys that lead to them.
GROUPS = {
    "kernel": [("", _File)],
    "resources": [("resources.", Given)],
    "models": [("models.", ModelsFile)],
    "mcp": [("mcp.NAME.", mcp.Local), ("mcp.NAME.", mcp.Remote)],
    "channels": [("channels.NAME.", channels.Webhook)],
    "code": [("code.", code.Settings)],
    "images": [("images.", images.Settings)],
    "web": [("web.", Settings)],
}


def row(*cells):
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def sentence(text):
    text = " ".join(text.split())
    return f"{text[0].upper()}{text[1:].removesuffix('.')}."


def spelled(action):
    value = action.metavar or "|".join(action.choices or ()) or action.dest.upper()
    if action.option_strings:
        return ", ".join(action.option_strings) + ("" if action.nargs == 0 else f" {value}")
    forms = {"?": "[{}]", "*": "[{}...]", "+": "{}...", argparse.REMAINDER: "-- {}..."}
    return forms.get(action.nargs, "{}").format(value)


def explained(action):
    return (action.help or "").replace("*", "\\*")


def commands(parser, summary=""):
    """Each command that does something, with what its parent's help says of it."""
    groups = [each for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
    if not any(group.required for group in groups):
        yield parser, parser.description or summary
    for group in groups:
        summaries = {choice.dest: choice.help for choice in group._choices_actions}
        for name, child in group.choices.items():
            yield from commands(child, summaries[name])


def usage(parser, grant):
    """Returns the command's line, and the arguments that have help of their own."""
    unshown = (argparse._HelpAction, argparse._SubParsersAction)
    actions = [action for action in parser._actions if not isinstance(action, unshown)]
    takes_grant = grant.keys() <= {action.dest for action in actions}
    own = [action for action in actions if not (takes_grant and action.dest in grant)]
    plain = [action for action in own if action.option_strings == ["--json"]]
    words = [parser.prog, *["[--json]"] * len(plain), *["[GRANT]"] * takes_grant]
    words += [spelled(action) for action in own if not action.option_strings]
    helped = [a for a in own if a.option_strings or a.help not in (None, argparse.SUPPRESS)]
    line = parser.usage or " ".join(words)
    return line, [action for action in helped if not (action in plain and "--json" in line)]


def command_line():
    grants.add_flags(flags := argparse.ArgumentParser(add_help=False))
    grant = {action.dest: action for action in flags._actions}
    lines, heading = [CLI], None
    for parser, about in commands(cli.parser()):
        if heading != (heading := parser.prog.split()[1]):
            lines += [f"## {heading}", ""]
        line, arguments = usage(parser, grant)
        lines += [" ".join(filter(None, (f"`{line}`:", sentence(about), parser.epilog))), ""]
        if arguments:
            lines += [*(f"- `{spelled(a)}`: {explained(a)}" for a in arguments), ""]
    lines += ["## Grant flags", "", "A flag that names a resource can be repeated.", ""]
    lines += [f"- `{spelled(action)}`: {explained(action)}" for action in grant.values()]
    return "\n".join(lines) + "\n"


def fields(prefix, table):
    for name, field in table.model_fields.items():
        if inner := next(_tables_in(field.annotation), None):
            by_name = getattr(field.annotation, "__origin__", None) is dict
            yield from fields(f"{prefix}{name}.{'NAME.' * by_name}", inner)
        else:
            yield f"{prefix}{name}", field


def default(key, field):
    if field.is_required():
        return "required"
    if key.startswith("resources."):
        value = getattr(Thresholds, key.partition(".")[2])
        return f"`{json.dumps(units.show_size(value) if 'min_' in key else value)}`"
    return f"`{json.dumps(field.default)}`" if field.default or field.default is False else ""


def settings():
    words = tomllib.loads(Path(__file__).with_name("settings.toml").read_text("utf-8"))
    lines = [SETTINGS]
    for group, tables in GROUPS.items():
        found = {key: field for table in tables for key, field in fields(*table)}
        about, meanings = words[group].pop("about"), words[group]
        if odd := found.keys() ^ meanings.keys():
            sys.exit(f"scripts/settings.toml and the schemas disagree on {', '.join(sorted(odd))}")
        lines += [f"## {group}", "", about, "", "| Key | Default | Meaning |", "|---|---|---|"]
        lines += [*(row(f"`{k}`", default(k, found[k]), text) for k, text in meanings.items()), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    for name, page in (("cli", command_line), ("settings", settings)):
        Path(sys.argv[1], f"docs/{name}.md").write_text(page(), "utf-8")
