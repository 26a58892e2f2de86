"""`frlm trace replay`: to the end, up to a span, or with an edited program."""

from typing import Any

import click

from frlm.cli.running import follow
from frlm.cli.terminal import until_signalled
from frlm_protocol.errors import UsageError


def replay_run(
    run: str,
    *,
    until: int | None,
    program: str | None,
    allow_paths: bool,
    no_sandbox: bool,
    out: str | None,
    overwrite: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    if until and (program or out or as_json):
        raise UsageError("--until opens a prompt, so it goes with none of --program, --out, --json")
    if program:
        return follow(
            lambda client, on_event: client.rerun(
                run,
                program,
                allow_paths=allow_paths,
                out=out,
                overwrite=overwrite,
                on_event=on_event,
                **flags,
            ),
            as_json=as_json,
            no_sandbox=no_sandbox,
            here=_is_here(run),
        )
    if flag := next((name for name, value in flags.items() if value not in (None, ())), None):
        raise UsageError(f"--{flag.replace('_', '-')} needs --program; a replay asks no model")
    if until:
        return _prompt(run, until, allow_paths=allow_paths, no_sandbox=no_sandbox)
    return follow(
        lambda client, on_event: client.replay(
            run, allow_paths=allow_paths, out=out, overwrite=overwrite, on_event=on_event
        ),
        as_json=as_json,
        no_sandbox=no_sandbox,
        then="trace replay",
        replayed=True,
        here=_is_here(run),
    )


def _prompt(run: str, span: int, *, allow_paths: bool, no_sandbox: bool) -> int:
    from frlm.cli.prompt import converse
    from frlm.client.connecting import connect

    async def main() -> bool:
        async with (
            connect(no_sandbox=no_sandbox, here=here) as client,
            client._replay_until(run, span, allow_paths=allow_paths) as (where, evaluate),
        ):
            await converse(where, evaluate)
        return True

    here = _is_here(run)
    if not until_signalled(main):
        raise click.Abort
    return 0


def _is_here(run: str) -> bool:
    """A machine that has joined a conductor may still hold runs, such as those it imported."""
    from frlm.cli.stores import is_elsewhere
    from frlm.home import Home
    from frlm_traces.store import Store

    home = Home()
    if not home.joined():
        return True
    with Store(home.path) as store:
        return not is_elsewhere(home, store, run)
