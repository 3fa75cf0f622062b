#!/usr/bin/env bash
# Share folders with the real nnU-Net, in both orders, on synthetic scans.
# Arguments: the bin folder of an environment that has nnunetv2, and a new scratch folder.
set -euo pipefail
export PATH=$(cd "$(dirname "$0")/.." && pwd)/.venv/bin:$PATH nnUNet_n_proc_DA=1 nnUNet_def_n_proc=1
theirs=$(cd "$1" && pwd)
mkdir "$2" && cd "$2"
export nnUNet_raw=$PWD/raw nnUNet_preprocessed=$PWD/preprocessed nnUNet_results=$PWD/results

run_theirs() {
    "$theirs/nnUNetv2_plan_and_preprocess" -d "$1" -c 3d_fullres -np 1 -npfp 1 --verify_dataset_integrity
    "$theirs/nnUNetv2_train" "$1" 3d_fullres 0 -tr nnUNetTrainer_1epoch -device cpu
} >> nnunet.log 2>&1
run_ours() {
    octnnunet_plan_and_preprocess -d "$1" -c octree --fvd 4
    octnnunet_train "$1" octree 0 --epochs 8
} >> octnnunet.log
# Runs the second, and fails if it changed a file that the first had left.
in_turn() {
    $2 "$1"
    find raw preprocessed results -type f -path "*/Dataset00$1_*" -print0 | xargs -0 sha256sum > before.txt
    $3 "$1"
    sha256sum --quiet --check before.txt
    octnnunet_compare -d "$1"
}

octnnunet_synthesize --patients 10 --size 16 > octnnunet.log
in_turn 1 run_ours run_theirs
# One phase only: nnU-Net's own folds would part a patient's two, which octnnunet refuses.
mkdir scans labels
cp raw/Dataset001_Cardiac/imagesTr/*_ED_* scans
cp raw/Dataset001_Cardiac/labelsTr/*_ED.* labels
octnnunet_import Diastole --images scans --labels labels --channels CT --label_names LV=1 LA=2 >> octnnunet.log
in_turn 2 run_theirs run_ours
