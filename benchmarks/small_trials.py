"""Times whole trials under `auto` and `loop`, and the share that the check of batching takes.

    python benchmarks/small_trials.py [TRACK ...] [--repeats 3]

Times are CPU seconds of one process, without its imports.
"""

import argparse
import statistics
import time
from unittest import mock

import fairtrial as ft
from fairtrial.training.batched import check

DESIGNS = {
    "2 seeds": ({"seeds": 2}, {}),
    "4 seeds": ({"seeds": 4}, {}),
    "5 seeds": ({"seeds": 5}, {}),
    "8 seeds": ({"seeds": 8}, {}),
    "8 seeds, untuned": ({"seeds": 8}, {"lr": 0.003}),
    "12 seeds, untuned": ({"seeds": 12}, {"lr": 0.003}),
    "adaptive": ({"tuning": "adaptive"}, {}),
}


def seconds(track, space, **options):
    idea = ft.Arm(space={"weight_decay": 0.01}, off={"weight_decay": 0.0})
    trial = ft.Trial(track=track, baseline=ft.Arm(space=space or None), idea=idea)
    started = time.process_time()
    ft.run(trial, workers=1, progress=False, **options)
    return time.process_time() - started


def share_of_checks():
    """The checks' time over the rest's, in the default trial on `tabular`."""
    spent, original = [], check.checked_layout

    def timed(*arguments):
        started = time.process_time()
        result = original(*arguments)
        spent.append(time.process_time() - started)
        return result

    with mock.patch.object(check, "checked_layout", timed):
        total = seconds("tabular", {})
    return sum(spent) / (total - sum(spent)), total


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tracks", nargs="*", default=["tabular", "vision"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--checks-only", action="store_true")
    options = parser.parse_args()
    seconds("tabular", {"lr": 0.003, "epochs": 1}, seeds=2, engine="batched")  # for the imports
    shares, totals = zip(*(share_of_checks() for _ in range(options.repeats)), strict=True)
    share, total = statistics.median(shares), statistics.median(totals)
    print(
        f"The checks add {share:.1%} to the default trial on tabular ({total:.2f} s).", flush=True
    )
    for track in () if options.checks_only else options.tracks:
        for name, (design, space) in DESIGNS.items():
            ratios = [
                seconds(track, space, engine="loop", **design) / seconds(track, space, **design)
                for _ in range(options.repeats)
            ]
            print(
                f"{track:10}{name:18}auto is {statistics.median(ratios):.2f}x the loop", flush=True
            )


if __name__ == "__main__":
    main()
