"""What frlm offers a program, as one line for each name, flag, JSON field and route.

`python -m tests.promises.surface` adds to `interface.txt` those that the manual shows.
"""

import inspect
import json
import re
import tempfile
from pathlib import Path

import click
import msgspec
from click.testing import CliRunner

import frlm
import frlm.env
from frlm.cli import frlm as command_line
from frlm.http.openapi import description
from frlm.mcp import tools
from frlm_protocol.control import Status
from frlm_protocol.runs import Options, RunSummary
from frlm_worker.runtime import api, jobs
from tests.promises.releases import RELEASES, unpack

PINNED = Path(__file__).with_name("interface.txt")
ROOT = Path(__file__).parents[2]
_NOT_FOR_USERS = ("architecture.md", "experiments.md", "performance.md")
_USERS_OWN = ("answer", "attributes", "texts", "value")  # their keys are data


def surface(folder):
    return {*python(), *commands(command_line, "frlm"), *routes(), *shapes(), *reports(folder)}


def shown(lines, root=ROOT):
    """Those whose last name is in the manual's code. `--help` and OpenAPI show all of their own."""
    pages = [root / "README.md", *root.glob("docs/*.md")]
    text = "\n".join(page.read_text() for page in pages if page.name not in _NOT_FOR_USERS)
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))
    words = set(re.findall(r"\w+", code))
    words |= {flag.replace("-", "_") for flag in re.findall(r"--([\w-]+)", code)}  # as keywords

    def is_shown(line):
        kind, _, rest = line.partition(" ")
        # An argument that goes by its place is shown with its function.
        name = re.findall(r"\w+", re.sub(r"\(.*\) at \d+$", "", rest))[-1]
        return kind in ("command", "setting", "route", "body", "mcp") or name in words

    return set(filter(is_shown, lines)) - {"python frlm.Progress.question"}  # not that `question`


def python():
    for name in frlm.__all__:
        yield from member(f"python frlm.{name}", getattr(frlm, name))
    for name in api.__all__:
        yield from member(f"program {name}", getattr(frlm.env, name))
    yield from (f"program {name}" for name in frlm.env.__annotations__)
    yield from (f"program llm_query({name}=)" for name in jobs.Options.__annotations__)
    yield from (f"setting {name}" for name in Options.__struct_fields__)


def member(path, value):
    yield path
    if inspect.isfunction(value):
        for place, each in enumerate(inspect.signature(value).parameters.values()):
            if each.kind is each.POSITIONAL_OR_KEYWORD and each.name != "self":
                yield f"{path}({each.name}) at {place}"
            elif each.kind is each.KEYWORD_ONLY:
                yield f"{path}({each.name}=)"
            elif each.kind is each.VAR_POSITIONAL:
                yield f"{path}(*) at {place}"
    elif inspect.isclass(value):
        for name in {*inspect.get_annotations(value), *vars(value)}:
            if not name.startswith("_"):
                yield from member(f"{path}.{name}", vars(value).get(name))


def commands(command, path):
    yield f"command {path}"
    for each in command.params:
        if getattr(each, "hidden", False):
            continue
        names = [*each.opts, *each.secondary_opts]
        if isinstance(each, click.Argument):
            place = [p for p in command.params if isinstance(p, click.Argument)].index(each)
            names = [f"<{each.name}> at {place}"]
        for name in names:
            yield f"command {path} {name}"
            choices = getattr(each.type, "choices", ())
            yield from (f"command {path} {name} {choice}" for choice in choices)
    for name, inner in getattr(command, "commands", {}).items():
        if not inner.hidden:
            yield from commands(inner, f"{path} {name}")


def routes():
    """The three that the description leaves out are asked for in `test_data.py`."""
    whole = description()
    for path, methods in whole["paths"].items():
        yield from (f"route {method.upper()} {path}" for method in methods)
    for name, schema in whole["components"]["schemas"].items():
        yield from (f"body {name}.{field}" for field in schema.get("properties", ()))
    for tool in (tools.Ask, tools.Run, tools.Wait, tools.Trace):
        yield from (f"mcp {tool.__name__.lower()}({field})" for field in tool.__struct_fields__)


def shapes():
    """Those that would take a live conductor or a model to print."""
    named = {"run": frlm.Result, "run --estimate": frlm.Estimate}
    for command, shape in (named | {"status": Status, "cancel": RunSummary}).items():
        yield from fields_of(msgspec.inspect.type_info(shape), f"json {command}: ")


def fields_of(shape, path):
    for field in getattr(shape, "fields", ()):
        yield f"{path}.{field.encode_name}"
        yield from fields_of(field.type, f"{path}.{field.encode_name}")
    for choice in getattr(shape, "types", ()):
        yield from fields_of(choice, path)
    if hasattr(shape, "item_type"):
        yield from fields_of(shape.item_type, f"{path}[]")


def reports(folder):
    """What the other commands print for the first release's home."""
    made = unpack(RELEASES[0], folder)
    first, second, *_ = made["runs"]
    out = str(folder / "out.frlm")
    for command, *arguments in (
        ["trace list"],
        ["trace show", first],
        ["trace why", first],
        ["trace why", first, "--grep", "DNS"],
        ["trace why", second, "--row", "1"],
        ["trace diff", first, second],
        ["trace verify", first],
        ["trace export", first, "--out", out],
        ["trace delete", first],
        ["trace import", out],
        *(
            ["receipts", "--by", group]
            for group in ("run", "worker", "day", "user", "team", "model")
        ),
        ["inspect", __file__],
        ["programs"],
        ["programs", "qa"],
        ["users add", "ana"],
        ["users list"],
        ["users remove", "ana"],
        ["invite", "--list"],
        ["drain", "laptop"],
        ["token"],
        ["token", "--list"],
        ["token", "--revoke", made["token"]],
        ["revoke", "studio"],
        ["service install", "--print", "conductor"],
    ):
        words = [*command.split(), "--json", *arguments]
        environment = {"FRLM_HOME": str(folder / "home")}
        done = CliRunner().invoke(command_line, words, env=environment, catch_exceptions=False)
        yield from keys_of(json.loads(done.stdout), f"json {command}: ")


def keys_of(value, path):
    if isinstance(value, list):
        for item in value:
            yield from keys_of(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            if key not in _USERS_OWN:
                yield from keys_of(item, f"{path}.{key}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = shown(surface(Path(scratch))) | set(PINNED.read_text().splitlines())
    PINNED.write_text("".join(f"{line}\n" for line in sorted(lines)))
