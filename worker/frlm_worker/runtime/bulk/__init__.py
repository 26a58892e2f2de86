"""The bulk functions, from `llm_label` to `llm_rank`. They are built from sub-queries alone.

Items are strings, fragments or rows. Each function imports its module when it is first called,
since a sandbox must start quickly and scikit-learn takes a second to load.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

if TYPE_CHECKING:
    from frlm_worker.runtime.bulk.inputs import InputTable
    from frlm_worker.runtime.bulk.labelling import Choices, How
    from frlm_worker.runtime.bulk.results import Chosen, Labels

T = TypeVar("T")
U = TypeVar("U")


def llm_label(
    items: Iterable[T],
    instruction: str,
    labels: "Choices",
    *,
    each: Callable[[T, Any], object] | None = None,
    **how: "Unpack[How]",
) -> "Labels":
    """A label for each item, in order, or a `Failed`. A label has `.confidence` and `.by`.

    `labels` is a list of names, or a dict of their definitions. `each(item, label)` is called in
    order, as soon as that label is settled.
    """
    from frlm_worker.runtime.bulk import labelling

    return labelling.label(items, instruction, labels, each, how)


def llm_filter(
    items: Iterable[T],
    condition: str,
    *,
    recall: float | None = None,
    each: Callable[[T, Any], object] | None = None,
    **how: "Unpack[How]",
) -> "Chosen[T]":
    """The items of which the condition holds. Those with no answer are in its `.failed`.

    With `recall`, the model reads only enough to find that share of them, with 95% confidence.
    """
    from frlm_worker.runtime.bulk import labelling

    return labelling.keep(items, condition, recall, each, how)


def llm_count(
    items: Iterable[object],
    instruction: str,
    labels: "Choices",
    *,
    margin: float | None = None,
    **how: "Unpack[How]",
) -> dict[str, dict[str, int]]:
    """For each label, its `count`, and the `low` and `high` ends of its 95% interval.

    With `margin`, the model reads a sample that puts each within that share of the items.
    """
    from frlm_worker.runtime.bulk import labelling

    return labelling.count(items, instruction, labels, margin, how)


def llm_extract(
    items: Iterable[object],
    schema: Mapping[str, Any],
    instruction: str = "",
    *,
    key: Callable[[Any], object] | None = None,
    model: str | None = None,
) -> list[Any]:
    """A record for each item, however long, or a `Failed`. An item may be a list of fragments.

    Each of the schema's fields is None, or has its `value`, `quote`, `file`, `page` and `lines`.
    Where the text gives several values, `value` is None and `conflict` lists them.
    """
    from frlm_worker.runtime.bulk import fields

    return fields.extract(items, schema, instruction, key, model)


def llm_group(
    items: Iterable[T],
    instruction: str,
    *,
    groups: int | None = None,
    each: Callable[[T, Any], object] | None = None,
    **how: "Unpack[How]",
) -> "Labels":
    """Each item's theme, as from `llm_label`. Its `.definitions` has the themes, and "other".

    The model names at most `groups` themes, by default 8.
    """
    from frlm_worker.runtime.bulk import themes

    return themes.group(items, instruction, groups, each, how)


def llm_join(
    left: Iterable[T],
    right: Iterable[U],
    condition: str,
    *,
    recall: float | None = None,
    model: str | None = None,
) -> "Chosen[tuple[T, U]]":
    """The (left, right) pairs of which the condition holds.

    Past 10,000 pairs, only those that look alike are asked about, and the rest are a gap. `recall`
    finds that share of all true pairs instead, with 95% confidence; 1 asks about every pair.
    """
    from frlm_worker.runtime.bulk import comparing

    return comparing.join(left, right, condition, recall, model)


def llm_rank(
    items: Iterable[T],
    criterion: str,
    k: int = 10,
    *,
    key: Callable[[T], object] | None = None,
    model: str | None = None,
) -> "Chosen[T]":
    """The best `k` items, best first. Those that could not be compared are in its `.failed`."""
    from frlm_worker.runtime.bulk import comparing

    return comparing.rank(items, criterion, k, key, model)


def input_table() -> "InputTable":
    """The run's rows as the built-in programs read them: those of its tables, or else its lines."""
    from frlm_worker.runtime.bulk import inputs

    return inputs.InputTable()
