"""What runs in the peers' own environment."""

import json
import math
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
from timing import fastest


@torch.no_grad()
def spconv(voxels, channels):
    from spconv.pytorch import SparseConvTensor, SubMConv3d

    torch.set_flush_denormal(True)
    indices, channels = torch.from_numpy(np.load(voxels)), int(channels)
    layer = SubMConv3d(channels, channels, 3, bias=False, indice_key="shared").eval()
    # A result carries the neighbour indices, so the timed calls do not build them.
    x = layer(SparseConvTensor(torch.randn(len(indices), channels), indices, (indices[:, 1:].amax(0) + 1).tolist(), 1))
    print(*fastest(lambda: layer(x)))


def _trainer(dataset, plans_name):
    from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

    folder = Path(os.environ["nnUNet_preprocessed"]) / dataset  # noqa: SIM112
    plans, description = (json.loads((folder / name).read_bytes()) for name in (f"{plans_name}.json", "dataset.json"))
    trainer = nnUNetTrainer(plans | {"continue_training": False}, "3d_fullres", 0, description, torch.device("cpu"))
    trainer.initialize()
    return trainer


class _InOpenVino(torch.nn.Module):
    """A network in OpenVINO, at the precision that OpenVINO picks for this CPU. It times each tile."""

    def __init__(self, network, tile):
        import openvino

        super().__init__()
        model = openvino.convert_model(torch.export.export(network.eval(), (tile,)))
        self.compiled = openvino.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": len(os.sched_getaffinity(0))})
        self.precision = self.compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.seconds = []

    def forward(self, tile):
        start = time.perf_counter()
        logits = self.compiled(tile.contiguous().numpy(), share_inputs=True, share_outputs=True)[0]
        self.seconds.append(time.perf_counter() - start)
        return torch.from_numpy(logits).clone()


def _predict(trainer, scans, masks):
    """Predict lists of channels, without mirroring. Converting the network is done once, and is not timed."""
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    Path(masks).mkdir(parents=True, exist_ok=True)
    trainer.set_deep_supervision_enabled(False)
    tile = torch.zeros(1, trainer.num_input_channels, *trainer.configuration_manager.patch_size)
    network = _InOpenVino(trainer.network, tile)
    predictor = nnUNetPredictor(use_mirroring=False, device=torch.device("cpu"), allow_tqdm=False)
    managers = trainer.plans_manager, trainer.configuration_manager
    predictor.manual_initialization(network, *managers, [{}], trainer.dataset_json, "nnUNetTrainer", None)
    start = time.perf_counter()
    predictor.predict_from_files_sequential(scans, masks)
    return {
        "seconds": time.perf_counter() - start,
        "network_seconds": len(network.seconds) * min(network.seconds),
        "tiles": len(network.seconds),
        "precision": network.precision,
    }


def predict_untrained(dataset, scan, masks):
    """A dense network takes as long whatever its weights."""
    print(json.dumps(_predict(_trainer(dataset, "nnUNetPlans"), [[scan]], masks)))


def time_tiles(dataset, class_count, *shape):
    """Time a few tiles of the planned `3d_fullres` network, and count those of a scan of this shape."""
    from nnunetv2.inference.sliding_window_prediction import compute_steps_for_sliding_window
    from nnunetv2.utilities.get_network_from_plans import get_network_from_plans

    plans = json.loads(Path(os.environ["nnUNet_preprocessed"], dataset, "nnUNetPlans.json").read_bytes())  # noqa: SIM112
    configuration = plans["configurations"]["3d_fullres"]
    arguments = [
        configuration["architecture"][key] for key in ("network_class_name", "arch_kwargs", "_kw_requires_import")
    ]
    tile = torch.randn(1, 1, *configuration["patch_size"])
    network = _InOpenVino(get_network_from_plans(*arguments, 1, int(class_count), deep_supervision=False), tile)
    for _ in range(3):
        network(tile)
    padded = np.maximum([int(shape[axis]) for axis in plans["transpose_forward"]], tile.shape[2:])
    tile_count = math.prod(map(len, compute_steps_for_sliding_window(padded, tile.shape[2:], 0.5)))
    about = {"tiles": tile_count, "patch": configuration["patch_size"], "precision": network.precision}
    print(json.dumps(about | {"network_seconds": tile_count * min(network.seconds)}))


def train_and_predict(dataset, plans_name, minutes, masks):
    """Train fold 0 for some minutes, with nnU-Net's schedule fitted to them, and predict its validation cases."""
    torch.set_flush_denormal(True)
    trainer = _trainer(dataset, plans_name)
    trainer.on_train_start()
    trainer.network.train()
    steps = 0
    start = time.perf_counter()
    progress = 0
    while progress < 1:
        trainer.lr_scheduler.step(progress * trainer.num_epochs)
        trainer.train_step(next(trainer.dataloader_train))
        steps += 1
        progress = (time.perf_counter() - start) / (60 * float(minutes))
    images = Path(os.environ["nnUNet_raw"], dataset, "imagesTr")  # noqa: SIM112
    scans = [sorted(map(str, images.glob(f"{name}_????.*"))) for name in trainer.do_split()[1]]
    about = {"steps": steps, "patch": trainer.configuration_manager.patch_size, "batch": trainer.batch_size}
    print(json.dumps(about | _predict(trainer, scans, masks)))


if __name__ == "__main__":
    {work.__name__: work for work in (spconv, predict_untrained, time_tiles, train_and_predict)}[sys.argv[1]](
        *sys.argv[2:]
    )
