import pytest

from tests.support.runtime import FakeConductor


@pytest.fixture
def connect():
    opened = []

    def connect(*args, **options):
        opened.append(FakeConductor(*args, **options))
        return opened[-1]

    yield connect
    assert [conductor.close() for conductor in opened] == [0] * len(opened)


@pytest.fixture
def conductor(connect):
    return connect(
        {"a.txt": "one\ntwo  fish\nred fish\n", "b.txt": "blue\r\nfish é", "c.txt": "sea"}
    )
