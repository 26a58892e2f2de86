"""`frlm service`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from frlm.cli.terminal import json_flag, say, show, show_json, table
from frlm_protocol.errors import UsageError

if TYPE_CHECKING:
    from frlm.services.manager import Manager
    from frlm.services.service import Service

ROLES = ("worker", "conductor", "validator")

_system_flag = click.option(
    "--system", "is_system", is_flag=True, help="systemd's system unit, which starts at boot."
)


@click.group()
def service() -> None:
    """Keep a worker, validator or conductor running in the background, under systemd or launchd.

    \b
    Example:
      frlm service install worker CODE --model openai:qwen3@http://127.0.0.1:8000/v1
    """


@service.command(context_settings={"ignore_unknown_options": True})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option("--print", "only_print", is_flag=True, help="Show the unit, and change nothing.")
@click.option("--overwrite", is_flag=True, help="Replace a unit that you wrote or edited.")
@_system_flag
@json_flag
def install(
    command: tuple[str, ...], only_print: bool, overwrite: bool, is_system: bool, as_json: bool
) -> None:
    """Run `frlm COMMAND` now and at each login. COMMAND may leave out the word `worker`.

    \b
    Example:
      frlm service install conductor --listen 0.0.0.0:7465
    """
    from platformdirs import user_data_path

    from frlm.home import Home
    from frlm.outputs.records import Records
    from frlm.services import manager, system_manager

    if is_system and not Path(os.environ.get("FRLM_HOME", ""), "keys").expanduser().is_dir():
        # Or else root would make the folder, and its user could not open it.
        raise UsageError(
            "with --system, set FRLM_HOME to the folder of the user who is to run the service; "
            "`frlm doctor`, run as that user, makes it and shows where it is"
        )
    wanted = _parse(command if command[0] in ROLES else ("worker", *command))
    system, role = system_manager(system=is_system), wanted.role
    paths = system.paths(role)
    if only_print:
        text = manager.render(system, wanted.without_secrets())[paths[0]].decode()
        if as_json:
            show_json({"role": role, "unit": str(paths[0]), "text": text})
        else:
            show(text.rstrip())
        return
    # Root writes nothing in the user's home.
    records = Records(Home(user_data_path("frlm") if is_system else None).path)
    for path in filter(Path.exists, paths):
        if not (overwrite or records.match(path)):
            raise UsageError(
                f"{path} exists, and frlm did not write it or it has changed since; "
                "give --overwrite to replace it"
            )
    verb = "Replaced" if manager.is_installed(system, role) else "Installed"
    manager.install(system, wanted)
    for path in filter(Path.exists, paths):
        records.remember(path)
    if as_json:
        show_json({**_report(system, role), "variables": list(wanted.variables)})
    say(f"{verb} {paths[0]}, and started it. Its log: {system.logs(role)}")
    if wanted.variables:
        say(f"Copied {', '.join(wanted.variables)} to {paths[-1]}, which only you can read.")
    say(system.advice)


@service.command()
@click.argument("role", type=click.Choice(ROLES), required=False)
@_system_flag
@json_flag
def uninstall(role: str | None, is_system: bool, as_json: bool) -> None:
    """Stop a service and remove its files. FRLM_HOME stays as it is.

    \b
    Example:
      frlm service uninstall worker
    """
    from frlm.services import manager, system_manager

    system = system_manager(system=is_system)
    found = [each for each in _installed(system) if role in (None, each)]
    if len(found) > 1:
        raise UsageError(f"name the service to uninstall: {' or '.join(found)}")
    for each in found:
        manager.uninstall(system, each)
    if as_json:
        show_json({"removed": found})
    say(f"Removed the {found[0]} service." if found else "No such service is installed.")


@service.command()
@_system_flag
@json_flag
def status(is_system: bool, as_json: bool) -> int:
    """Show the installed services. The exit status is 1 if one is not running.

    \b
    Example:
      frlm service status --json
    """
    from frlm.services import system_manager

    system = system_manager(system=is_system)
    if roles := _installed(system):
        system.require()
    reports = [_report(system, role) for role in roles]
    if as_json:
        show_json({"services": reports})
    elif reports:
        rows = [(each["role"], each["state"], each["logs"]) for each in reports]
        show(table(("SERVICE", "STATE", "LOG"), rows))
    else:
        say("No service is installed. Add one: frlm service install worker CODE")
    return 0 if all(each["running"] for each in reports) else 1


def _installed(system: "Manager") -> list[str]:
    from frlm.services.manager import is_installed

    return [role for role in ROLES if is_installed(system, role)]


def _report(system: "Manager", role: str) -> dict[str, Any]:
    state = system.state(role)
    return {
        "role": role,
        "running": state.running,
        "state": state.detail,
        "unit": str(system.paths(role)[0]),
        "logs": system.logs(role),
    }


def _parse(words: tuple[str, ...]) -> "Service":
    """Refuses here, where the user can see it, what the command would refuse in the background."""
    from frlm import settings
    from frlm.home import Home, split_address
    from frlm.services.service import INVITE_VARIABLE, Service, carried_variables
    from frlm_protocol.invites import InviteCode
    from frlm_protocol.runs import Options
    from frlm_worker.models.specs import EMBEDDED, parse_spec

    role, arguments = words[0], words[1:]
    root = click.get_current_context().find_root()
    assert isinstance(root.command, click.Group)
    with root.command.commands[role].make_context(role, list(arguments), parent=root) as context:
        given = context.params
    code = given.get("code")
    if role != "conductor" and not (code or given.get("nip90")):
        raise UsageError("give the CODE that `frlm invite` prints on the conductor's machine")
    if code and (invited := InviteCode.decode(code).role) != role:
        raise UsageError(f"that invite is for a {invited}; ask for `frlm invite --role {role}`")
    for flag in ("listen", "http"):
        if given.get(flag):
            split_address(given[flag], f"--{flag}")

    home = Home()
    options = settings.resolve(home, {name: given.get(name) for name in Options.__struct_fields__})
    root_model = options.root if role == "conductor" else given.get("root")
    specs = [parse_spec(each) for each in (*options.model, root_model) if each]
    variables = carried_variables(specs or [parse_spec(EMBEDDED)], os.environ)
    if code:  # every user of the machine can read a process's arguments
        variables[INVITE_VARIABLE] = code
        arguments = tuple(each for each in arguments if each != code)
    return Service(role, Path(sys.argv[0]).absolute(), arguments, Path.cwd(), home.path, variables)
