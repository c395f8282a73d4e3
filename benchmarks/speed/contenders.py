"""One core's share of the runs, trained by one contender. This runs in that core's process."""

import os
import time
from functools import cache

import torch

from fairtrial.training.backend import Job
from fairtrial.training.registry import make_backend
from speed import torch_peers
from speed.same_runs import SameRun
from speed.workloads import requests_for, set_up


def settle_on(core):
    if core is not None:
        os.sched_setaffinity(0, {core})
    torch.set_num_threads(1)


def timed(contender, name, rates, device):
    """Each run's test score, and the seconds taken under each label that the contender has."""
    track, arm = set_up(name)
    requests = requests_for(name, rates)
    runs = [SameRun(track, arm, request, device) for request in requests]
    if contender == "floor":
        operations = _operations(name, device) * len(runs)
        return [], {"floor": operations * torch_peers.seconds_per_operation(device)}
    if contender == "jax":
        from speed import jax_peer

        scores, compiling, training = jax_peer.train(name, runs)
        return scores, {"jax": training, "jax with compiling": compiling + training}
    started = time.perf_counter()
    if contender == "fairtrial":
        # A new engine, so that its preflight and its recordings are timed too.
        job = Job(role="baseline", arm=arm, track=track, direction=track.direction, device=device)
        engine, found = make_backend(job), {}
        for pack in engine.pack(requests):
            found |= {
                id(it): record.test for it, record in zip(pack, engine.train(pack), strict=True)
            }
        scores = [found[id(request)] for request in requests]
    elif contender == "loop":
        scores = [torch_peers.plain_loop(run) for run in runs]
    else:
        scores = torch_peers.ensembles(runs)
    return scores, {contender: time.perf_counter() - started}


@cache
def _operations(name, device):
    run = SameRun(*set_up(name), requests_for(name, [0])[0], device)
    return torch_peers.operations_in(run)
