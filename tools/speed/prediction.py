"""Prediction with trained models, as the planner makes them for this machine, against nnU-Net in OpenVINO."""

import shutil
from dataclasses import replace
from functools import partial

import SimpleITK as sitk

from octnnunet.data.folders import Folders
from octnnunet.inference import Predictor
from octnnunet.inference.models.checkpoint import FINAL, read_run
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.training import train
from speed.commands import ours, plan_nnunet
from speed.timing import DATASET, fastest

SHORT_RUN_MINUTES = 1.5
DEFAULT_SIZE_EPOCHS = 4
MAX_NNUNET_VOXELS = 1 << 25  # beyond this its prediction takes a quarter of an hour on two cores
FOLDER_SCANS = 20


def _trained(bench, name, fold, **length):
    """The folder of an `octree` that is trained once and then kept."""
    folders = replace(Folders.under(bench.root), results=bench.root / name)
    train(DATASET, "octree", fold, resume=True, device="cpu", folders=folders, **length)
    return folders.model_folder(DATASET, "octree")


def _about(model):
    return read_run(model / "fold_0" / FINAL).describe_networks()


def _command(bench, source, model, *options):
    masks = bench.root / "masks"
    shutil.rmtree(masks, ignore_errors=True)
    return bench.run(ours("predict"), "-i", source, "-o", masks, "-m", model, "-device", "cpu", *options)


def _nnunet(bench):
    if not bench.peers or bench.voxels > MAX_NNUNET_VOXELS:
        return {}
    if not (Folders.under(bench.root).preprocessed / DATASET / "nnUNetPlans.json").exists():
        plan_nnunet(bench)
    peer = bench.ask_peer("predict_untrained", DATASET, bench.case(0, "image"), bench.root / "nnunet_masks")
    about = f"{peer['tiles']} tiles in {peer['precision']}"
    bench.report(f"nnU-Net in OpenVINO, {about}: its network alone", peer["network_seconds"])
    bench.report("… file to file, once loaded", peer["seconds"])
    return peer


def _folder(bench, model, call, one_scan):
    scans = bench.root / "scans"
    scans.mkdir(exist_ok=True)
    for index in range(FOLDER_SCANS):
        shutil.copy(bench.case(index % 5, "image"), scans / f"scan{index}.nii.gz")
    each = (_command(bench, scans, model, "-f", 0)[0] - one_scan) / (FOLDER_SCANS - 1)
    bench.report(f"… each further scan of a folder of {FOLDER_SCANS}: the call", each, call, cost=True)


def predict(bench):
    plan_and_preprocess(DATASET, device="cpu", folders=Folders.under(bench.root))
    short = _trained(bench, "short_run", "cv", minutes=SHORT_RUN_MINUTES)
    whole = _trained(bench, "default_size", 0, epochs=DEFAULT_SIZE_EPOCHS)
    peer = _nnunet(bench).get("network_seconds")
    scan = bench.case(0, "image")
    image = sitk.ReadImage(scan)
    for model in (whole, short):
        (call,) = fastest(partial(Predictor(model, folds=[0], device="cpu").segment, image))
        seconds, memory = min(_command(bench, scan, model, "-f", 0) for _ in range(3))
        bench.report(f"`Predictor.segment` ({_about(model)}): nnU-Net's network", call, peer)
        bench.report("… `octnnunet_predict`", seconds, peer)
        bench.report("… its peak memory", memory, unit="GB")
    _folder(bench, short, call, seconds)
    predictors = Predictor(short, device="cpu"), Predictor(short, folds=[0], device="cpu")
    bench.report("Five folds: one", *fastest(*(partial(each.segment, image) for each in predictors)), cost=True)
