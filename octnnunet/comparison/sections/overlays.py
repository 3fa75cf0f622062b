"""The leading model's best, median and worst cases."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from octnnunet.comparison.ranking import Comparison
from octnnunet.comparison.scores import Scores
from octnnunet.data.description import Description
from octnnunet.data.labels import read_classes
from octnnunet.errors import InputError
from octnnunet.imaging.masks import bounding_box
from octnnunet.imaging.scans import read_scan
from octnnunet.reporting import plots, slices
from octnnunet.reporting.page import Page

MARGIN = 15  # mm around the structures
PIXELS = 360  # across a slice
YELLOW = (1, 0.95, 0)
MAX_LABELS_IN_LEGEND = 20


def _choose_cases(scores: Scores, model: str) -> dict[str, str]:
    """Choose the best, the median and the worst case by border Dice, and give each a title."""
    rows = scores.table[scores.table["model"] == model]
    ordered = rows.groupby("case")["BorderDice"].mean().sort_values(kind="stable")
    places = {"Best": -1, "Median": (len(ordered) - 1) // 2, "Worst": 0}
    titles = {}
    for kind, place in places.items():
        case = ordered.index[place]
        titles[case] = f"{kind}: {case}\nborder Dice {ordered[case]:.3f}"
    return titles


def _class_colours(description: Description) -> np.ndarray:
    """Give each class the colour of the smallest structure that holds it, as (classes, 3)."""
    colours = np.zeros((len(description.label_values), 3))
    structures = description.structures
    for structure in sorted(structures, key=lambda structure: len(structure.classes), reverse=True):
        colours[list(structure.classes)] = plots.colour(structures.index(structure))[:3]
    return colours


def _overlay(
    plane: slices.Plane, picture: np.ndarray, truth: np.ndarray, predicted: np.ndarray, colours: np.ndarray
) -> np.ndarray:
    """Tint a plane's grey picture with the predicted classes, and outline the true ones."""
    classes = plane.of(predicted)
    tinted = 0.55 * picture + 0.45 * colours[classes]
    picture = np.where(classes[..., None] > 0, tinted, picture)
    picture = plane.enlarged(picture, PIXELS, least=1)
    picture[slices.edges(plane.enlarged(plane.of(truth), PIXELS, least=1))] = YELLOW
    return picture


def _draw_case(row: np.ndarray, scores: Scores, model: str, name: str) -> None:
    if not scores.raw or name not in scores.raw.cases:
        raise InputError(f"nnUNet_raw does not hold {name}.")
    case = scores.raw.cases[name]
    description = scores.description
    prediction_file = next(scored.prediction_file for scored in scores.cases[model] if scored.name == name)
    scan = read_scan(case.images[:1])
    truth = description.without_ignored(read_classes(case.label, scan, description))
    predicted = description.without_ignored(read_classes(prediction_file, scan, description))

    marked = (truth | predicted) > 0
    box: tuple[slice, ...] = (slice(None),) * 3
    if marked.any():
        box = bounding_box(marked, margin=math.ceil(MARGIN / min(scan.spacing)))
    image = scan.channels[0][box]
    planes = slices.fullest_planes(marked[box], scan.spacing)
    window = slices.display_window(image, planes)
    colours = _class_colours(description)
    for axes, plane, title in zip(row, planes, slices.plane_titles(scan.oriented), strict=True):
        axes.set_title(title, loc="center")
        picture = slices.grey(plane.of(image), window)
        plane.show(axes, _overlay(plane, picture, truth[box], predicted[box], colours), image.shape)
        slices.scale_bar(axes)


def _plot(scores: Scores, model: str, titles: Mapping[str, str]) -> Figure:
    figure, grid = plots.panels(len(titles), len(slices.PLANES), height=3)
    for row, (name, title) in zip(grid, titles.items(), strict=True):
        _draw_case(row, scores, model, name)
        row[0].set_ylabel(title)
    plots.legend(figure, list(scores.description.foreground.values()), only=scores.labels[:MAX_LABELS_IN_LEGEND])
    return figure


def add(page: Page, comparison: Comparison, scores: Scores) -> None:
    """Add slices of the three cases, or say why their files cannot be read."""
    model = comparison.models[0]
    page.heading(f"Best, median and worst cases of {model}")
    titles = _choose_cases(scores, model)
    try:
        page.figure(
            "overlays",
            lambda: _plot(scores, model, titles),
            "The best, median and worst scan by border Dice. The prediction is in colour and the reference's border in "
            "yellow, on the slices that hold the most of them.",
        )
    except InputError as error:
        page.paragraph(f"The cases cannot be shown: {error}")
