"""Results that are slow to compute, stored under a digest of their inputs."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from cbmzoo._helpers.folders import cache_folder, write_atomically, writing_cache
from cbmzoo.errors import CbmzooError


class Cache:
    """Keeps a file for each key. Writes are atomic, so runs can share it without locks."""

    def __init__(self, kind: str, version: str) -> None:
        self.folder = cache_folder() / kind / version

    def __contains__(self, key: str) -> bool:
        return os.path.isfile(self._path(key))  # noqa: PTH113 (never raises, unlike Path's)

    def get(self, key: str) -> bytes | None:
        """Reads an entry. Returns None if it is missing, unreadable or damaged."""
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        value, checksum = content[:-32], content[-32:]
        return value if hashlib.sha256(value).digest() == checksum else None

    def put(self, key: str, value: bytes) -> None:
        path = self._path(key)
        with writing_cache():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, value + hashlib.sha256(value).digest(), durable=False)

    def put_if_writable(self, key: str, value: bytes) -> None:
        """Stores an entry, unless the cache cannot be written."""
        with suppress(CbmzooError):
            self.put(key, value)

    def _path(self, key: str) -> Path:
        return self.folder.joinpath(key[:2], key[2:])
