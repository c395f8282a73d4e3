"""The losses, the hook and the probe that the trial's arms are made of."""

import torch
from torch import Tensor

import fairtrial as ft
from fairtrial.ideas.gains import PROBE_EXAMPLES
from fairtrial.ideas.shared_private_coupling.experts import CoupledExperts

Batch = tuple[Tensor, Tensor]

REFIT_PERIOD = 25
_WARM_UP = 50


def independent_loss(run: ft.Run, batch: Batch) -> Tensor:
    x, y = batch
    return _mean_expert_loss(run, run.model(x, per_expert=True).outputs, y)


def single_loss(run: ft.Run, batch: Batch) -> Tensor:
    x, y = batch
    return run.criterion(run.model(x), y)


def coupled_loss(run: ft.Run, batch: Batch) -> Tensor:
    """The mean expert loss plus λD, or with `cfg["penalty"]` a control's stand-in for D."""
    (x, y), cfg, coupling = batch, run.cfg, _experts(run).coupling
    outputs, h = run.model(x, per_expert=True)
    loss, strength = _mean_expert_loss(run, outputs, y), cfg["coupling"]
    # A strength from a log range arrives as a tensor when runs are batched, and is never zero.
    is_penalised = isinstance(strength, Tensor) or strength != 0
    if is_penalised and cfg.get("unlabelled"):
        unlabelled = run.take(cfg["unlabelled"], "unlabelled", exact=True).x
        h = run.model(unlabelled, per_expert=True).representations
    if cfg["basis"] == "learned" and (is_penalised or coupling.consensus):
        coupling.observe(h)
    if not is_penalised:
        return loss
    if cfg.get("penalty") == "shuffled":
        rng = run.rng("shuffle")
        h = torch.stack([each[torch.randperm(len(each), generator=rng)] for each in h])
    is_isotropic = cfg.get("penalty") == "isotropic"
    penalty = (h - h.mean(0)).square().mean() if is_isotropic else coupling.disagreement(h)
    total: Tensor = loss + strength * penalty
    return total


def refit_basis(run: ft.Run) -> None:
    coupling = _experts(run).coupling
    if run.steps >= _WARM_UP and coupling.observed_count:
        coupling.refit()
    else:
        coupling.forget()


@torch.no_grad()
def disagreement_and_variance(run: ft.Run, *, refit: bool) -> dict[str, float]:
    """D and V on validation data.

    A learned basis lowers D by choosing where to look, so with `refit` every arm gets one.
    """
    model = _experts(run)
    coupling = model.coupling
    if refit:
        x, _ = run.take(PROBE_EXAMPLES, "unlabelled" if model.views else "train")
        coupling.forget()
        coupling.observe(model(x, per_expert=True).representations)
        coupling.refit()
    h = coupling(model(run.take(PROBE_EXAMPLES, "val").x, per_expert=True).representations)
    return {
        "shared_disagreement": float(coupling.disagreement(h)),
        "private_variance": float(coupling.private_variance(h)),
    }


def _mean_expert_loss(run: ft.Run, outputs: Tensor, targets: Tensor) -> Tensor:
    if _experts(run).views:
        return run.criterion(torch.cat(outputs.unbind(), -1), targets)
    return torch.stack([run.criterion(each, targets) for each in outputs]).mean()


def _experts(run: ft.Run) -> CoupledExperts:
    if not isinstance(run.model, CoupledExperts):
        raise ft.InputError(
            f"Shared-private coupling compares CoupledExperts, not a {type(run.model).__name__}."
        )
    return run.model
