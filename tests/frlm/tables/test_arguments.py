import pytest

from frlm.cli.report import as_figures
from frlm.client.arguments import take_arguments
from frlm_protocol.errors import UsageError


@pytest.mark.parametrize(
    ("given", "labels"),
    [
        ("a, b", {"a": "", "b": ""}),
        (("bug=it is broken,billing",), {"bug": "it is broken", "billing": ""}),
        (("bug=broken, or slow", "a,b"), {"bug": "broken, or slow", "a": "", "b": ""}),
        (["a", "b"], {"a": "", "b": ""}),
        ({"a,b": "x=y"}, {"a,b": "x=y"}),
        ((), None),
    ],
)
def test_labels(given, labels):
    assert take_arguments({"labels": given}).labels == labels


def test_a_schema_is_json_or_a_file(tmp_path):
    (path := tmp_path / "s.json").write_text('{"type": "object"}')
    for schema in (path, str(path), path.read_text(), {"type": "object"}):
        assert take_arguments({"schema": schema}).schema == {"type": "object"}


@pytest.mark.parametrize(
    "given",
    [
        {"labels": "a,,b"},
        {"labels": "a,A"},
        {"labels": []},
        {"sample": "0"},
        {"sample": "many"},
        {"schema": "{"},
        {"schema": '{"type": 3}'},
        {"schema": "missing.json"},
        {"column": "\udcff"},
    ],
)
def test_a_bad_flag_is_named(given):
    with pytest.raises(UsageError, match=f"--{next(iter(given))}"):
        take_arguments(dict(given))


def test_figures_are_laid_out_and_other_answers_are_not():
    answer = {"rows": 1200, "counts": {"bug": 1200}, "by_label": {"bug": {"recall": None}}}
    assert (
        as_figures(answer)
        == "counts\nbug     1,200\n\nby_label  recall\nbug       -\n\nrows: 1,200"
    )
    for other in ({"a": "text"}, [1], {}, {"a": {"b": 1, "c": {"d": 1}}}):
        assert as_figures(other) is None
