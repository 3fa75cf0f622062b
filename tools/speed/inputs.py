"""The benchmark's datasets: five views of one CT, each 160 mm wide and a little off the one before."""

import json

import numpy as np
import SimpleITK as sitk

SHAPES = {"small": (48, 48, 48), "odd": (101, 173, 147), "cube": (256, 256, 256), "large": (256, 512, 512)}
CASES, FIELD_OF_VIEW, OFFSET = 5, 160, 0.7


def _view(image, shape, offset, interpolation, outside):
    size = np.array(shape[::-1])
    centre = image.TransformContinuousIndexToPhysicalPoint((np.array(image.GetSize()) - 1) / 2)
    spacing, direction = FIELD_OF_VIEW / size, image.GetDirection()
    origin = centre - np.reshape(direction, (3, 3)) @ ((size - 1) / 2 * spacing) + offset
    return sitk.Resample(image, size.tolist(), sitk.Transform(), interpolation, origin, spacing, direction, outside)


def write_dataset(scan, labels, bench):
    description = bench.case(0, "image").parents[1] / "dataset.json"
    if description.exists():
        return
    image, truth = sitk.ReadImage(scan, sitk.sitkInt16), sitk.ReadImage(labels, sitk.sitkUInt8)
    kinds = {"image": (image, sitk.sitkLinear, -1000), "label": (truth, sitk.sitkNearestNeighbor, 0)}
    for kind, (source, *how) in kinds.items():
        bench.case(0, kind).parent.mkdir(parents=True, exist_ok=True)
        for index in range(CASES):
            sitk.WriteImage(_view(source, bench.shape, index * OFFSET, *how), bench.case(index, kind), True)
    names = {
        f"label{value}" if value else "background": value for value in range(sitk.GetArrayFromImage(truth).max() + 1)
    }
    fields = {"channel_names": {"0": "CT"}, "labels": names, "file_ending": ".nii.gz", "numTraining": CASES}
    # Each view counts as a patient, so that there can be five folds. Their Dice means nothing.
    patients = "".join(f"chest{index},{index}\n" for index in range(CASES))
    description.with_name("patients.csv").write_text(f"case,patient\n{patients}")
    description.write_text(json.dumps(fields))


def read(bench, index, kind):
    return sitk.GetArrayFromImage(sitk.ReadImage(bench.case(index, kind)))
