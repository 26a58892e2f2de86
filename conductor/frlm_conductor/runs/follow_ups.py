"""A follow-up: a new run over an earlier one's text, which knows what was asked and answered."""

import re

from msgspec.structs import replace

from frlm_conductor.runs.registry import RunRegistry
from frlm_protocol.errors import UsageError
from frlm_protocol.patterns import deferred
from frlm_protocol.runs import MAX_REMEMBERED_CHARS, Exchange, RunSpec

MAX_EXCHANGES = 200
_WORDS_OF_A_WHOLE_QUESTION = 4

_REFERS_BACK = deferred(
    r"(?i)^\W*(and|but|also|or|(what|how) about)\b"
    r"|\b(it|its|they|them|their|he|she|his|her|those|these|then|that one|same)\b"
)
_YEAR = deferred(r"(?a)\b(?:19|20)\d\d\b")
_NUMBER = deferred(r"(?a)\b(?!(?:19|20)\d\d\b)\d+(?:[.,]\d+)*\b")
_UNSPACED = deferred("[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]")  # Thai, Japanese and Chinese
_NAME = deferred(r"(?<=[\w,] )[A-Z][a-z]+\b")


async def follow_up(registry: RunRegistry, client: str, run_id: str, spec: RunSpec) -> RunSpec:
    """Fills in what the spec takes from the run that it follows, if any. Raises UsageError."""
    if spec.follows is None:
        return spec
    entry = registry.find(client, spec.follows)
    registry.check_paths(entry, allowed=False)
    if spec.manifest.files() or spec.manifest.workspace:
        raise UsageError(f"a follow-up has the text of run {entry.run}, and takes no more")
    if entry.result is None:
        raise UsageError(f"run {entry.run} has not ended; `frlm resume` it, or wait for it")
    earlier = registry.catalog.spec(entry.run)
    if len(earlier.exchanges) >= MAX_EXCHANGES:
        raise UsageError(f"a conversation has at most {MAX_EXCHANGES} follow-ups; start another")
    is_guess = any(gap.what == "a check of the answer" for gap in entry.result.gaps)
    answer = "" if entry.result.status == "failed" or is_guess else entry.result.answer
    last = Exchange(earlier.query[:MAX_REMEMBERED_CHARS], answer[:MAX_REMEMBERED_CHARS])
    spec = replace(
        spec, manifest=earlier.manifest, follows=entry.run, exchanges=(*earlier.exchanges, last)
    )
    given = {tool.name for tool in spec.tools}
    gone = [replace(tool, is_gone=True) for tool in earlier.tools if tool.name not in given]
    spec = replace(spec, tools=(*spec.tools, *gone))
    planned, _ = await registry.plan(client, run_id, spec)
    if planned.top_program == spec.rootless:
        return replace(spec, query=whole_question(last.question, spec.query))
    return spec


def check_resumable(registry: RunRegistry, run_id: str) -> None:
    """Raises UsageError, where a resume would only put a failure in the place of a result."""
    spec = registry.catalog.spec(run_id)
    if spec.follows and not spec.top_program and not registry.catalog.has(spec.follows):
        raise UsageError(
            f"run {spec.follows}, which this one follows, has been deleted, so it cannot be "
            f"resumed; ask again with `--continue {run_id}`"
        )


def whole_question(earlier: str, question: str) -> str:
    """With no root to read the conversation, one that cannot stand alone joins the one before.

    Its year, number or name replaces the earlier one's last, which would lead to the old answer.
    """
    words = len(question.split()) + len(_UNSPACED.findall(question)) // 2
    if words >= _WORDS_OF_A_WHOLE_QUESTION and not _REFERS_BACK.search(question):
        return question
    for kind in (_YEAR, _NUMBER, _NAME):
        new, old = kind.findall(question), kind.findall(earlier)
        if new and old:
            earlier = re.sub(rf"(?a)\b{re.escape(old[-1])}\b", new[0], earlier)
    return f"{earlier} {question}"
