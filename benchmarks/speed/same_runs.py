"""Gives a peer the data, first weights and batches that fairtrial uses, so that scores compare."""

import torch

from fairtrial.core.seeding import stream_seed
from fairtrial.data.objective import Predicted, score
from fairtrial.data.problem import problem_for
from fairtrial.training.loop.state import fresh_model


class SameRun:
    def __init__(self, track, arm, request, device):
        self.cfg, self.seed, self._arm = request.cfg, request.seed, arm
        self.problem, self._device = problem_for(track, request.seed), device
        train, objective = self.problem.sources["train"], self.problem.objective
        self.x, self.y = train.x.to(device), objective.training_targets(train.y).to(device)
        self.held_out = [split.x.to(device) for split in (self.problem.val, self.problem.test)]
        functional = torch.nn.functional
        self.loss = functional.cross_entropy if objective.classifies else functional.mse_loss

    def model(self):
        torch.default_generator.manual_seed(stream_seed(self.seed, "init"))
        model = fresh_model(self._arm, self.problem.spec, self.cfg).to(self._device)
        torch.default_generator.manual_seed(stream_seed(self.seed, "noise", 0))
        return model

    def optimizer(self, model):
        if self._arm.optimizer:
            return self._arm.optimizer(model.parameters(), self.cfg)
        return torch.optim.Adam(model.parameters(), lr=self.cfg["lr"])

    def orders(self):
        """A row for each epoch."""
        rng = torch.Generator().manual_seed(stream_seed(self.seed, "order", "train", 0))
        rows = [torch.randperm(len(self.x), generator=rng) for _ in range(self.cfg["epochs"])]
        return torch.stack(rows).to(self._device)

    def test_score(self, on_val, on_test):
        self._score(on_val, self.problem.val)
        return self._score(on_test, self.problem.test)

    def _score(self, outputs, split):
        objective = self.problem.objective
        batches = [Predicted(outputs.cpu(), split.y)]
        return score(objective, objective.track.main_metric, batches)[objective.track.metric_name]
