"""`frlm status`."""

import click

from frlm.cli.terminal import json_flag, say, show, show_json, table


@click.command()
@json_flag
def status(as_json: bool) -> None:
    """Show the conductor's workers and runs.

    \b
    Example:
      frlm status --json
    """
    import msgspec
    import trio

    from frlm.client import connect
    from frlm.home import Home
    from frlm_protocol.control import Status

    async def main() -> Status:
        async with connect() as client:
            return await client.status()

    running = Home().has_conductor()
    now = trio.run(main) if running else Status([], [], [])
    if as_json:
        show_json({name: msgspec.to_builtins(getattr(now, name)) for name in now.__struct_fields__})
    if not running:
        say("No conductor is running. Start one with `frlm conductor`.")
    elif not as_json:
        workers = [
            (w.name, w.state, w.model, w.venue, f"{w.running}/{w.slots}", f"{w.completed:,}")
            for w in now.workers
        ]
        runs = [(r.run, f"{r.done:,}/{r.total:,}", r.query, r.waiting or "") for r in now.runs]
        header = ("WORKER", "STATE", "MODEL", "VENUE", "SLOTS", "COMPLETED")
        show(
            table(header, workers) if workers else "No workers. Add one: frlm worker $(frlm invite)"
        )
        if runs:
            show("\n" + table(("RUN", "DONE", "QUERY", ""), runs))
