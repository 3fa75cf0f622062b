"""What runs in torch operators on a GPU, run on CPU tensors against the host's Numba kernels."""

import json
import weakref
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from conftest import CARDIAC
from oracle import blobs
from torch.utils._python_dispatch import TorchDispatchMode

from octnnunet.inference.models.checkpoint import FINAL, read_run
from octnnunet.inference.models.model import Model
from octnnunet.nn import Architecture, UNet, backend, convolution, portable, tables
from octnnunet.octree import IntensityRange, OctreeGrid, Splitter
from octnnunet.training import train


def build(volumes, flat, footprint):
    splitters = [Splitter(volume, score=IntensityRange((-20, 9), 2**-8), flat=flat) for volume in volumes]
    taus = [splitter.tau_for(max(footprint, splitter.smallest_footprint)) for splitter in splitters]
    stack = np.stack if isinstance(volumes, np.ndarray) else torch.stack
    levels = stack([splitter.levels(tau) for splitter, tau in zip(splitters, taus, strict=True)])
    return taus, OctreeGrid(levels, splitters[0].shape, flat=flat)


@pytest.mark.parametrize("seed", range(24))
def test_a_tree_built_in_torch_is_the_hosts(seed):
    rng = np.random.default_rng(seed)
    shape, samples, channels = tuple(rng.integers(1, 30, 3).tolist()), 1 + seed % 3, 1 + seed % 2
    volumes = np.stack([blobs(shape, seed + i) for i in range(samples * channels)]).reshape(samples, channels, *shape)
    volumes, options = volumes.clip(-50, 50).round(seed % 2), (seed % 4 == 0, rng.uniform(0.02, 0.6))
    (taus, host), (device_taus, device) = build(volumes, *options), build(torch.from_numpy(volumes), *options)
    assert device_taus == taus
    values = host.average(volumes)
    np.testing.assert_allclose(device.average(torch.from_numpy(volumes)), values, atol=1e-4)
    for method in ("expand", "interpolate"):
        found = getattr(device, method)(torch.from_numpy(values))
        np.testing.assert_allclose(found, getattr(host, method)(values), atol=1e-3)
    while isinstance(host, OctreeGrid):
        for table in ("cells", "nodes", "volumes", "run_starts", "width_starts", "leaf_ids", "boxes", "parents"):
            ours, theirs = (t() if callable(t := getattr(grid, table)) else t for grid in (device, host))
            np.testing.assert_array_equal(ours, theirs, table)
        host, device = host.coarser(), device.coarser()


def test_boxes_are_built_once_on_a_device_and_not_kept_on_the_host(monkeypatch):
    volumes = blobs((19, 26, 21), 0)[None, None]
    _, host = build(volumes, False, 0.2)
    _, grid = build(torch.from_numpy(volumes), False, 0.2)
    leaf_boxes = Mock(wraps=grid.backend.leaf_boxes)
    monkeypatch.setattr(grid.backend, "leaf_boxes", leaf_boxes)
    grid.interpolate(grid.average(torch.from_numpy(volumes)))
    tables.corners(grid, torch.device("cpu"))
    np.testing.assert_array_equal(grid.boxes(), host.boxes())
    builds = Counter(call.args[0] for call in leaf_boxes.call_args_list)
    assert builds == {grid: 1, grid.coarser(): 1, grid.coarser().coarser(): 1}
    host_boxes = weakref.ref(host.boxes())
    assert host_boxes() is None


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(Model, "trees_on_device", True)
    monkeypatch.setattr(backend, "cpu", portable)
    monkeypatch.setattr(convolution, "cpu", None)


def test_the_host_waits_for_the_device_only_to_build_a_tree(as_on_a_gpu):
    class Waits(TorchDispatchMode):
        """Operators whose result, or its size, the host must read."""

        count = 0

        def __torch_dispatch__(self, operator, _, arguments=(), keywords=None):
            sized = "index" in operator.__name__ or "output_size" in (keywords or {})
            self.count += torch.Tag.data_dependent_output in operator.tags
            self.count += torch.Tag.dynamic_output_shape in operator.tags and not sized
            return operator(*arguments, **(keywords or {}))

    volumes = torch.from_numpy(blobs((19, 26, 21), 0))[None, None]
    with Waits() as building:
        _, grid = build(volumes, False, 0.2)
    with Waits() as training:
        UNet(1, 2, Architecture(fvd=4))(grid.average(volumes), grid).sum().backward()
    assert building.count > training.count == 0


@pytest.mark.parametrize("configuration", ["octree", "octree_tau", "downsampled", "dense", "scouted", "refining"])
def test_training_with_device_trees_follows_the_host(quick, configuration, request):
    path = quick.plan_file(CARDIAC)
    plan = json.loads(path.read_bytes())
    configurations = plan["configurations"]
    configurations["octree"]["refiner"]["time_fraction"] = 0.4
    scout = {"footprint": 0.125, "architecture": configurations["downsampled"]["architecture"]}
    configurations["scouted"] = configurations["octree_tau"] | {"scout": scout}
    configurations["refining"] = configurations["scouted"] | {"backbone": "refining"}
    path.write_text(json.dumps(plan))

    def losses():
        [folder] = train(1, configuration, 1, epochs=1, overwrite=True, device="cpu")
        epoch = read_run(folder / FINAL).history[0]
        return epoch.loss, epoch.validation_loss

    on_host = losses()
    request.getfixturevalue("as_on_a_gpu")
    assert losses() == pytest.approx(on_host, rel=0.03)
