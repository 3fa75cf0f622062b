"""JSON files, checked against a schema."""

import json
import math
from collections import Counter
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from octnnunet.errors import InputError
from octnnunet.runtime.atomic import write_text

ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
MAX_TEXT_BYTES = 1 << 30
MAX_PROBLEMS_SHOWN = 5


class Document(BaseModel):
    """The base of the package's JSON schemas. A misspelt key is an error, so that no edit is silently ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def parse[T](schema: type[T], content: Any, source: object) -> T:
    """Check plain dictionaries and lists against a schema, and convert them to it.

    Args:
        schema: A pydantic model, or any other type that pydantic knows, such as `list[Split]`.
        content: What to check.
        source: Where it came from, such as a path. An error's message starts with it.

    Raises:
        InputError: Naming the first few keys that are wrong.
    """
    try:
        return TypeAdapter(schema).validate_python(content)
    except ValidationError as error:
        problems = []
        for detail in error.errors()[:MAX_PROBLEMS_SHOWN]:
            key = ".".join(map(str, detail["loc"])) or "content"
            message = detail["msg"].replace("Value error, ", "")  # pydantic's prefix to our own validators' messages
            problems.append(f"{key}: {message}")
        raise InputError(f"{source}: {'; '.join(problems)}") from None


def read_text(path: Path) -> str:
    """Read a text file in any Unicode encoding, or in Windows' western code page.

    Raises:
        InputError: It is missing, too large, or not text.
    """
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path} is above the limit of {MAX_TEXT_BYTES >> 20} MB for a text file.")
        decoded = from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=math.inf, steps=1).best()
    except FileNotFoundError:
        raise InputError(f"{path} is missing.") from None
    if decoded is None:
        raise InputError(f"{path} is not text. Save it as UTF-8.")
    return str(decoded)


def _dict_without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        [(repeated, _count)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key '{repeated}' is there twice")
    return content


def parse_json[T](text: str, schema: type[T], source: object) -> T:
    """Decode JSON text, in which no key may repeat, and `parse` it."""
    try:
        content = json.loads(text, object_pairs_hook=_dict_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON: {error}") from None
    return parse(schema, content, source)


def read_json[T](path: Path, schema: type[T]) -> T:
    """Read a JSON file as `schema`.

    Raises:
        InputError: It is missing, is not JSON, or does not fit the schema.
    """
    return parse_json(read_text(path), schema, path)


def write_json(path: Path, content: Any) -> None:
    """Write models, dictionaries and lists atomically, as indented JSON. NaN is written as null."""
    write_text(path, TypeAdapter(Any).dump_json(content, indent=2).decode() + "\n")
