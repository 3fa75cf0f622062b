"""Check a dataset, plan networks that fit the device, and write the octree caches."""

import argparse
import operator
from collections.abc import Sequence

from octnnunet.cli.messages import reporting
from octnnunet.cli.options import CONFIGURATION_HELP, DATASET_HELP, add_device, add_workers, repeat_trainer_and_plan
from octnnunet.cli.parsing import make_parser, parse_arguments
from octnnunet.cli.startup import resolve_lazy_imports
from octnnunet.cli.tables import print_table
from octnnunet.data.folders import PLANS, Folders
lazy from octnnunet.imaging.intensities import UNITS
lazy from octnnunet.inference.models.checkpoint import FINAL
lazy from octnnunet.preprocessing import plan_and_preprocess
lazy from octnnunet.schema.configuration import Configuration, Estimate
lazy from octnnunet.schema.plan import Plan


def _parser() -> argparse.ArgumentParser:
    parser = make_parser(__doc__, "octnnunet_plan_and_preprocess -d Cardiac -gpu_memory_target 10")
    parser.add_argument("-d", dest="dataset", required=True, help=DATASET_HELP)
    parser.add_argument(
        "-c", dest="configurations", nargs="+", metavar="CONFIG", help=f"{CONFIGURATION_HELP} (default: all)"
    )
    parser.add_argument(
        "-gpu_memory_target",
        dest="memory_gb",
        type=float,
        metavar="GB",
        help="memory for training (default: 85%% of the GPU's, else of RAM)",
    )
    parser.add_argument(
        "--spacing",
        type=float,
        nargs="+",
        metavar="MM",
        help="the masks' resolution: one value, or one each for the superior, posterior and left axes",
    )
    parser.add_argument("--footprint", type=float, metavar="F", help="leaves ÷ voxels, such as 0.24")
    parser.add_argument(
        "--scout_footprint", type=float, metavar="F", help="the voxels of octree's coarse U-Net ÷ the scan's"
    )
    parser.add_argument("--fvd", type=int, metavar="N", help="channels of the network's first level")
    parser.add_argument("--batch_size", type=int, metavar="N")
    parser.add_argument(
        "--whole_scans",
        action="store_true",
        default=None,
        help="use no locator, even if the structures lie close together",
    )
    parser.add_argument("--preset", metavar="NAME", help="a built-in preset, or a JSON file of options")
    parser.add_argument("-pl", dest="planner", help="default: octnnunetPlanner")
    parser.add_argument(
        "-overwrite_plans_name",
        dest="plans",
        default=PLANS,
        metavar="NAME",
        help="for training's -p (default: %(default)s)",
    )
    parser.add_argument("--no_pp", dest="preprocess", action="store_false", help="only plan; training makes the caches")
    parser.add_argument("--replan", action="store_true", help="plan anew, though the dataset has only gained cases")
    parser.add_argument("--verify_dataset_integrity", action="store_true", help="always done")
    add_workers(parser, several=True)
    add_device(parser)
    return parser


def _size(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def _step_cost(estimate: Estimate | None) -> str:
    return f"{estimate.memory_gb:.1f} GB, {estimate.step_seconds:.2f} s" if estimate else ""


def _fold_time(configuration: Configuration) -> str:
    recipe = configuration.recipe
    if not configuration.estimate or not recipe.steps_per_epoch:
        return ""
    seconds = recipe.epochs * recipe.steps_per_epoch * configuration.estimate.step_seconds
    return f"{seconds / 60:.0f} min"


def _print_candidates(plan: Plan) -> None:
    unit = UNITS[plan.preprocessing.normalisation[0].scheme]
    title = f"Candidates for octree_tau in {plan.memory_budget_gb:g} GB on {plan.device}, with the cost of a step"
    header = ["footprint", "FVD", f"τ ({unit})", "Dice kept by τ", "octree_tau", "downsampled", "its input"]
    rows = [
        [
            f"{candidate.footprint:.1%}",
            candidate.fvd,
            f"{candidate.tau:.3g}",
            f"{candidate.restored_dice:.3f}",
            _step_cost(candidate.octree),
            _step_cost(candidate.downsampled),
            _size(candidate.downsampled_size),
        ]
        for candidate in plan.candidates
    ]
    print_table(title, header, rows)


def _print_configurations(plan: Plan) -> None:
    spacing = plan.preprocessing.sampling.spacing
    header = ["name", "voxels (mm)", "FVD", "levels", "patch", "batch", "footprint", "step", "fold"]
    rows = [
        [
            name,
            "×".join(f"{mm:.2g}" for mm in map(operator.mul, spacing, configuration.downsampling, strict=True)),
            configuration.architecture.fvd,
            configuration.architecture.levels,
            _size(configuration.to_network_grid().patch_size),
            configuration.batch_size,
            f"{configuration.footprint:.1%}" if configuration.footprint < 1 else "",
            _step_cost(configuration.estimate),
            _fold_time(configuration),
        ]
        for name, configuration in plan.configurations.items()
    ]
    print_table("Configurations", header, rows)


def print_plan(plan: Plan) -> None:
    """Print the candidates that the planner weighed, the configurations that it chose, and its reasons."""
    if plan.candidates:
        _print_candidates(plan)
    _print_configurations(plan)
    for reason in plan.reasons:
        print(f"- {reason}")


def main(argv: Sequence[str] | None = None) -> None:
    """Run `octnnunet_plan_and_preprocess` with these arguments, or by default with those of the process."""
    arguments = parse_arguments(_parser(), argv)
    del arguments.verify_dataset_integrity
    if arguments.workers:
        arguments.workers = min(arguments.workers)  # nnU-Net takes a number for each configuration
    with reporting():
        resolve_lazy_imports(globals())
        plan = plan_and_preprocess(**vars(arguments))
        print_plan(plan)
        print(f"Recommended: {plan.recommended}")
        folders = Folders.from_environment()
        print(f"Plan: {folders.plan_file(plan.dataset, arguments.plans)}")
        plan_option = repeat_trainer_and_plan(plans=arguments.plans)
        print(
            f"Next: octnnunet_train {plan.dataset} {plan.recommended} 0{plan_option}, "
            f"or for every configuration and fold: octnnunet_study -d {plan.dataset}{plan_option}"
        )
        for name in plan.models:
            model = folders.model_folder(plan.dataset, name, plans=arguments.plans)
            folds = [path.parent.name.removeprefix("fold_") for path in sorted(model.glob(f"fold_*/{FINAL}"))]
            if folds:
                command = f"octnnunet_train {plan.dataset} {name} {'cv' if folds[1:] else folds[0]}{plan_option}"
                print(f"To train on from the earlier weights: {command} --retrain")
