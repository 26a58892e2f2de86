import numpy
import pytest

from frlm_protocol.contexts import Document, Table
from frlm_worker.runtime import tables
from frlm_worker.runtime.documents import Documents


def read_rows(documents, sample, seed):
    return tables.read_rows(documents, sample, seed, [].append)


def documents(folder, *contents):
    listed = []
    for number, (data, table) in enumerate(contents):
        (path := folder / str(number)).write_bytes(data)
        listed.append(Document(path.name, len(data), path=str(path), table=table))
    return Documents(listed, channel=None)


def test_records_keep_every_cell_and_know_their_lines(tmp_path):
    first = (
        b'id;Text\r\n007;"a\r\nb"\r\n;\r\n\r\n2\r\n3;x;more;\r\n',
        Table(("id", "Text"), ";", 9, 2),
    )
    second = b'{"ID": 1.10, "text": null, "n": [1]}\n\nbroken', Table(("ID", "text"), None)
    rows = read_rows(documents(tmp_path, first, (b"prose", None), second), None, 0)
    assert [(row, row.file, row.lines) for row in rows] == [
        ({"id": "007", "Text": "a\r\nb"}, "0", (2, 3)),
        ({"id": "2", "Text": ""}, "0", (6, 6)),
        ({"id": "3", "Text": "x", "extra 1": "more"}, "0", (7, 7)),
        ({"id": "1.10", "Text": "", "n": "[1]"}, "2", (1, 1)),
        ({"id": "", "Text": "", "extra 1": "broken"}, "2", (3, 3)),
    ]


def test_large_tables_stream_and_a_sample_is_seeded(tmp_path, monkeypatch):
    listed = documents(tmp_path, (b"".join(b"%d\n" % n for n in range(100)), Table(("n",), ",")))
    whole = read_rows(listed, None, 0)
    monkeypatch.setattr(tables, "MAX_LISTED_BYTES", 10)
    lazy = read_rows(listed, None, 0)
    assert not isinstance(lazy, list)
    assert (list(lazy), len(lazy)) == (whole, 100)
    for at in (0, 99, -1, -7, -100, numpy.int64(4)):
        assert lazy[at] == whole[at]
    for at in (100, -101):
        with pytest.raises(IndexError, match=f"no row {at}"):
            lazy[at]
    ends = (None, 0, 5, 50, 200, -3, -200)
    for at in (slice(a, b, step) for a in ends for b in ends for step in (None, 7, -1, -7)):
        assert lazy[at] == whole[at]
    sample = read_rows(listed, 10, seed=1)
    assert len(sample) == 10
    assert sample == [row for row in whole if row in sample] != whole[:10]
    assert sample == read_rows(listed, 10, seed=1) != read_rows(listed, 10, seed=2)


@pytest.mark.parametrize(
    ("above", "below", "count", "said", "gap"),
    [
        (b"", b"```\n", 3, "", None),
        (b"figs,\n", b"total recall,4\n", 5, "", None),
        (b"figs,1\ntotal,4\n", b"", 5, "", None),
        (b"", b"Total,heavy\n", 4, "", None),
        (b'figs, "1,5"\n', b"", 4, "", "0:1 more cells than the header"),
        (b",kg\n", b"", 4, "", "0:1 it may be a row of units"),
        (b"", b"Total:,$6.50\n", 3, "0:4 is a row of totals", None),
        (b"", b"TOTAL,\n,\n", 3, "0:4 is a row of totals", None),
        (b'figs,"1,000"\n', b'Sum,"1.006,50"\n', 4, "0:5 is a row of totals", None),
        (b"figs,-1\nSubtotal,-1\n", b"Total,5.5\n", 4, "0:2 (and 1 more) is a row of totals", None),
        (b"", b"Total,200\n", 4, "", "0:4 it looks like a total but does not add up"),
    ],
)
def test_a_row_that_may_not_be_a_record(tmp_path, capsys, above, below, count, said, gap):
    table = Table(("fruit", "weight"), ",", may_have_totals=True)
    listed = documents(tmp_path, (above + b"apples,1\npears,2.5\nplums,3\n" + below, table))
    gaps = []
    assert len(tables.read_rows(listed, None, 0, gaps.append)) == count
    assert capsys.readouterr().err.partition(",")[0] == said
    assert [f"{each.what} {each.why}".partition(",")[0] for each in gaps] == [gap] * bool(gap)


def test_a_table_that_an_earlier_release_listed_keeps_its_rows_for_a_replay(tmp_path):
    table = b"apples,1\npears,2\nTotal,3\n", Table(("fruit", "weight"), ",")
    assert len(read_rows(documents(tmp_path, table), None, 0)) == 3
