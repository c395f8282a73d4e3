"""Times the same training runs with fairtrial and its peers, on the same cores.

    python benchmarks/engine.py [NAME ...] [--runs 256] [--repeats 3] [--device cpu] [--json]

Each contender has one process per core, which trains an equal share of the runs. They take turns
within each repeat, so that their ratios survive a noisy machine. JAX needs the `benchmark` extra.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib.util import find_spec

from speed.commands import seconds_of_each
from speed.contenders import settle_on, timed
from speed.workloads import SEEDS, WORKLOADS

END_TO_END = "end_to_end"
# Rounding differs between contenders, and grows in some runs, but hardly moves the mean.
MEAN_SCORE_TOLERANCE = 0.05


def spread(values):
    return {"median": statistics.median(values), "low": min(values), "high": max(values)}


def shown(figure, form):
    return "{median:{0}} ({low:{0}} to {high:{0}})".format(form, **figure)


def on_all_cores(pools, contender, name, rates, device):
    """The scores in the order of the runs, and the seconds that the slowest core took."""
    ends = [len(rates) * at // len(pools) for at in range(len(pools) + 1)]
    futures = [
        pool.submit(timed, contender, name, rates[ends[at] : ends[at + 1]], device)
        for at, pool in enumerate(pools)
    ]
    scores, seconds = zip(*(future.result() for future in futures), strict=True)
    slowest = {label: max(each[label] for each in seconds) for label in seconds[0]}
    return [score for each in scores for score in each], slowest


def measure(pools, name, options):
    contenders = ["fairtrial", "loop", "floor"]
    if WORKLOADS[name].has_peers:
        contenders[2:2] = ["torch.func", "jax"] if find_spec("optax") else ["torch.func"]
    for contender in contenders:  # untimed, for imports and data
        on_all_cores(pools, contender, name, range(len(pools)), options.device)
    scores, speeds = {}, defaultdict(list)
    for _ in range(options.repeats):
        for contender in contenders:
            rates = range(options.runs // SEEDS)
            found, seconds = on_all_cores(pools, contender, name, rates, options.device)
            for label, taken in seconds.items():
                scores[label] = found
                speeds[label].append(options.runs / taken)
    return {label: summary(label, speeds, scores) for label in speeds}


def summary(label, speeds, scores):
    def ratios(above, below):
        return spread([a / b for a, b in zip(speeds[above], speeds[below], strict=True)])

    row = {
        "runs_per_second": spread(speeds[label]),
        "over_loop": ratios(label, "loop"),
        "fairtrial_over_it": ratios("fairtrial", label),
    }
    if scores[label]:
        mean, expected = statistics.mean(scores[label]), statistics.mean(scores["loop"])
        gaps = [abs(a / b - 1) for a, b in zip(scores[label], scores["loop"], strict=True)]
        row |= {
            "mean_test_score": mean,
            "median_gap_to_loop": statistics.median(gaps),
            "agrees_with_loop": abs(mean / expected - 1) <= MEAN_SCORE_TOLERANCE,
        }
    return row


def print_workload(name, rows):
    print(f"\n{name:21}{'runs a second':25}{'over the loop':24}{'fairtrial over it':24}test score")
    for label, row in rows.items():
        line = f"  {label:19}{shown(row['runs_per_second'], '.1f'):25}"
        line += "".join(
            f"{shown(row[key], '.2f'):24}" for key in ("over_loop", "fairtrial_over_it")
        )
        if "mean_test_score" in row:
            line += f"{row['mean_test_score']:.4g}, median gap {row['median_gap_to_loop']:.0e}"
            line += "" if row["agrees_with_loop"] else ": NOT THE LOOP'S"
        print(line.rstrip(), flush=True)


def measure_commands(repeats):
    timings = [seconds_of_each() for _ in range(repeats)]
    return {
        "seconds": {name: spread([each[name] for each in timings]) for name in timings[0]},
        "trial_over_script": spread([it["fair trial"] / it["v1 script"] for it in timings]),
    }


def print_commands(found):
    print(f"\n{END_TO_END:21}seconds")
    for name, seconds in found["seconds"].items():
        print(f"  {name:19}{shown(seconds, '.2f')}")
    print(f"  {'trial over script':19}{shown(found['trial_over_script'], '.2f')}")


def read_options():
    names = [*WORKLOADS, END_TO_END]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(names)}")
    parser.add_argument("--runs", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"unknown name {unknown.pop()!r}; choose from {', '.join(names)}")
    if options.runs < 1 or options.runs % SEEDS or options.repeats < 1:
        parser.error(f"--runs must be a positive multiple of {SEEDS}, and --repeats at least 1")
    options.names = options.names or names
    return options


def main():
    options = read_options()
    can_pin = hasattr(os, "sched_getaffinity")
    cores = sorted(os.sched_getaffinity(0)) if can_pin else [None] * os.cpu_count()
    cores = cores[: options.runs // SEEDS] if options.device == "cpu" else [None]
    if not find_spec("optax"):
        print("JAX is left out. To time it too: pip install '.[benchmark]'", file=sys.stderr)
    report = {key: vars(options)[key] for key in ("runs", "repeats", "device")}
    report |= {"processes": len(cores), "workloads": {}}
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        pools = [
            stack.enter_context(ProcessPoolExecutor(1, context, settle_on, (core,)))
            for core in cores
        ]
        for name in (name for name in options.names if name != END_TO_END):
            report["workloads"][name] = measure(pools, name, options)
            if not options.json:
                print_workload(name, report["workloads"][name])
    if END_TO_END in options.names:
        report[END_TO_END] = measure_commands(options.repeats)
        if not options.json:
            print_commands(report[END_TO_END])
    if options.json:
        print(json.dumps(report, indent=2))
    rows = [row for rows in report["workloads"].values() for row in rows.values()]
    if not all(row.get("agrees_with_loop", True) for row in rows):
        sys.exit("A contender's scores are not the loop's, so its timing means nothing.")


if __name__ == "__main__":
    main()
