"""Time every stage against its peer in the same run, on a CT resampled to several sizes. Needs Linux and 20 GB.

spconv and nnU-Net are timed only with --peers, the Python of an environment that has `nnunetv2`, `openvino`
and `spconv`.
"""

import argparse
from pathlib import Path

from speed import commands, inputs, prediction, stages, steps
from speed.timing import Bench, in_new_process

PARTS = {
    "convolution": stages.convolution,
    "encode": stages.encode,
    "metrics": stages.metrics,
    "preprocess": commands.preprocess,
    "step": steps.compare,
    "predict": prediction.predict,
    "start": commands.start,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("work", type=Path, help="a scratch folder")
    parser.add_argument("--peers", type=Path, metavar="PYTHON")
    parser.add_argument("--sizes", nargs="+", choices=inputs.SHAPES, default=list(inputs.SHAPES))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    print("| Input | Work | Ours | Peer | Ratio |\n|---|---|---|---|---|", flush=True)
    for size in args.sizes:
        bench = Bench(args.work.absolute() / size, inputs.SHAPES[size], args.peers and args.peers.absolute())
        in_new_process(inputs.write_dataset, args.scan, args.labels, bench)
        for part in args.parts:
            if part != "start" or size == args.sizes[0]:
                in_new_process(PARTS[part], bench)


if __name__ == "__main__":
    main()
