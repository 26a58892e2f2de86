"""Where a model's original files come from: a folder, or a repository on the Hugging Face hub."""

import io
from pathlib import Path
from typing import Any, Protocol

import msgspec

from frlm_protocol.errors import ModelError
from frlm_worker.models.backend import Progress

NO_SUCH_MODEL = (
    "there is no such folder, and no such model on the Hugging Face hub; "
    "check the name, or set HF_TOKEN if it is private"
)


class Source(Protocol):
    name: str

    def find(self, filename: str) -> Path | None:
        """The file on this machine, or None if the model has no such file."""


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def require(source: Source, filename: str) -> Path:
    if path := source.find(filename):
        return path
    raise ModelError(f"it has no {filename}; choose a model in the Transformers format")


def require_weights(source: Source) -> list[Path]:
    """The one safetensors file, or each of the shards."""
    names = {"model.safetensors"}
    if index := source.find("model.safetensors.index.json"):
        names = set(msgspec.json.decode(index.read_bytes(), type=_Index).weight_map.values())
    return [require(source, name) for name in sorted(names)]


class Folder:
    def __init__(self, path: Path) -> None:
        self.name = path.name
        self._path = path

    def find(self, filename: str) -> Path | None:
        path = self._path / filename
        return path if path.is_file() else None


class Repository:
    """Files come through the hub's own cache, so other tools share them, and its settings apply."""

    def __init__(self, name: str, on_progress: Progress) -> None:
        self.name = name
        self._on_progress = on_progress
        self._revision: str | None = None

    def find(self, filename: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        try:
            found = hf_hub_download(
                self.name, filename, revision=self._revision, tqdm_class=self._bar(filename)
            )
        except errors.GatedRepoError:
            raise ModelError("it is gated; accept its terms on the hub and set HF_TOKEN") from None
        except errors.RepositoryNotFoundError:
            raise ModelError(NO_SUCH_MODEL) from None
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.LocalEntryNotFoundError as error:
            # A mirror's 404 lacks the header that tells a missing file from a missing model.
            cause = error.__cause__
            if isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code == 404:
                if self._revision is None:
                    raise ModelError(NO_SUCH_MODEL) from None
                return None
            if self._known_absent(filename):  # offline, but the hub's cache remembers
                return None
            raise ModelError(
                f"the Hugging Face hub did not give its {filename}; check the name and the "
                f"connection, or name a folder ({cause or error})"
            ) from None
        path = Path(found)
        # The first file's snapshot is named for its commit. The rest come from the same one.
        self._revision = self._revision or path.parent.name
        return path

    def _known_absent(self, filename: str) -> bool:
        from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

        cached = try_to_load_from_cache(self.name, filename, revision=self._revision)
        return cached is _CACHED_NO_EXIST

    def _bar(self, filename: str) -> Any:
        """A progress bar's class, which reports the weights' download and draws nothing."""
        from huggingface_hub.utils.tqdm import tqdm

        on_progress = self._on_progress
        what = f"Downloading {self.name}"

        class Bar(tqdm):
            def __init__(self, **options: Any) -> None:
                options |= {"disable": False, "file": io.StringIO()}
                super().__init__(**options)  # type: ignore[no-untyped-call]

            def display(self, *args: Any, **options: Any) -> None:
                if self.total and filename.endswith(".safetensors"):
                    on_progress(what, int(self.n), int(self.total))

            # Given these two, the Xet transport draws no second bar for the bytes on the wire.
            def update_transfer(self, *args: Any, **options: Any) -> None:
                pass

            set_transfer_postfix_str = update_transfer

        return Bar
