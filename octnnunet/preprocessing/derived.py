"""The caches that training reads in place of whole scans, so that a step's cost does not depend on their resolution."""

import itertools
import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, override

import numpy as np

from octnnunet.errors import InputError
from octnnunet.imaging.boxes import Box
from octnnunet.imaging.masks import overlap
from octnnunet.imaging.warp import warp_labels
from octnnunet.octree import coding
from octnnunet.octree.cells import Shape
from octnnunet.preprocessing.cache import KERNELS, Cache, OctreeCache, settings_name, sources_name
from octnnunet.runtime.atomic import atomic_path
from octnnunet.schema.configuration import NATIVE, Configuration
from octnnunet.textfiles.documents import Document, parse
from octnnunet.transform.coarsening import downsample_volume
from octnnunet.transform.scans import as_cached

TILE_SHAPE = (16, 32, 32)
HEADER_MEMBER = "header.json"


def _read_source(cases: OctreeCache, name: str) -> tuple[np.ndarray, np.ndarray]:
    with KERNELS:
        image, classes, _ = cases.read(name)
    return image, classes


class CoarseCache(OctreeCache):
    """The cases on a U-Net's coarser grid. Labels keep twice that resolution, to place borders within a voxel.

    Args:
        cases: The cache on the plan's grid.
        factors: The configuration's `downsampling`.
    """

    activity = "Downsampling"

    def __init__(self, cases: OctreeCache, factors: Sequence[float]) -> None:
        super().__init__(cases.plan, cases.folder / f"coarse_{settings_name(list(map(float, factors)))}")
        depth, height, width = (1 if factor == 1 else 2 for factor in factors)
        self.label_scale = depth, height, width
        self._cases = cases
        self._factors = factors

    @override
    def files(self, name: str) -> tuple[Path, Path]:
        image, label = self._cases.files(name)
        return self.folder / image.name, self.folder / label.name

    @override
    def _make(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        image, classes = _read_source(self._cases, name)
        image = downsample_volume(image, self._factors)
        for channel, normalisation in zip(image, self.plan.preprocessing.normalisation, strict=True):
            channel[:] = as_cached(channel, normalisation).numpy()
        labels = np.empty(np.multiply(image.shape[1:], self.label_scale), np.uint8)
        steps = np.divide(classes.shape, labels.shape)
        with KERNELS:
            warp_labels(classes, np.diag(steps), (steps - 1) / 2, labels)
        return image, labels


class _TileHeader(Document):
    """The first member of a tile file."""

    format_version: Literal[1] = 1
    shape: Shape
    tile_shape: Shape
    dtype: Literal["<f2", "<f4"]


def _list_tiles(box: Box, header: _TileHeader) -> Iterator[tuple[str, Box]]:
    """Yield the member name and the box of each tile that overlaps `box`."""
    whole = Box.whole(header.shape)
    box = box.within(whole)
    ranges = map(range, box.start // header.tile_shape, -(-box.end // header.tile_shape), strict=True)
    for index in itertools.product(*ranges):
        start = np.multiply(index, header.tile_shape)
        yield "_".join(map(str, index)), Box(start, np.minimum(start + header.tile_shape, header.shape))


@contextmanager
def _report_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is not a readable tile file: {error}. Delete it, and training makes it again."
        ) from error


class TileFile:
    """One case on the plan's grid, from which a block can be read without decoding the rest.

    Attributes:
        shape: The case's (D, H, W).
    """

    def __init__(self, path: Path, channel_count: int) -> None:
        self._path = path
        self._channel_count = channel_count
        with _report_damage(path):
            self._archive = zipfile.ZipFile(path)
            self._header = parse(_TileHeader, json.loads(self._archive.read(HEADER_MEMBER)), HEADER_MEMBER)
        self.shape = self._header.shape

    def read_block(self, start: np.ndarray, image: np.ndarray, labels: np.ndarray) -> None:
        """Fill a (C, D, H, W) `image` and its `labels` from voxel `start` on. What lies outside the case is not set."""
        with _report_damage(self._path):
            for member, tile in _list_tiles(Box(start, start + labels.shape), self._header):
                byte_count = tile.voxels * (1 + self._channel_count * np.dtype(self._header.dtype).itemsize)
                content = coding.unpack(np.frombuffer(self._archive.read(member), np.uint8), byte_count)
                in_tile, in_block = overlap(tile.start - start, tile.size.tolist(), labels.shape)
                labels[in_block] = np.frombuffer(content, np.uint8, tile.voxels).reshape(tile.size)[in_tile]
                intensities = np.frombuffer(content, self._header.dtype, offset=tile.voxels)
                image[:, *in_block] = intensities.reshape(self._channel_count, *tile.size)[:, *in_tile]


class TileCache(Cache):
    """The cases on the plan's grid, as ZIP files with a compressed member for each tile.

    Args:
        cases: The cache to copy.
    """

    activity = "Tiling"

    def __init__(self, cases: OctreeCache) -> None:
        super().__init__(cases.plan, cases.folder / "tiles")
        self._cases = cases

    @override
    def files(self, name: str) -> tuple[Path]:
        return (self.folder / f"{name}.{sources_name(self._cases.files(name))}.tiles.zip",)

    def open_case(self, name: str) -> TileFile:
        """Open a case's file for reading."""
        [path] = self.files(name)
        return TileFile(path, len(self.plan.window))

    @override
    def _write(self, name: str) -> None:
        image, classes = _read_source(self._cases, name)
        is_exact_in_16_bits = "none" not in self.plan.preprocessing.schemes
        header = _TileHeader(shape=classes.shape, tile_shape=TILE_SHAPE, dtype="<f2" if is_exact_in_16_bits else "<f4")
        [path] = self.files(name)
        with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as file:
            file.writestr(HEADER_MEMBER, header.model_dump_json())
            for member, tile in _list_tiles(Box.whole(classes.shape), header):
                voxels = tile.slices(classes.shape)
                intensities = image[:, *voxels].astype(header.dtype).view(np.uint8)
                file.writestr(member, coding.pack(np.append(classes[voxels], intensities)).tobytes())


def get_network_cache(cases: OctreeCache, configuration: Configuration) -> OctreeCache:
    """Return the cache that holds `cases` on the grid of a configuration's U-Net."""
    return cases if configuration.downsampling == NATIVE else CoarseCache(cases, configuration.downsampling)


def fill_derived_caches(cases: OctreeCache, configuration: Configuration, names: Iterable[str], workers: int) -> None:
    """Write whatever a configuration reads of the cases with these `names`, unless it is stored already."""
    names = list(names)
    get_network_cache(cases, configuration).fill(names, workers)
    if configuration.refiner:
        TileCache(cases).fill(names, workers)
