"""A dataset's `dataset.json`: its channels and labels.

A label's *value* is what label files hold, such as 205. Its *class* is its index among the values, from 0.
"""

from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import AliasChoices, BaseModel, Field, field_validator, model_validator

from octnnunet.errors import InputError, suggest
from octnnunet.imaging.files import ENDINGS, composed
from octnnunet.textfiles.documents import read_json

MAX_CHANNELS = 64
MAX_CLASSES = 256
MAX_LABEL_VALUE = 65535
IGNORE = "ignore"  # the label of voxels that count neither in training nor in scores

# These all read voxels with their place in the patient, as we do.
_KNOWN_READERS = ("None", "SimpleITKIO", "SimpleITKIOWithReorient", "NibabelIO", "NibabelIOWithReorient")
_PICTURE_READER = "NaturalImage2DIO"
_PICTURE_ENDINGS = (".png", ".bmp", ".jpg", ".jpeg")
_UNREAD_ENDINGS = (".tif", ".tiff", ".gipl")


class Structure(NamedTuple):
    """A foreground label or, in nnU-Net's terms, a region of several.

    Attributes:
        key: Its key in nnU-Net's `summary.json`: a value such as 1, or a region's values such as "(1, 2)".
        name: Its name in `dataset.json`.
        classes: The classes that it covers.
    """

    key: int | str
    name: str
    classes: tuple[int, ...]

    def mask(self, classes: np.ndarray) -> np.ndarray:
        """Mark the voxels of an array of classes that belong to this structure."""
        mask = classes == self.classes[0]
        for index in self.classes[1:]:
            mask |= classes == index
        return mask


def _comparable(name: str) -> str:
    return composed(name).strip().casefold()


