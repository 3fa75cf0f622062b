"""Keeping the network busy: the next scan is read, and the last mask written, while it segments."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from octnnunet.errors import InputError, is_out_of_memory
from octnnunet.inference.outputs.mask_files import DICOM_SEG, mask_ending
from octnnunet.inference.outputs.masks import LoadedScan, MaskWriter, Segmented
from octnnunet.inference.outputs.targets import Targets
from octnnunet.runtime.memory import GB, unused_host_gb
from octnnunet.runtime.progress import progress_bar

ROOM_TO_OVERLAP = 16  # the unused memory that it takes, in scans: segmenting one needs several times its size


class _Line:
    """Takes scans through reading, segmenting and writing. At most one waits on either side of the network."""

    def __init__(self, writer: MaskWriter, targets: Targets, reading: Executor, writing: Executor) -> None:
        self._writer = writer
        self._targets = targets
        self._reading = reading
        self._writing = writing
        self._read_ahead: Future[LoadedScan] | None = None
        self._last_write: Future[None] | None = None
        self.failures: dict[Path, str] = {}

    @contextmanager
    def _noting_failure(self, mask: Path) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.failures[mask] = str(error)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            self.failures[mask] = f"{self._targets[mask][0]} does not fit in memory. Crop it, or lower --footprint."

    def _take_scan(self, mask: Path) -> LoadedScan:
        read_ahead = self._read_ahead
        self._read_ahead = None
        return read_ahead.result() if read_ahead else self._writer.read(self._targets[mask], mask)

    def _write(self, segmented: Segmented) -> None:
        with self._noting_failure(segmented.mask):
            self._writer.write(segmented)

    def wait_for_writing(self) -> None:
        """Wait until the last mask is written. A failure of the system's, such as a full disk, is raised here."""
        if self._last_write:
            self._last_write.result()

    def predict(self, mask: Path, following: Path | None) -> None:
        """Segment a mask's scan, having begun to read that of the `following` one, and begin to write the mask."""
        with self._noting_failure(mask):
            loaded = self._take_scan(mask)
            has_room = ROOM_TO_OVERLAP * loaded.bytes < unused_host_gb() * GB
            if not has_room:
                self.wait_for_writing()
            elif following:
                self._read_ahead = self._reading.submit(self._writer.read, self._targets[following], following)
            segmented = self._writer.segment(loaded)
            del loaded
            self.wait_for_writing()
            self._last_write = self._writing.submit(self._write, segmented)


def predict_all(writer: MaskWriter, masks: Sequence[Path], targets: Targets) -> list[str]:
    """Try to write every mask, and return a message for each that failed on its scan.

    However it ends, even with Ctrl-C, a mask that is being written is finished first.
    """
    # Writing a DICOM-SEG parses its scan, and pydicom's settings for that are shared by all threads.
    takes_turns = any(mask_ending(mask) == DICOM_SEG for mask in masks)
    followers = dict(pairwise(masks))
    with ThreadPoolExecutor(1) as reading, ThreadPoolExecutor(1) as writing, progress_bar() as bar:
        line = _Line(writer, targets, reading, reading if takes_turns else writing)
        for mask in bar.track(masks, description="Predicting"):
            line.predict(mask, followers.get(mask))
        line.wait_for_writing()
    return [line.failures[mask] for mask in masks if mask in line.failures]
