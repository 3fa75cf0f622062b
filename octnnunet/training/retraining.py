"""Training folds on from their own weights, once their dataset has gained or corrected cases.

The new folds are trained beside the earlier ones, and take their place only when all of them are finished.
"""

import itertools
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from octnnunet.data.grouping import Grouping
from octnnunet.data.splits import Split
from octnnunet.errors import InputError
from octnnunet.evaluation.renewal import read_validation
from octnnunet.evaluation.summary import SUMMARY, Summary, summarise
from octnnunet.inference.models.checkpoint import FINAL, read_run
from octnnunet.textfiles.documents import write_json
from octnnunet.training.fold_folder import claim, latest_checkpoint, tidy
from octnnunet.training.pretrained import Pretrained
from octnnunet.training.request import Request, staged

log = logging.getLogger(__name__)


def _discard_if_outdated(folder: Path, split: Split) -> None:
    """Give up an unfinished retraining if the fold has gained further cases since."""
    checkpoint = latest_checkpoint(folder)
    if checkpoint and read_run(checkpoint).split_digest != split.digest:
        with claim(folder):
            tidy(folder, discard=True)


def with_retraining(request: Request, splits: Mapping[str, Split], grouping: Grouping, retrain: bool) -> Request:
    """Return a request to retrain the folds if that is asked for or is to be continued, and else the same request.

    Raises:
        InputError: The request has another start or use for the folds, or none of them has been trained.
    """
    folders = {fold: request.folder(fold) for fold in splits}
    is_begun = any(staged(folder).exists() for folder in folders.values())
    if not retrain and not (is_begun and request.resume and not request.revalidate):
        return request
    if request.pretrained or request.overwrite or request.revalidate:
        raise InputError("Retraining starts from each fold's own weights. Give no other weights, --overwrite or --val.")
    earlier = {
        fold: Pretrained(folder / FINAL, request.digests, grouping, request.folders)
        for fold, folder in folders.items()
        if (folder / FINAL).exists()
    }
    if not earlier and not is_begun:
        raise InputError(f"{min(folders.values())} has no finished training to start from. Leave out --retrain.")
    for fold, folder in folders.items():
        if fold not in earlier:
            log.info("Fold %s has no earlier weights, so it starts from new ones.", fold)
        if retrain:
            _discard_if_outdated(staged(folder), splits[fold])
    return replace(request, earlier=earlier, resume=True)


def _put_aside(folder: Path) -> None:
    places = (folder.parent / f"earlier_{number}" / folder.name for number in itertools.count(1))
    place = next(place for place in places if not place.exists())
    place.parent.mkdir(exist_ok=True)
    folder.rename(place)
    log.info("The earlier %s is kept in %s", folder.name, place.parent)


def put_in_place(request: Request, summaries: Mapping[Path, Summary | None]) -> dict[Path, Summary | None]:
    """Move retrained folds to where the earlier ones were, and return their scores by their folders there."""
    if request.earlier is None:
        return dict(summaries)
    moved: dict[Path, Summary | None] = {}
    for new, summary in summaries.items():
        folder = new.parent.parent / new.name
        with claim(folder):
            if folder.exists():
                _put_aside(folder)
            new.rename(folder)
            moved[folder] = summarise(read_validation(folder)) if summary else None  # with the masks' new paths
            if summary:
                write_json(folder / SUMMARY, moved[folder])
        new.with_name(f".{new.name}.lock").unlink(missing_ok=True)
        with suppress(OSError):  # other folds may still be there
            new.parent.rmdir()
    return moved
