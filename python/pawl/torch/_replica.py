"""Carries out a replica's duties on a module and its recipe."""

import threading

import torch
from torch import Tensor

from pawl import _native
from pawl._checkpoint import Checkpoint, as_array
from pawl._errors import InputError
from pawl._native import DutyKind
from pawl.torch._recipe import Recipe
from pawl.torch._replica_sync import ReplicaSync
from pawl.torch._seeds import seed_all
from pawl.torch._state_file import as_tensor

# What a script does in every task of a kind, it does in the first few.
_TASKS_CHECKED = 3
# Numbers such as a learning rate are kept as text, whose length varies from step to step.
_SPARE_STATE_BYTES = 1 << 20


def _state_of(snapshot: _native.Snapshot) -> Tensor:
    return torch.from_numpy(as_array(snapshot.state)).view(torch.uint8)[: snapshot.state_bytes]


class _Room:
    """Memory for a snapshot. A page's first use costs more than copying into it, so a thread
    touches them all while the training goes on."""

    def __init__(self, elements: int, state_bytes: int) -> None:
        self._snapshot = _native.Snapshot(elements, state_bytes + _SPARE_STATE_BYTES)
        self._toucher = threading.Thread(target=self._touch, name="pawl-snapshot")
        self._toucher.start()

    def take(self, state_bytes: int) -> _native.Snapshot | None:
        """None if the state has outgrown it."""
        self._toucher.join()
        return self._snapshot.cut_to(state_bytes)

    def _touch(self) -> None:
        for part in self._snapshot.weights, self._snapshot.state:
            as_array(part).fill(0)


class Replica:
    """Keeps a module and its recipe with the run.

    Attributes:
        loss: During an update, that of its step.
        metrics: Likewise, the means of those that were pushed.
    """

    def __init__(self, sync: ReplicaSync, recipe: Recipe) -> None:
        self.sync = sync
        self.recipe = recipe
        self.loss = 0.0
        self.metrics: dict[str, float] = {}
        self._checks_due = {False: _TASKS_CHECKED, True: _TASKS_CHECKED}  # By Task.evaluation.
        self._prints: dict[str, object] = {}  # Of the state, before a task that is checked.
        self._room: _Room | None = None

    def begin(self, task: _native.Task) -> None:
        self._refuse_changed_state()
        if task.evaluation:
            self.sync.keep_parameters()
        if self._checks_due[task.evaluation] > 0:
            self._checks_due[task.evaluation] -= 1
            self._prints = self.recipe.fingerprints()

    def do(self, duty: _native.Duty) -> _native.Snapshot | None:
        self._refuse_changed_state()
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
            if not duty.snapshot_soon:
                self._room = None
            elif self._room is None:
                self._room = _Room(self.sync.elements, self.recipe.saved().size)
        return None

    def load_state(self, checkpoint: Checkpoint) -> None:
        """Once the model has that checkpoint's weights."""
        if state := checkpoint.state():
            self.recipe.load(as_tensor(state))
        self.sync.settle()

    def _refuse_changed_state(self) -> None:
        before, self._prints = self._prints, {}
        for name, prints in self.recipe.fingerprints().items() if before else ():
            if prints != before[name]:
                raise InputError(
                    f"a task or an evaluation changed state '{name}', so each worker would have "
                    "another; change it only in update= and on_eval=, or put it back in that task"
                )

    def _copy(self) -> _native.Snapshot:
        self.sync.restore()
        state = self.recipe.saved()
        snapshot = self._room.take(state.size) if self._room else None
        self._room = None
        snapshot = snapshot or _native.Snapshot(self.sync.elements, state.size)
        self.sync.save(snapshot.weights)
        state.write(_state_of(snapshot))
        return snapshot

    def _restore(self, snapshot: _native.Snapshot) -> None:
        self.sync.load(snapshot.weights)
        if snapshot.state_bytes > 0:
            self.recipe.load(_state_of(snapshot))
        self.sync.settle()
