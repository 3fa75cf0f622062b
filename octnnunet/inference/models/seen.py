"""A record of the scans that a model was trained on, which names none of them and survives their renaming."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from octnnunet.data.identity import CaseDigests
from octnnunet.data.likeness import CLEAR_GAP, gaps, unit_vectors
from octnnunet.schema.run import SKETCH_BITS, Seen

MAX_SKETCH_DISTANCE = 0.15  # half of that between thumbnails, which sketches only estimate
MAX_KIN = 4  # a scan that is near to more may only be of the same site


def _salted(salt: str, text: str) -> str:
    return hashlib.sha256(f"{salt} {text}".encode()).hexdigest()[:16]


def _sketches(salt: str, thumbnails: Iterable[str]) -> np.ndarray:
    """Tell on which side of some random planes each thumbnail lies. Two differ on a share of their angle ÷ π."""
    vectors = unit_vectors(thumbnails)
    stream = hashlib.shake_128(salt.encode()).digest(vectors.shape[1] * SKETCH_BITS // 8)
    signs = np.unpackbits(np.frombuffer(stream, np.uint8)).astype(np.float32) * 2 - 1
    return vectors @ signs.reshape(-1, SKETCH_BITS) > 0


def record_seen(digests: CaseDigests, cases: Sequence[str]) -> Seen:
    """Record that a model is trained on these cases of the dataset that `digests` keeps."""
    identities = digests.identities()
    looks = digests.appearances()
    voxels = [identities[case].voxels for case in cases]
    salt = _salted("", " ".join(sorted(voxels)))  # as good as random, and a repeated run gives the same file
    sketches = np.packbits(_sketches(salt, [looks[case].thumbnail for case in cases]), axis=1)
    scans = {_salted(salt, scan): sketch.tobytes().hex() for scan, sketch in zip(voxels, sketches, strict=True)}
    return Seen(dataset=digests.dataset.name, salt=salt, scans=dict(sorted(scans.items())))


def _alike(record: Seen, digests: CaseDigests, at_hand: set[str]) -> set[str]:
    """Find the cases that look like a recorded scan, other than those `at_hand`, whose patients are known."""
    looks = digests.appearances()
    ours = _sketches(record.salt, [look.thumbnail for look in looks.values()])
    packed = np.array([np.frombuffer(bytes.fromhex(sketch), np.uint8) for sketch in record.scans.values()])
    theirs = np.unpackbits(packed, axis=1)
    agreement = (ours * np.float32(2) - 1) @ (theirs * np.float32(2) - 1).T / SKETCH_BITS
    distances = 1 - np.sin(agreement * np.pi / 2)

    nearest = np.argsort(distances, axis=1)[:, : MAX_KIN + 1]
    distances = np.take_along_axis(distances, nearest, axis=1)
    is_elsewhere = np.array([scan not in at_hand for scan in record.scans])[nearest]
    is_near = is_elsewhere & (distances <= MAX_SKETCH_DISTANCE)
    is_kin = is_near[:, :-1] & (gaps(distances) >= CLEAR_GAP)
    return {case for case, row in zip(looks, is_kin, strict=True) if row.any()}


def seen_cases(records: Iterable[Seen], digests: CaseDigests, *, or_alike: bool = False) -> set[str]:
    """Find the cases of a dataset that are among some recorded scans.

    Args:
        records: What a model has seen.
        digests: Keeps the dataset.
        or_alike: Also find those that only look like one, as another phase or a converted copy does.
    """
    identities = digests.identities()
    cases = set()
    for record in records:
        salted = {case: _salted(record.salt, identity.voxels) for case, identity in identities.items()}
        cases |= {case for case, scan in salted.items() if scan in record.scans}
        at_hand = set(salted.values())
        if or_alike and record.scans.keys() - at_hand:
            cases |= _alike(record, digests, at_hand)
    return cases
