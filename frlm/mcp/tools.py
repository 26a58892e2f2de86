"""What an agent may ask for. Each class is a tool's input, and the agent reads its docstring.

None has a field for a model, a server, a limit or a file to write: those are the user's flags.
"""

from typing import Annotated, Any

from msgspec import Meta, Struct

from frlm import programs

MAX_PATHS = 1000
WAIT_S = 45  # many clients give up on a call after 60 s, whatever progress it reports

_Few = Annotated[list[str], Meta(max_length=MAX_PATHS)]


class _Waiting(Struct, kw_only=True, forbid_unknown_fields=True):
    wait_s: Annotated[
        float,
        Meta(
            ge=0,
            le=10**6,
            description="After this long, a run that is still going gives the status `running` "
            "and a `ticket` for `wait`. Keep it under your own timeout for a tool.",
        ),
    ] = WAIT_S


class _Reading(_Waiting, kw_only=True):
    paths: Annotated[
        _Few,
        Meta(
            description="Files and folders in the allowed folders: absolute, or relative to the "
            "first. By default, all of the allowed folders."
        ),
    ] = []
    include: Annotated[_Few, Meta(description="Read only files that match, such as *.py.")] = []
    exclude: Annotated[_Few, Meta(description="Skip files that match.")] = []


class Ask(_Reading):
    """Answer a question about more text than fits in your context: logs, documents, tables or code.

    Gives `answer`, its `sources` and a `status`. A `partial` answer has `gaps` or was stopped by a
    limit, so do not treat it as whole. A null answer means that nothing was found.
    """

    question: str
    program: Annotated[
        str,
        Meta(
            description="qa looks up a fact, classify counts a table's rows by label, extract "
            "finds every passage of a kind, and summarize reads all. Leave out to let frlm choose.",
            extra_json_schema={"enum": list(programs.NAMES)},
        ),
    ] = ""
    follows: Annotated[
        str,
        Meta(description="For a follow-up: an earlier `run`, whose files and findings it keeps."),
    ] = ""
    labels: Annotated[
        dict[str, str], Meta(description='For classify: each label, with its definition or "".')
    ] = {}
    column: Annotated[str, Meta(description="For classify: the column to read.")] = ""
    schema: Annotated[
        dict[str, Any],
        Meta(description="A JSON Schema of the answer, or of the fields for extract."),
    ] = {}


class Run(_Reading):
    """Run a Python program that you write over the files, in a sandbox with no network.

    Use it to count, filter or join exactly, and to put one question to many fragments at once.
    It has numpy and pandas. These names are predefined:

    - `query`; `context`, all the text; `files`, the text by file name; `rows()`, a table's records
    - `chunks()`, `grep(pattern)`, `select_fragments(words, k)`: lists of fragments, each a str
      with `.file` and `.lines`
    - `llm_query(prompt, fragment=None, labels=None, schema=None)`: a model's answer
    - `llm_query_batched([(prompt, fragment), ...])`: answers in order; a failed one is falsy
    - `reduce(answers, prompt)`: merges them into one text
    - `cite(fragment)` adds a source, and `FINAL(value)` ends the run with a JSON value

    Gives what `ask` gives, and what the program `printed`.
    """

    source: Annotated[str, Meta(description="The program's code.")]
    query: Annotated[str, Meta(description="What it sees as `query`.")] = ""


class Wait(_Waiting):
    """Wait for a run whose status was `running`. Gives what `ask` or `run` would have given."""

    ticket: Annotated[int, Meta(description="From the reply that said `running`.")]
    stop: Annotated[bool, Meta(description="Stop the run instead.")] = False


class Trace(Struct, forbid_unknown_fields=True):
    """See why a run that `ask` or `run` started here was wrong, slow or costly.

    Gives the run's tree of steps, each with a span number, and what stands out. With `span` or
    `grep`, it gives the prompts and replies instead.
    """

    run: Annotated[str, Meta(description="A run's id, or `last`.")] = "last"
    span: Annotated[
        Annotated[int, Meta(ge=1, lt=2**32)] | None, Meta(description="Show this step's texts.")
    ] = None
    grep: Annotated[
        str, Meta(description="Find the steps that hold this plain text.", max_length=1000)
    ] = ""