class Description(BaseModel):
    """What `dataset.json` says of channels and labels. Other keys are not kept.

    Attributes:
        channel_names: Each channel's modality, such as "CT", by its number from 0. Older files say `modality`.
        labels: Each label's value, or each region's values, by name. The background is 0.
        file_ending: The ending of the dataset's files, which nnU-Net needs.
        synthetic: Whether the scans are synthetic, which reports then say.

    >>> heart = Description(channel_names={0: "CT"}, labels={"background": 0, "LV": 205, "heart": [205, 420]})
    >>> heart.label_values
    [0, 205, 420]
    >>> heart.find("lv")
    Structure(key=205, name='LV', classes=(1,))
    """

    channel_names: dict[int, str] = Field(
        min_length=1, max_length=MAX_CHANNELS, validation_alias=AliasChoices("channel_names", "modality")
    )
    labels: dict[str, int | list[int]] = Field(min_length=2, max_length=MAX_CLASSES)
    file_ending: str = ENDINGS[0]
    synthetic: bool = False

    @field_validator("labels", mode="before")
    @classmethod
    def _by_name(cls, labels: Any) -> Any:
        """Files that say `modality` often date from nnU-Net v1, which gave each value's name."""
        if not isinstance(labels, dict) or not all(str(key).isdecimal() for key in labels):
            return labels
        names = list(labels.values())
        if not all(isinstance(name, str) for name in names) or all(name.isdecimal() for name in names):
            return labels
        if len(set(names)) < len(names):
            raise ValueError("two labels have the same name")
        return {name: value for value, name in labels.items()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_single_labels()
        self._check_regions()
        self._check_limits()
        if len(self.foreground) < len(self.structures):
            raise ValueError("two regions have the same values")
        if sorted(self.channel_names) != list(range(len(self.channel_names))):
            raise ValueError(f"channel_names must be numbered from 0 without gaps; got {sorted(self.channel_names)}")
        return self

    def _check_single_labels(self) -> None:
        values = sorted(value for value in self.labels.values() if isinstance(value, int))
        if 0 not in values or len(set(values)) < len(values) or self.labels.get(IGNORE) == 0:
            raise ValueError(f"labels need distinct values, with 0 the background; got {values}")

    def _check_regions(self) -> None:
        for name, region in self.labels.items():
            if not isinstance(region, list):
                continue
            if name == IGNORE or not region or 0 in region or self.labels.get(IGNORE) in region:
                raise ValueError(f"the region '{name}' needs one or more values, without the background or ignore")

    def _check_limits(self) -> None:
        values = self.stored_values
        if min(values) < 0 or max(values) > MAX_LABEL_VALUE or len(values) > MAX_CLASSES or len(self.label_values) < 2:
            raise ValueError(f"labels need 2 to {MAX_CLASSES} values from 0 to {MAX_LABEL_VALUE}, not counting ignore")

    @property
    def label_values(self) -> list[int]:
        """The value of each of the network's classes, in ascending order."""
        values: set[int] = set()
        for name, value in self.labels.items():
            if name != IGNORE:
                values.update(value if isinstance(value, list) else [value])
        return sorted(values)

    @property
    def stored_values(self) -> list[int]:
        """`label_values`, and then the value of ignored voxels if there is one. Their class follows the network's."""
        ignored_value = self.labels.get(IGNORE)
        if isinstance(ignored_value, int):
            return [*self.label_values, ignored_value]
        return self.label_values

    def ignored(self, classes: np.ndarray) -> np.ndarray | None:
        """Mark the ignored voxels in an array of classes, or return None if the dataset has no such label."""
        if IGNORE not in self.labels:
            return None
        return classes == len(self.label_values)

    def without_ignored(self, classes: np.ndarray) -> np.ndarray:
        """Return an array of classes with its ignored voxels as background."""
        ignored = self.ignored(classes)
        return classes if ignored is None else classes * ~ignored

    @property
    def structures(self) -> list[Structure]:
        """The foreground labels and regions, by their lowest class, and the larger region first."""
        class_of = {value: index for index, value in enumerate(self.label_values)}
        structures = []
        for name, value in self.labels.items():
            if value == 0 or name == IGNORE:
                continue
            if isinstance(value, int):
                structures.append(Structure(value, name, (class_of[value],)))
            else:
                classes = tuple(class_of[member] for member in dict.fromkeys(value))
                structures.append(Structure(str(tuple(value)), name, classes))
        return sorted(structures, key=lambda structure: (min(structure.classes), -len(structure.classes)))

    @property
    def foreground(self) -> dict[int | str, str]:
        """The name of each structure, by its key."""
        return {structure.key: structure.name for structure in self.structures}

    def find(self, wanted: str) -> Structure:
        """Return the structure with this name, in any case, or with this value. An exact name comes first.

        Raises:
            InputError: There is none.
        """
        structures = self.structures
        for structure in structures:
            if structure.name == wanted:
                return structure
        for structure in structures:
            if _comparable(wanted) in (_comparable(structure.name), str(structure.key)):
                return structure
        names = self.foreground.values()
        raise InputError(f"There is no label '{wanted}'. {suggest(wanted, names)}The labels are: {', '.join(names)}.")


class _Storage(BaseModel):
    """What `dataset.json` says of how its images are stored."""

    file_ending: str = ""
    overwrite_image_reader_writer: str | None = None


def read_description(path: Path) -> Description:
    """Read the `dataset.json` of a dataset whose images are to be read.

    Raises:
        InputError: It is not valid, or it says that the images are 2D or need a reader that only nnU-Net has.
    """
    storage = read_json(path, _Storage)
    reader = storage.overwrite_image_reader_writer
    ending = "." + storage.file_ending.lower().lstrip(".")
    names_reader = f"overwrite_image_reader_writer is {reader}"
    names_ending = f"file_ending is {storage.file_ending}"
    convert = "Convert the images to 3D NIfTI, NRRD or MetaImage files with their true spacing"
    if ending in _PICTURE_ENDINGS or reader == _PICTURE_READER:
        cause = names_reader if reader == _PICTURE_READER else names_ending
        raise InputError(f"{path}: {cause}, so this is a 2D dataset. octnnunet segments only 3D scans.")
    if ending in _UNREAD_ENDINGS:
        raise InputError(f"{path}: {names_ending}, which octnnunet reads neither in 2D nor in 3D. {convert}.")
    if reader and reader not in _KNOWN_READERS:
        raise InputError(f"{path}: {names_reader}, which octnnunet does not have. {convert}, and remove that key.")
    return read_json(path, Description)
