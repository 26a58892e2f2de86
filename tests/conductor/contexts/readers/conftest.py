from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from frlm_conductor.contexts.context import Context
from frlm_conductor.contexts.gather import gather
from frlm_traces.blobs import Blobs
from frlm_worker.runtime.documents import Documents
from frlm_worker.runtime.tables import read_rows


class Read(NamedTuple):
    documents: dict
    texts: dict
    gaps: dict
    skips: dict

    def rows(self, name):
        """As a program's `rows()` gives them. Its gaps are added to `gaps`."""
        with NamedTemporaryFile() as file:
            Path(file.name).write_bytes(self.texts[name].encode())
            listed = Documents([replace(self.documents[name], path=file.name)], channel=None)
            return read_rows(listed, None, 0, lambda gap: self.gaps.update({gap.what: gap.why}))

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
            {skip.what: skip.why for skip in manifest.skips},
        )

    return read
