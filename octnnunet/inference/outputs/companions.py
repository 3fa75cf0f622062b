"""The files that go with a mask: probabilities, meshes, and a cine's volume curve."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from zipfile import ZipFile, is_zipfile

import numpy as np
lazy from matplotlib import rc_context
lazy from matplotlib.figure import Figure

from octnnunet.data.description import Description, Structure
from octnnunet.imaging.files import mask_stem
from octnnunet.imaging.geometry import Geometry
from octnnunet.inference.outputs.meshes import write_mesh
from octnnunet.inference.outputs.receipts import RECEIPTS, Frames, read_receipt
from octnnunet.textfiles.own_files import OwnFiles

_STL_HEADER = bytes(80)  # as trimesh writes it; other programs sign theirs


def _has_our_form(path: Path) -> bool:
    if path.suffix == ".npz":
        if not is_zipfile(path):
            return False
        with ZipFile(path) as archive:
            return archive.namelist() == ["probabilities.npy"]
    with path.open("rb") as file:
        start = file.read(200)
    return start.startswith(_STL_HEADER) if path.suffix == ".stl" else b"Matplotlib" in start


def _released_files(mask: Path) -> Iterator[str]:
    """Name the files that release 0.3 wrote with a mask. It listed none, so they are known by name and form."""
    receipt = read_receipt(mask)
    if receipt is None or receipt.format_version > 1:
        return
    case = re.escape(mask_stem(mask))
    for path in mask.parent.iterdir():
        has_our_name = re.fullmatch(rf"{case}(\.frame\d+)?\.(npz|\d+(_[\w-]+)?\.stl|volumes\.png)", path.name)
        if has_our_name and path.is_file() and _has_our_form(path):
            yield path.name


def _plot_volume_curve(path: Path, case: str, frames: Frames, percentages: list[float] | None) -> None:
    times = percentages or range(len(frames))
    labels = list(frames[0])
    with rc_context({"text.parse_math": False}):  # names may hold a $
        figure = Figure(figsize=(7, 4), layout="constrained")
        axes = figure.subplots()
        lines = [axes.plot(times, [volumes[label] for volumes in frames], ".-")[0] for label in labels]
        axes.set(
            xlabel="R-R interval (%)" if percentages else "Frame", ylabel="Volume (ml)", ylim=(0, None), title=case
        )
        axes.locator_params("x", integer=True)
        figure.legend(lines, labels, loc="outside right upper")
        figure.savefig(path, dpi=110)


class Companions:
    """Names and writes the files that go with one mask.

    Args:
        mask: They lie beside it, and are named after it.
        frame_count: The mask's. A 3D mask has one frame.
        description: Names its structures.
    """

    def __init__(self, mask: Path, frame_count: int, description: Description) -> None:
        record = mask.parent / RECEIPTS / "files" / f"{mask.name}.json"
        self._own = OwnFiles(mask.parent, record, partial(_released_files, mask))
        self._case = mask_stem(mask)
        self._structures = description.structures
        self._is_cine = frame_count > 1
        self._stems = [f"{self._case}.frame{frame:02}" for frame in range(frame_count)]
        if not self._is_cine:
            self._stems = [self._case]
        self._curve = f"{self._case}.volumes.png"
        self._written: set[str] = set()

    def _mesh_name(self, frame: int, structure: Structure) -> str:
        # The value keeps apart names that differ only in what a file's name cannot hold.
        name = re.sub(r"[^A-Za-z0-9-]+", "_", f"{structure.key} {structure.name[:40]}").strip("_")
        return f"{self._stems[frame]}.{name}.stl"

    def _mesh_names(self) -> list[str]:
        frames = range(len(self._stems))
        return [self._mesh_name(frame, structure) for frame in frames for structure in self._structures]

    def check(self, *, meshes: bool, probabilities: bool, overwrite: bool) -> None:
        """Refuse to go on if one of the files to be written would replace a user's."""
        names = [self._curve] if self._is_cine else []
        if meshes:
            names += self._mesh_names()
        if probabilities:
            names += [f"{stem}.npz" for stem in self._stems]
        self._own.check(names, overwrite)

    def has_meshes(self) -> bool:
        """Tell whether meshes of ours lie beside the mask."""
        return any(name in self._own for name in self._mesh_names())

    def writing_probabilities(self, frame: int) -> AbstractContextManager[Path]:
        """Return a context that yields the file for a frame's probabilities."""
        return self._writing(f"{self._stems[frame]}.npz")

    def write_meshes(self, frame: int, classes: np.ndarray, grid: Geometry) -> None:
        """Write `<case>.<value>_<name>.stl` for each structure that a frame's (D, H, W) `classes` on `grid` hold."""
        for structure in self._structures:
            name = self._mesh_name(frame, structure)
            mask = structure.mask(classes)
            if mask.any():
                with self._writing(name) as staged:
                    write_mesh(staged, mask, grid)
            else:
                (self._own.folder / name).unlink(missing_ok=True)  # an earlier one, which `check` has allowed to go

    def write_curve(self, frames: Frames, percentages: list[float] | None) -> None:
        """Draw each structure's volume against the frame or its R-R percentage, if the mask is a cine."""
        if self._is_cine:
            with self._writing(self._curve) as staged:
                _plot_volume_curve(staged, self._case, frames, percentages)

    def remove_earlier(self) -> None:
        """Remove our files that have not just been written, since they belong to an earlier mask."""
        self._own.keep_only(self._written)

    def _writing(self, name: str) -> AbstractContextManager[Path]:
        self._written.add(name)
        return self._own.writing(name)
