"""Numba's disk cache, made to notice outdated code and damaged files."""

import contextlib
import hashlib
import pickle
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

from gradops._core.private.numba_fingerprint import compiled_fingerprint

# Were either renamed, overriding it would silently do nothing. So reading them first is the guard.
_OVERRIDDEN = FunctionCache._index_key, IndexDataCacheFile._load_index


class CheckedCache(FunctionCache):
    """Numba's own watches only the kernel's file, and not the helpers or the globals that it compiles in."""

    def __init__(self, dispatcher: Any, filed_as: Any) -> None:
        super().__init__(filed_as)
        self._dispatcher = dispatcher
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            self._fingerprint = compiled_fingerprint(self._dispatcher)
        except AttributeError:  # this Numba keeps a helper's options elsewhere
            self._fingerprint = None
        return self._fingerprint and super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        if self._fingerprint:
            with contextlib.suppress(OSError):  # such as a full disk
                super().save_overload(sig, data)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return super()._index_key(sig, codegen), self._fingerprint, numba.__version__


class _CheckedFiles(IndexDataCacheFile):
    """A bad file counts as absent, so the kernel compiles again and overwrites it.

    Code is stored with a checksum, since damaged code may load and crash. And with its key, since a failed
    write or a race between processes leaves the index pointing to other code.
    """

    def save(self, key: Any, data: Any) -> None:
        entry = self._dump((key, data))
        super().save(key, (hashlib.sha256(entry).digest(), entry))

    def load(self, key: Any) -> Any:
        with contextlib.suppress(Exception):  # unpickling garbage can raise anything
            checksum, entry = super().load(key)
            if hashlib.sha256(entry).digest() == checksum:
                own_key, data = pickle.loads(entry)
                return data if own_key == key else None
        return None

    def _load_index(self) -> Any:
        try:
            return super()._load_index()
        except Exception:
            return {}
