"""Writes a root model's tool call as the fenced cell that it stands for.

frlm offers a root no tools, but models that were trained on them call one anyway.
"""

import re

import msgspec

from frlm_protocol.patterns import deferred

_RUNS_CODE = deferred(r"python|repl|exec|run|code|cell|eval|interpreter|jupyter", re.IGNORECASE)
_CODE_ARGUMENTS = ("code", "source", "script", "cell")
_FENCED = deferred(r"\s*(`{3,})[\w+-]*\n(.*)\n\s*\1\s*", re.DOTALL)


def as_cell(name: str, arguments: str) -> str:
    """`arguments` is JSON text, or the bare code that some models write in its place.

    A call that holds no code becomes a call of the function of that name. If the sandbox has
    none, the root reads the NameError.
    """
    code = _code(name.removeprefix("functions."), arguments)
    if fenced := _FENCED.fullmatch(code):
        code = fenced[2]
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", code))])
    return f"{fence}repl\n{code}\n{fence}"


def _code(name: str, arguments: str) -> str:
    try:
        given = msgspec.json.decode(arguments.strip() or "{}")
    except (ValueError, RecursionError):
        given = arguments
    named = given if isinstance(given, dict) else {"": given}
    values = list(named.values())
    if not name.upper().startswith("FINAL"):
        for key in _CODE_ARGUMENTS:
            if isinstance(code := named.get(key), str):
                return code
        if _RUNS_CODE.search(name) and len(values) == 1 and isinstance(values[0], str):
            return values[0]
    if len(values) == 1:  # whatever the model called it
        written = repr(values[0])
    elif all(key.isidentifier() for key in named) and name != "FINAL":
        written = ", ".join(f"{key}={value!r}" for key, value in named.items())
    else:
        written = repr(named) if named else ""
    function = re.sub(r"\W", "_", name) or "unnamed_tool"
    return f"{function}({written})"
