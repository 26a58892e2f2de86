from pathlib import Path
from typing import NamedTuple

import pytest

from frlm_conductor.contexts.context import Context
from frlm_conductor.contexts.gather import gather
from frlm_traces.blobs import Blobs


class Read(NamedTuple):
    documents: dict
    texts: dict
    gaps: dict

    def pages(self, name):
        data, starts = self.texts[name].encode(), self.documents[name].pages
        return [
            data[a:b].decode().strip() for a, b in zip(starts, [*starts[1:], None], strict=True)
        ]


@pytest.fixture
def read(store, tmp_path, monkeypatch):
    """Writes these files, and gathers the folder, which also has one good text file."""
    (tmp_path / "files").mkdir()
    monkeypatch.chdir(tmp_path / "files")
    Path("good.txt").write_text("text")

    def read(files=(), **options):
        for name, data in dict(files).items():
            Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
        manifest = gather(["."], Blobs(store), extracted=store.home / "extracted", **options)
        context = Context(manifest, store)
        return Read(
            {each.name: each for each in manifest.documents},
            {
                each.name: context.read(index, 0, each.size_bytes).decode()
                for index, each in enumerate(manifest.documents)
            },
            {gap.what: gap.why for gap in manifest.gaps},
        )

    return read
