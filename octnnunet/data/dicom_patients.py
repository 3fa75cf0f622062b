"""Which cases have the same DICOM patient ID.

The IDs themselves are never stored, only pseudonyms. Their key lies outside the dataset's folder, so whoever is given
that folder cannot try out IDs.
"""

import hmac
import logging
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

lazy import pydicom

from octnnunet.data.names import Groups, groups_by
from octnnunet.imaging.files import is_dicom_file, parts_of
from octnnunet.runtime.atomic import write_text
from octnnunet.textfiles.documents import Document, read_json, write_json

log = logging.getLogger(__name__)

FILE = "dicom_patients.json"
KEY_FILE = ".octnnunet_pseudonym_key"
MAX_SCANS_OF_A_MAJORITY = 4  # an ID that most cases have, and more than these, is an anonymiser's constant

_PLACEHOLDER = re.compile(r"anon\D*|unknown|none|null|n/?a|removed|patient|id|[\W_0x]*", re.IGNORECASE)


class _Recorded(Document):
    format_version: Literal[1] = 1
    pseudonyms: dict[str, str] = {}
    """By case. They let a scan that is added later find its patient."""


def _patient_id(image: Path) -> str:
    """Read the ID of a DICOM folder or file. Other images have none, and a placeholder counts as none."""
    if not image.is_dir() and not is_dicom_file(image):
        return ""
    for path in parts_of(image):
        header = pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=["PatientID"])
        if "PatientID" in header:
            text = str(header.PatientID or "").strip()
            return "" if _PLACEHOLDER.fullmatch(text) else text
    return ""


def _patient_ids(images: Mapping[str, Path]) -> dict[str, str]:
    ids = {case: _patient_id(image) for case, image in images.items()}
    return {case: text for case, text in ids.items() if text}


def _pseudonyms(ids: Mapping[str, str], key_file: Path) -> dict[str, str]:
    key = key_file.read_bytes()
    return {case: hmac.digest(key, text.encode(), "sha256").hex()[:16] for case, text in ids.items()}


def _read(root: Path | None) -> _Recorded:
    return read_json(root / FILE, _Recorded) if root and (root / FILE).exists() else _Recorded()


def record_dicom_patients(images: Mapping[str, Path], root: Path) -> None:
    """Note in a dataset's folder which of the cases that are being imported share an ID, before they are converted.

    Args:
        images: Each case's original image.
        root: The dataset's folder. The caller holds the lock on the folder above it.
    """
    ids = _patient_ids(images)
    if not ids:
        return
    key_file = root.parent / KEY_FILE
    if not key_file.exists():
        if (root / FILE).exists():
            log.warning("%s is missing, so only names or a table can link new scans to earlier patients.", key_file)
        write_text(key_file, secrets.token_hex())
    write_json(root / FILE, _Recorded(pseudonyms=_read(root).pseudonyms | _pseudonyms(ids, key_file)))


def dicom_patients(images: Mapping[str, Path], root: Path | None) -> Groups:
    """Return the cases that share an ID, now or when they were imported. Arguments are as `record_dicom_patients`'s."""
    recorded = _read(root)
    ids = _patient_ids(images)
    if ids and root and (root.parent / KEY_FILE).exists():
        ids = _pseudonyms(ids, root.parent / KEY_FILE)
    ids = {case: text for case, text in recorded.pseudonyms.items() if case in images} | ids
    most = max(len(images) // 2, MAX_SCANS_OF_A_MAJORITY)
    return [group for group in groups_by(ids) if 1 < len(group) <= most and len(group) < len(images)]
