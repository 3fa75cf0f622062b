"""The file behind checkpoints and exported models: tensors in safetensors, with JSON and a checksum in its header."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from octnnunet.errors import InputError
from octnnunet.runtime.atomic import atomic_path
from octnnunet.runtime.digests import digest
from octnnunet.textfiles.documents import parse_json

CHECKSUM = "checksum"
NNUNET_ENDING = ".pth"
NNUNET_ADVICE = (
    "nnU-Net's weights do not fit octnnunet's networks. Predict with nnUNetv2_predict, "
    "or train on the same dataset with octnnunet_plan_and_preprocess and octnnunet_train."
)


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    contents: list[object] = [text]
    for name in sorted(tensors):
        contents += [name, tensors[name].numpy()]
    return digest(*contents)


def write_tensors(path: Path, key: str, document: BaseModel, tensors: Mapping[str, Tensor]) -> None:
    """Write named tensors, with `document` as JSON under the header's `key`."""
    text = document.model_dump_json()
    on_host = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}  # none may be shared
    header = {key: text, CHECKSUM: _checksum(text, on_host)}
    with atomic_path(path, durable=True) as partial:
        partial.write_bytes(save(on_host, header))


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, dict[str, str]]]:
    """Yield the file and its header. Whatever shows it to be damaged becomes an `InputError`."""
    try:
        path.open("rb").close()  # safetensors calls any file that it cannot open missing
        with safe_open(path, "pt") as file:
            yield file, file.metadata() or {}
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        if path.suffix.lower() == NNUNET_ENDING:
            raise InputError(f"{path} is a PyTorch checkpoint, as nnU-Net writes them. {NNUNET_ADVICE}") from None
        raise InputError(
            f"{path} is not a readable checkpoint or model of octnnunet: {error}. Copy it again."
        ) from None


def has_document(path: Path, key: str) -> bool:
    """Whether the file's header has this key."""
    with _opened(path) as (_, header):
        return key in header


def read_document[T: BaseModel](path: Path, key: str, schema: type[T]) -> T:
    """The JSON under the header's `key`, checked against `schema`."""
    with _opened(path) as (_, header):
        return parse_json(header[key], schema, f"its {key}")


def read_tensors(path: Path, key: str, *, checksummed: bool = True) -> dict[str, Tensor]:
    """All tensors by name, on the CPU. They must be finite, and match the checksum.

    Args:
        path: The file.
        key: The header's key for the document, which the checksum covers too.
        checksummed: Whether the file must have a checksum. One that it has is checked in any case.
    """
    with _opened(path) as (file, header):
        names = file.keys()
        tensors = {name: file.get_tensor(name).clone() for name in names}  # copies, so that nothing keeps it mapped
        has_checksum = checksummed or CHECKSUM in header
        altered = has_checksum and header[CHECKSUM] != _checksum(header[key], tensors)
        if altered or not all(np.isfinite(tensor.numpy()).all() for tensor in tensors.values()):
            raise ValueError("its content is damaged")
    return tensors
