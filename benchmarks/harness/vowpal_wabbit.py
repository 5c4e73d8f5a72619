"""Vowpal Wabbit on criteo-wide. It trains from its own text format, and the conversion is not timed."""

# mypy: disable-error-code="import-not-found"
import fileinput
import math
import tempfile
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import vowpalwabbit
from peer import Summary, area_under_curve, parse_arguments
from workloads import WORKLOADS

# Naming --adaptive alone turns off the slower default updates. A long queue spares the parser's thread its waits.
LEARNER = (
    "--bit_precision 24 --loss_function logistic --adaptive --learning_rate 0.05 --example_queue_limit 4096"
)


def convert(sources: list[Path], target: Path, numbers: int) -> None:
    """All features go into one namespace, with short names, which it parses fastest."""
    with target.open("w") as out, fileinput.input(sources) as lines:
        for line in lines:
            label, *cells = line.rstrip("\n").split("\t")
            counts = [(i, int(cell)) for i, cell in enumerate(cells[:numbers]) if cell not in ("", "0")]
            words = [f"{i}:{math.log1p(count):.3g}" for i, count in counts]
            words += [letter + cell for letter, cell in zip(ascii_lowercase, cells[numbers:])]
            out.write(f"{2 * int(label) - 1} | {' '.join(words)}\n")


def main() -> None:
    arguments = parse_arguments(__doc__)
    if arguments.workload != "criteo-wide":
        raise SystemExit("Vowpal Wabbit is a peer for criteo-wide only")
    with tempfile.TemporaryDirectory(dir=arguments.train_files[0].parent) as folder:
        train, test, model, scores = (Path(folder, name) for name in ("train", "test", "model", "scores"))
        train.touch()
        # Given a file without --data, it leaves the pass to run_parser.
        learner = vowpalwabbit.Workspace(arg_list=[*LEARNER.split(), "--quiet", "-f", str(model), str(train)])
        summary = Summary()
        for sources, target in ((arguments.train_files, train), (arguments.eval_files, test)):
            convert(sources, target, WORKLOADS[arguments.workload].data.numbers)
        summary.restart_clock()
        learner.run_parser()
        summary.end_training(round(learner.get_weighted_examples()))
        learner.finish()

        scoring = ["--quiet", "--testonly", "-i", model, "--data", test, "--predictions", scores]
        vowpalwabbit.Workspace(arg_list=list(map(str, scoring))).finish()
        labels = np.loadtxt(test, np.float32, usecols=0)
        summary.print(area_under_curve(labels, np.loadtxt(scores, np.float32)))


if __name__ == "__main__":
    main()
