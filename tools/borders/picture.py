"""Draw the coarse and the refined border beside the reference's, on a slice that training never saw."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from borders.scoring import predict_classes, read_case

SIDE = 170  # In voxels.
COLOURS = {"Reference": "#00d0ff", "Prediction": "#ff9500"}


def draw_borders(model, dataset, name, path):
    """The view is the one with the longest reference border, so no prediction has a part in choosing it."""
    scan, reference, is_tested = read_case(dataset, name)
    border = (np.diff(reference, axis=1, prepend=0) != 0) & is_tested
    starts = range(0, min(reference.shape[1:]) - SIDE, 16)
    views = [np.s_[z, y : y + SIDE, x : x + SIDE] for z in range(len(border)) for y in starts for x in starts]
    view = max(views, key=lambda view: np.count_nonzero(border[view]))
    titles = {
        False: f"The U-Net alone, at {model.spacing[1]:.1f} mm",
        True: f"With the refiner, at {scan.spacing[1]:.2f} mm",
    }
    figure = Figure(figsize=(9, 5.4), layout="constrained")
    for axes, (refine, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        axes.imshow(scan.channels[0][view], cmap="gray", vmin=-200, vmax=900)
        for classes, colour in zip(
            (reference, predict_classes(model, scan, refine=refine)), COLOURS.values(), strict=True
        ):
            for index in np.unique(classes[view])[1:]:
                axes.contour(classes[view] == index, [0.5], colors=colour, linewidths=1.2)
        axes.set(title=title, xticks=[], yticks=[])
    handles = [Line2D([], [], color=colour, label=label) for label, colour in COLOURS.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=100)
