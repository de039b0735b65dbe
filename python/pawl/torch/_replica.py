"""Carries out a replica's duties on a module and its recipe."""

import torch
from torch import Tensor

from pawl import _native
from pawl._checkpoint import Checkpoint, as_array
from pawl._native import DutyKind
from pawl.torch._recipe import Recipe
from pawl.torch._replica_sync import ReplicaSync
from pawl.torch._seeds import seed_all
from pawl.torch._state_file import as_tensor


def _state_of(snapshot: _native.Snapshot) -> Tensor:
    return torch.from_numpy(as_array(snapshot.state)).view(torch.uint8)[: snapshot.state_bytes]


class Replica:
    """Attributes:
    loss: During an update, that of its step; and `metrics`, the means of those that were pushed.
    """

    def __init__(self, sync: ReplicaSync, recipe: Recipe) -> None:
        self.sync = sync
        self.recipe = recipe
        self.loss = 0.0
        self.metrics: dict[str, float] = {}

    def do(self, duty: _native.Duty) -> _native.Snapshot | None:
        if duty.kind == DutyKind.SNAPSHOT:
            return self._copy()
        if duty.kind == DutyKind.RESTORE:
            self._restore(duty.snapshot)
        elif duty.kind == DutyKind.EVALUATED:
            with self.sync.changing():
                seed_all(duty.seed, self.sync.accelerated)
                self.recipe.hear(duty.step, duty.evaluation)
        elif not duty.skipped:
            with self.sync.changing():
                self.sync.take_sum(duty)
                self.loss, self.metrics = duty.loss, duty.metrics
                seed_all(duty.seed, self.sync.accelerated)
                self.recipe.update(duty.step)
        return None

    def load_state(self, checkpoint: Checkpoint) -> None:
        """Once the model has that checkpoint's weights."""
        if state := checkpoint.state():
            self.recipe.load(as_tensor(state))
        self.sync.settle()

    def _copy(self) -> _native.Snapshot:
        self.sync.restore()
        state = self.recipe.saved()
        snapshot = _native.Snapshot(self.sync.elements, state.size)
        self.sync.save(snapshot.weights)
        state.write(_state_of(snapshot))
        return snapshot

    def _restore(self, snapshot: _native.Snapshot) -> None:
        self.sync.load(snapshot.weights)
        if snapshot.state_bytes > 0:
            self.recipe.load(_state_of(snapshot))
        self.sync.settle()
