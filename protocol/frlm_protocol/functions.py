"""A program's functions, in one table: the runtime defines them, and the root's prompt lists them.

To add one, export it from `frlm_worker/runtime/api.py` and give it a row here.
"""

from collections.abc import Callable
from typing import NamedTuple

from frlm_protocol.sessions import Open


class Function(NamedTuple):
    names: str  # with spaces between them
    line: str = ""  # what a root is told. Each word is paid for on every turn
    offered: Callable[[Open], bool] = lambda opened: True  # whether this session's root is told
    # Put back after each cell. No new row is: a program may have a variable of that name.
    reserved: bool = False
    reads: bool = False  # it gives some of the text without being passed any


FUNCTIONS = (
    Function(
        "grep chunks select_fragments load_fragment Fragment TooLargeToIndex",
        "grep(regex): the matching lines. select_fragments(words, k): the best passages, by "
        'keyword or by="embedding". chunks(max_tokens=None): all the text. Each gives a list of '
        "fragments: str with .file and .lines.",
        reserved=True,
        reads=True,
    ),
    Function(
        "rows Row",
        "rows(): every table's records, as dicts of str. pd.DataFrame(rows()) works.",
        lambda opened: any(document.table for document in opened.documents),
        reserved=True,
        reads=True,
    ),
    Function(
        "llm_query SubQueryError",
        "llm_query(prompt, fragment=None): asks a model that sees nothing else. labels=[...] "
        "forces a choice, schema={JSON Schema} gives a parsed value, and "
        'verify={"quote": True} or "2/3" checks the answer.',
        reserved=True,
    ),
    Function(
        "llm_query_batched Failed",
        "llm_query_batched([(prompt, fragment), ...]): the same in parallel, in order. "
        'Never loop over llm_query. A failure is a falsy Failed, not a "no": retry or split it.',
        reserved=True,
    ),
    Function(
        "rlm_query rlm_query_batched",
        "rlm_query(prompt, context=text), rlm_query_batched([(prompt, text), ...]): a child run "
        "like this one. Costly.",
        lambda opened: opened.may_recurse,
        reserved=True,
        reads=True,
    ),
    Function(
        "llm_label llm_filter llm_count llm_group",
        "Over a list of texts or rows, prefer llm_label(items, instruction, labels), "
        "llm_filter(items, condition), llm_count(items, instruction, labels), "
        "llm_group(items, instruction): each item's theme,",
    ),
    Function(
        "llm_extract llm_join llm_rank",
        "llm_extract(items, schema): fields with quotes, llm_join(left, right, condition): pairs, "
        "llm_rank(items, criterion, k).",
    ),
    Function("input_table", reads=True),
    Function("reduce", "reduce(texts, prompt): a model merges them into one.", reserved=True),
    Function(
        "cite",
        "cite(fragment or files[name], quote=None): adds a source. A quote must be exact.",
        reserved=True,
    ),
    Function(
        "emit",
        "emit(dict): adds a row to the user's output table.",
        lambda opened: opened.may_emit,
        reserved=True,
    ),
    Function(
        "save",
        "save(name, data): gives the user a file: text, bytes, a DataFrame or a matplotlib figure.",
        lambda opened: opened.may_emit,
    ),
    Function(
        "FINAL FINAL_VAR",
        "FINAL(value): ends the run with any JSON value, or None if the text does not say.",
        reserved=True,
    ),
    Function(
        "submit as_completed Future verify Verdict call_tool swarm_query "
        "SHOW_VARS set_context get_context",
        reserved=True,
    ),
    Function(
        "pictures Picture",
        "pictures(file=None): each image and PDF page, with .file and .page. Give one to "
        "llm_query as its fragment, to have a model look at it.",
        lambda opened: opened.may_show,
        reads=True,
    ),
    Function(
        "shell",
        "shell(command, timeout=None): runs bash in your own copy of the user's git repository, "
        "with no network, and gives .returncode, .stdout and .stderr. Read, edit and test with it. "
        "The user gets your changes as a patch.",
        lambda opened: opened.has_workspace,
        reads=True,
    ),
    Function("add_gap"),
    Function("table_columns", reads=True),
)


def function_names(*, reserved: bool) -> list[str]:
    return [name for row in FUNCTIONS if row.reserved == reserved for name in row.names.split()]


def reader_names() -> list[str]:
    return [name for row in FUNCTIONS if row.reads for name in row.names.split() if name.islower()]


def prompt_lines(opened: Open) -> list[str]:
    return [row.line for row in FUNCTIONS if row.line and row.offered(opened)]
