"""`frlm token`."""

from datetime import UTC, datetime

import click

from frlm.cli.terminal import json_flag, say, show, show_json, table


@click.command()
@click.option("--list", "listing", is_flag=True, help="Show the ids of the valid tokens.")
@click.option("--revoke", metavar="ID", help="Revoke a token at once.")
@json_flag
def token(listing: bool, revoke: str | None, as_json: bool) -> None:
    """Print a new bearer token for `frlm conductor --http`. It cannot be shown again.

    \b
    Example:
      curl -H "Authorization: Bearer $(frlm token)" http://127.0.0.1:7466/metrics
    """
    from frlm.home import Home
    from frlm_conductor.nodes.tokens import create_token, identify, list_tokens, revoke_token
    from frlm_traces.store import Store

    if listing and revoke is not None:
        raise click.UsageError("Give either --list or --revoke.")
    with Store(Home().path) as store:
        if listing:
            _show_list(list_tokens(store), as_json)
        elif revoke is not None:
            revoked = revoke_token(store, revoke)
            if as_json:
                show_json({"revoked": [revoked]})
            say(f"Revoked the token {revoked}.")
        elif as_json:
            new = create_token(store)
            show_json({"id": identify(store, new), "token": new})
        else:
            show(create_token(store))


def _show_list(created: dict[str, float], as_json: bool) -> None:
    rows = [
        (name, datetime.fromtimestamp(when, UTC).isoformat(timespec="seconds"))
        for name, when in created.items()
    ]
    if as_json:
        show_json([{"id": name, "created": when} for name, when in rows])
    else:
        show(table(("ID", "CREATED"), rows))
