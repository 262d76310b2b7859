"""Prints the public surface of the oxios that is installed: names, arguments, flags, templates."""

import contextlib
import enum
import importlib
import inspect
import io
import json
import re
import runpy
import shutil

import oxios

MODULES = ("oxios", "oxios.agent", "oxios.agent.retrieval", "oxios.testing")
TEMPLATES = ("readonly", "worker", "standard", "operator", "supervisor")
main = runpy.run_path(shutil.which("oxios"))["main"]
# Each fact is something that a program may rely on. `needs` is what a caller must give.
facts, needs = set(), {}


def function(name, value):
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return
    needs[name] = []
    for place, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            facts.add(f"{name} takes {each.kind.description} arguments")
            continue
        if each.kind != each.KEYWORD_ONLY:
            facts.add(f"{name} takes {each.name} in place {place}")
        if each.kind != each.POSITIONAL_ONLY:
            facts.add(f"{name} takes {each.name}=")
        if each.default is each.empty:
            needs[name].append(each.name)


def thing(name, value):
    facts.add(name)
    if not str(getattr(value, "__module__", "")).startswith("oxios"):
        return
    if isinstance(value, enum.EnumMeta):
        facts.update(f"{name}.{each.name} is {each.value!r}" for each in value)
    elif inspect.isclass(value):
        if issubclass(value, oxios.OxiosError):
            facts.add(f"{name} has the reason {value.reason} and the code {value.code}")
            facts.update(f"{name} is a {base.__name__}" for base in value.__mro__)
        if not issubclass(value, (oxios.Kernel, oxios.AsyncKernel)):
            function(name, value)
        for member in {*dir(value), *getattr(value, "__annotations__", ())}:
            if not member.startswith("_"):
                thing(f"{name}.{member}", getattr(value, member, None))
    elif callable(value):
        function(name, value)


def stubs(name, handle):
    for service in (each for each in dir(handle) if not each.startswith("_")):
        stub = getattr(handle, service)
        if type(stub).__name__.endswith("Stub"):
            for rpc in (each for each in dir(stub) if not each.startswith("_")):
                thing(f"{name}.{service}.{rpc}", getattr(stub, rpc))


def printed(*words):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main(list(words))
    return text.getvalue()


def command(*words):
    text, name = printed(*words, "--help"), " ".join(["oxios", *words])
    facts.add(name)
    for flags in re.findall(r"^  (-\S+(?: \S+)*)", text, re.MULTILINE):
        # In a narrow column the description follows after one space, in lower case.
        for flag, value in re.findall(r"(?<![\w-])(--[\w-]+)( [^a-z-])?", flags):
            facts.add(f"{name} {flag}{' VALUE' * bool(value)}")
    for word in re.findall(r"^    ([a-z][\w-]*)(?:  |$)", text, re.MULTILINE):
        command(*words, word)


def leaves(path, value):
    if isinstance(value, dict) and value:
        return [leaf for key, each in value.items() for leaf in leaves(f"{path}.{key}", each)]
    return [f"{path} is {json.dumps(value)}"]


for module in map(importlib.import_module, MODULES):
    for export in module.__all__:
        thing(f"{module.__name__}.{export}", getattr(module, export))
token = printed("token", "mint", "--workspace", "/usr").strip()
stubs("kernel", oxios.connect("unix:absent", token))
command()
for template in TEMPLATES:
    checked = json.loads(printed("policy", "check", template, "--workspace", "/usr", "--json"))
    facts.update(leaves(f"template {template}", checked["grant"]))
print(json.dumps({"facts": sorted(facts), "needs": needs, "source": oxios.__file__}))
