"""Short digests of any content."""

from pathlib import Path

import numpy as np
import xxhash

CHUNK = 1 << 20


def digest(*contents: object) -> str:
    """Hash bytes, arrays, and anything whose `repr` is stable, into 16 hexadecimal digits."""
    state = xxhash.xxh3_64()
    for content in contents:
        if isinstance(content, np.ndarray):
            state.update(repr(content.shape).encode())
            state.update(np.ascontiguousarray(content).reshape(-1).data)
        elif isinstance(content, bytes):
            state.update(content)
        else:
            state.update(ascii(content).encode())
    return state.hexdigest()


def file_digest(path: Path) -> str:
    """Return the `digest` of a file's bytes, without holding them all in memory."""
    state = xxhash.xxh3_64()
    with path.open("rb") as file:
        for chunk in iter(lambda: file.read(CHUNK), b""):
            state.update(chunk)
    return state.hexdigest()
