from frlm_protocol.contexts import Document, Table
from frlm_worker.runtime import tables
from frlm_worker.runtime.documents import Documents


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
    rows = tables.read_rows(documents(tmp_path, first, (b"prose", None), second), None, 0)
    assert [(row, row.file, row.lines) for row in rows] == [
        ({"id": "007", "Text": "a\r\nb"}, "0", (2, 3)),
        ({"id": "2", "Text": ""}, "0", (6, 6)),
        ({"id": "3", "Text": "x", "extra 1": "more"}, "0", (7, 7)),
        ({"id": "1.10", "Text": "", "n": "[1]"}, "2", (1, 1)),
        ({"id": "", "Text": "", "extra 1": "broken"}, "2", (3, 3)),
    ]


def test_large_tables_stream_and_a_sample_is_seeded(tmp_path, monkeypatch):
    listed = documents(tmp_path, (b"".join(b"%d\n" % n for n in range(100)), Table(("n",), ",")))
    whole = tables.read_rows(listed, None, 0)
    monkeypatch.setattr(tables, "MAX_LISTED_BYTES", 10)
    lazy = tables.read_rows(listed, None, 0)
    assert not isinstance(lazy, list)
    assert (list(lazy), len(lazy)) == (whole, 100)
    for at in (0, 99, -1, -7, slice(3), slice(-3, None), slice(5, 50, 7)):
        assert lazy[at] == whole[at]
    sample = tables.read_rows(listed, 10, seed=1)
    assert len(sample) == 10
    assert sample == [row for row in whole if row in sample] != whole[:10]
    assert sample == tables.read_rows(listed, 10, seed=1) != tables.read_rows(listed, 10, seed=2)
