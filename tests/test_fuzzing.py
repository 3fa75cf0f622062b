"""A damaged file of ours is refused with a message, or else means what it did. Set FUZZ_ROUNDS for a longer search."""

import io
import json
import os
import pickle
from contextlib import suppress

import numpy as np
import pytest
import torch
from conftest import CARDIAC
from oracle import blobs

from octnnunet.data.dataset import load_dataset
from octnnunet.data.patients import read_patients
from octnnunet.errors import InputError
from octnnunet.inference.models.checkpoint import FINAL, load_checkpoint
from octnnunet.octree import Octree, storage
from octnnunet.preprocessing.cache import CaseCache
from octnnunet.schema.plan import Plan
from octnnunet.textfiles.documents import read_json

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
ODD = [None, -1, 0, 1e308, 10**30, "", "x", [], {}, [[]], True, float("nan")]


def damaged(path, reach=None):
    """Rewrites the file again and again: bytes changed, cut off or dropped, within its first `reach`."""
    whole = path.read_bytes()
    rng = np.random.default_rng(0)
    for number in range(ROUNDS):
        at = rng.integers(reach or len(whole))
        count = int(rng.integers(1, 5))
        changed = whole[:at] + rng.bytes(count) + whole[at + count :]
        cut_off = whole[:at]
        dropped = whole[:at] + whole[at + count :]
        path.write_bytes([changed, changed, changed, cut_off, dropped][number % 5])
        yield


@pytest.fixture(params=[0.1, 1], ids=["leaves", "coded"])
def octree_file(request, tmp_path):
    volume = (blobs((9, 18, 20), 0).clip(-2, 2) * 99).round().astype(np.float16)
    Octree.from_dense(volume, footprint=request.param).save(tmp_path / "tree.npz")
    return tmp_path / "tree.npz"


def test_damaged_bytes_of_an_octree(octree_file):
    expected, refused = Octree.load(octree_file).to_dense(), 0
    for _ in damaged(octree_file):
        try:
            np.testing.assert_array_equal(Octree.load(octree_file).to_dense(), expected)
        except InputError:
            refused += 1
    assert refused > ROUNDS / 2


def test_inconsistent_arrays_of_an_octree_never_reach_a_kernel(octree_file):
    """The archive's own checksums are right here, so only our checks stand in the way."""
    arrays = dict(np.load(octree_file))
    changes = [
        lambda a: a.ravel()[:-1],
        lambda a: np.stack([a, a]),
        lambda a: a * 0,
        lambda a: a * 2,
        np.flip,
        lambda a: -a.astype(int),
        lambda a: a.astype(int) + 10**7,
        lambda a: a * np.nan,
        lambda a: a.astype(str),
        lambda a: a.ravel()[:0],
    ]
    for name, change in ((name, change) for name in arrays for change in changes):
        np.savez(octree_file, **arrays | {name: change(arrays[name])})
        with suppress(InputError):
            tree = Octree.load(octree_file)
            assert np.bincount(tree.leaf_ids().ravel()).tolist() == tree.grid.volumes.tolist()
            assert np.isfinite(tree.to_dense()).all() and storage.read_dense(octree_file).shape[1:] == tree.shape


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("a pickle ran",)


def test_a_pickle_is_never_run(octree_file):
    np.savez(octree_file, **dict(np.load(octree_file)) | {"shape": np.array([Bomb()])})
    with pytest.raises(InputError):
        Octree.load(octree_file)
    torch.save(Bomb(), archive := io.BytesIO())
    for content in pickle.dumps(Bomb()), archive.getvalue():
        octree_file.write_bytes(content)
        for read in (
            Octree.load,
            lambda path: load_checkpoint(path, torch.device("cpu")),
            lambda path: read_json(path, Plan),
        ):
            with pytest.raises(InputError):
                read(octree_file)


def test_caches_that_do_not_fit_each_other_are_refused(trained):
    cache = CaseCache(load_dataset(1, trained), read_json(trained.plan_file(CARDIAC), Plan), trained)
    image, label = cache.files(name := "synthetic001_ED")
    Octree.from_dense(np.zeros((8, 8, 8)), tau=0).save(image)
    with pytest.raises(InputError, match="does not fit its labels"):
        cache.read(name)
    Octree.from_dense(np.full((8, 8, 8), 3), tau=0).save(label)
    with pytest.raises(InputError, match="does not hold the plan's classes"):
        cache.read(name)


@pytest.mark.parametrize("reach", [None, 14000], ids=["weights", "header"])
def test_a_damaged_checkpoint(trained, reach):
    run, model, _ = load_checkpoint(path := next(trained.results.rglob(FINAL)), cpu := torch.device("cpu"))
    for _ in damaged(path, reach):
        with suppress(InputError):
            again, twin, _ = load_checkpoint(path, cpu)
            assert again == run
            torch.testing.assert_close(twin.weights.state_dict(), model.weights.state_dict(), rtol=0, atol=0)


def slots(content):
    for key, value in content.items() if isinstance(content, dict) else enumerate(content):
        yield content, key
        if isinstance(value, dict | list):
            yield from slots(value)


def test_any_value_anywhere_in_a_plan_or_description(trained):
    rng, refused = np.random.default_rng(0), 0
    for path in trained.plan_file(CARDIAC), trained.raw / CARDIAC / "dataset.json":
        whole = path.read_bytes()
        for _ in range(ROUNDS):
            places = list(slots(content := json.loads(whole)))
            owner, key = places[rng.integers(len(places))]
            owner[key] = ODD[rng.integers(len(ODD))]
            path.write_text(json.dumps(content))
            try:
                assert (
                    read_json(trained.plan_file(CARDIAC), Plan).models
                    and load_dataset(1, trained).description.structures
                )
            except InputError:
                refused += 1
        path.write_bytes(whole)
    assert refused > ROUNDS


def test_damaged_text(tmp_path):
    (path := tmp_path / "t.csv").write_text('case,patient,phase\n"a",1,ED\nb,1,ES\n')
    for _ in damaged(path):
        with suppress(InputError):
            table = read_patients(path, "ab", problems := []).table
            assert problems or set(table) == {"a", "b"}
    for text, cause in ("[" * 100_000, "not valid JSON"), ('{"dataset": 1, "dataset": 2}', "twice"):
        path.write_text(text)
        with pytest.raises(InputError, match=cause):
            read_json(path, Plan)
