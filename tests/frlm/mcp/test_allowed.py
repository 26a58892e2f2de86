import pytest

from frlm import UsageError
from frlm.mcp.allowed import Allowed

FILES = (
    *("docs/a.txt", "docs/sub/b.txt", "more/c.txt", "docs-private/pay.txt"),
    *("docs/.env", "docs/.git/config", "docs/sub/.ssh/known_hosts", "docs/sub/TLS.PEM"),
    *("docs/state/journal.lock", "docs/state/blobs/00"),
)
LINKS = {
    "docs/out": "docs-private",
    "docs/sub/out.txt": "docs-private/pay.txt",
    "docs/hop": "docs/out",
    "docs/loop": "docs/loop",
    "docs/plain.txt": "docs/.env",
    "docs/in": "docs/sub",
    "alias": "docs",
}


@pytest.fixture
def allowed(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for name, target in LINKS.items():
        (tmp_path / name).symlink_to(tmp_path / target)
    return Allowed([str(tmp_path / "alias"), str(tmp_path / "more")])


def test_paths_inside_become_real_paths(allowed, tmp_path):
    found = allowed.resolve(["a.txt", "in/b.txt", ".", f"{tmp_path}/more/c.txt"])
    assert found == [
        str(tmp_path / n) for n in ("docs/a.txt", "docs/sub/b.txt", "docs", "more/c.txt")
    ]
    assert allowed.resolve([]) == [str(tmp_path / "docs"), str(tmp_path / "more")]


@pytest.mark.parametrize(
    "path",
    [
        *("..", "../docs-private", "sub/../a.txt", "{}", "{}/docs-private/pay.txt", "{}/nothing"),
        *("out", "out/pay.txt", "sub/out.txt", "in/out.txt", "hop/pay.txt", "loop", "loop/../out"),
        *("s3://bucket/key", "gs://bucket", "file://{}/docs/a.txt", "-", "~", "a\0", "a" * 5000),
    ],
    ids=lambda path: repr(path[:30]),
)
def test_any_other_path_is_refused_alike(allowed, tmp_path, path):
    with pytest.raises(UsageError, match="is not a file or folder in"):
        allowed.resolve(["a.txt", path.format(tmp_path)])


@pytest.mark.parametrize(
    "path",
    [".env", "plain.txt", ".git", ".git/config", "sub/.ssh", "sub/.ssh/known_hosts", "sub/TLS.PEM"],
)
def test_what_a_walk_keeps_back_cannot_be_named(allowed, path):
    with pytest.raises(UsageError, match=r"a secret|version control"):
        allowed.resolve([path])


def test_nor_can_a_home_of_frlm(allowed):
    with pytest.raises(UsageError, match="frlm's own"):
        allowed.resolve(["state/blobs/00"])


@pytest.mark.parametrize("name", ["", "nowhere", "s3://bucket/", __file__])
def test_only_a_local_folder_can_be_allowed(name):
    with pytest.raises(UsageError, match="is not a folder"):
        Allowed([name])
