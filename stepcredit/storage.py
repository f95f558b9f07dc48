"""Where a run's files go: a folder, or any URL that fsspec knows."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem
from safetensors import SafetensorError


def write_file(url: str, data: bytes) -> None:
    with fsspec.open(url, "wb") as file:
        file.write(data)


def read_file(url: str) -> bytes:
    with fsspec.open(url, "rb") as file:
        return bytes(file.read())


@contextmanager
def writing_folder(url: str) -> Iterator[Path]:
    """A local folder whose files are durable at `url` once the block has ended."""
    try:
        yield from _folder_to_write(url)
    except SafetensorError as error:  # This is how safetensors reports a full disk.
        raise OSError(f"Cannot write {url}: {error}") from error


def _folder_to_write(url: str) -> Iterator[Path]:
    filesystem, path = fsspec.url_to_fs(url)
    if not _local(url):
        with tempfile.TemporaryDirectory() as staging:
            yield Path(staging)
            filesystem.put(f"{staging}/", path, recursive=True)
        return
    Path(path).mkdir(parents=True, exist_ok=True)
    yield Path(path)
    for file in Path(path).iterdir():
        if file.is_file():
            with file.open("rb") as written:
                os.fsync(written.fileno())


@contextmanager
def reading_folder(url: str) -> Iterator[Path]:
    filesystem, path = fsspec.url_to_fs(url)
    if _local(url):
        yield Path(path)
        return
    with tempfile.TemporaryDirectory() as staging:
        filesystem.get(f"{path}/", staging, recursive=True)
        yield Path(staging)


def remove_folder(url: str) -> None:
    filesystem, path = fsspec.url_to_fs(url)
    if filesystem.exists(path):
        filesystem.rm(path, recursive=True)


def _local(url: str) -> bool:
    return isinstance(fsspec.url_to_fs(url)[0], LocalFileSystem)
