"""`frlm doctor`."""

import click

from frlm.cli.terminal import json_flag, show, show_json


@click.command()
@click.argument("code", required=False)
@click.option("--model", metavar="SPEC", multiple=True, help="A model to open. Repeatable.")
@click.option("--root", metavar="SPEC", help="A root model to open.")
@click.option("--pods", is_flag=True, help="Boot a microVM.  [default: if an image is built]")
@json_flag
def doctor(
    code: str | None, model: tuple[str, ...], root: str | None, pods: bool, as_json: bool
) -> int:
    """Check the disk, settings, clock, sandbox, models and links, and say how to mend each fault.

    With an invite CODE, also check that its conductor answers. The invite is not used up.

    \b
    Example:
      frlm doctor --model openai:qwen3@http://127.0.0.1:8000/v1
    """
    from dataclasses import asdict

    import trio

    from frlm.cli.progress import Display
    from frlm.machine.doctor import examine

    with Display() as display:
        findings = trio.run(examine, code, model, root, pods, display.preparing)
    well = all(finding.ok for finding in findings)
    if as_json:
        show_json({"ok": well, "checks": [asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            show(f"{'ok' if finding.ok else 'FAULT':7}{finding.check:11}{finding.detail}")
            if finding.mend:
                show(f"{'':18}{finding.mend}")
    return 0 if well else 1
