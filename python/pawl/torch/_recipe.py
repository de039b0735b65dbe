"""The user's own update, and the state that goes with it."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from pawl._errors import InputError, warn, wrong_type
from pawl.torch._optimizers import loading_in_place, undo_casts
from pawl.torch._recipe_checks import RecipeChecks
from pawl.torch._state_file import StateFile, as_tensor, read_tree
from pawl.torch._switches import Switches

Update = Callable[[int], object]
OnEval = Callable[[int, dict[str, float]], object]

# Beside the user's objects in a saved state. None of theirs can have this name.
_OWN = ""


def _load(name: str, holder: Any, saved: Any) -> None:
    try:
        holder.load_state_dict(saved)
    except (KeyError, ValueError, RuntimeError) as error:
        raise InputError(f"state '{name}' cannot load the run's: {error}") from error
    if isinstance(holder, torch.optim.Optimizer):
        undo_casts(holder, saved)


class Recipe:
    """Calls the user's functions, and saves and loads all that they change beside the weights.

    Attributes:
        stop: Whether the script has asked that the run finish. It is part of the state.
    """

    def __init__(
        self, model: nn.Module, update: Update, on_eval: OnEval | None, state: Mapping[str, Any]
    ) -> None:
        self._model = model
        self._update = update
        self._on_eval = on_eval
        self._state = dict(state)
        self._checks = RecipeChecks(model, state)
        self._switches = Switches(model)
        self._running = False
        self._told_inexact = False
        self.stop = False
        for holder in self._state.values():
            # It makes its scale at the first loss, which a spare worker may never compute.
            if isinstance(holder, torch.amp.GradScaler):
                holder.scale(torch.zeros((), device=self._device()))
        # Loading may add defaults, and the first worker's state must be like those that load it.
        self.load(as_tensor(self.saved().to_bytes()))

    def update(self, step: int) -> None:
        with self._calling("update"):
            self._update(step)

    def hear(self, step: int, metrics: dict[str, float]) -> None:
        if self._on_eval is not None:
            with self._calling("on_eval"):
                self._on_eval(step, metrics)

    def request_stop(self) -> None:
        if not self._running:
            raise InputError(STOP_OUT_OF_PLACE)
        self.stop = True

    def modules(self) -> list[nn.Module]:
        """Those in the state, such as an average of the model."""
        return [holder for holder in self._state.values() if isinstance(holder, nn.Module)]

    def saved(self) -> StateFile:
        tree = {name: holder.state_dict() for name, holder in self._state.items()}
        return StateFile(tree | {_OWN: [self.stop, self._switches.values]})

    def fingerprints(self) -> dict[str, object]:
        return {
            name: StateFile({name: holder.state_dict()}).fingerprints()
            for name, holder in self._state.items()
        }

    def load(self, data: Tensor) -> None:
        tree = read_tree(data, self._device())
        self.stop, switches = tree.pop(_OWN)
        self._switches.load(switches)
        if tree.keys() != self._state.keys():
            raise InputError(
                f"the run's state has {sorted(tree)}, and this worker's has {sorted(self._state)}; "
                "to train on with another state, start a new run with model.init_from"
            )
        with loading_in_place(self._state.values()):
            for name, holder in self._state.items():
                _load(name, holder, tree.pop(name))
        self._checks.note_load()
        if not self._told_inexact and (part := next(self.saved().differences(data), None)):
            self._told_inexact = True
            warn(
                f"load_state_dict() does not give back what state_dict() gave, in '{part}'; a "
                "worker that joins later will differ from the others, and a fault can change the "
                "result"
            )

    @contextlib.contextmanager
    def _calling(self, name: str) -> Iterator[None]:
        self._running = True
        try:
            with self._checks.around(name), self._switches.recording():
                yield
        finally:
            self._running = False

    def _device(self) -> torch.device:
        return next((p.device for p in self._model.parameters()), torch.device("cpu"))


STOP_OUT_OF_PLACE = (
    "run.stop() is for update= and on_eval=, which every worker runs at the same step; with the "
    "shards' optimizer, set train.patience"
)


def make_recipe(
    model: nn.Module,
    update: Update | None,
    optimizer: torch.optim.Optimizer | None,
    on_eval: OnEval | None,
    state: Mapping[str, Any] | None,
) -> Recipe | None:
    """None if the shards are to do the updating."""
    for name, function in ("update", update), ("on_eval", on_eval):
        if function is not None and not callable(function):
            raise wrong_type(name, "a function", function)
    if not isinstance(state, Mapping | None):
        raise wrong_type("state", 'a dict such as {"optimizer": optimizer}', state)
    if isinstance(getattr(update, "__self__", None), torch.optim.Optimizer):
        raise InputError("update= is called with the step's number; pass optimizer= instead")
    holders = dict(state or {})
    if optimizer is not None:
        if update is not None:
            raise InputError(
                "optimizer= is short for an update that steps it; with your own update=, pass "
                'state={"optimizer": optimizer}'
            )
        if not callable(getattr(optimizer, "step", None)):
            raise wrong_type("optimizer", "one optimizer; several need update=", optimizer)
        if holders.setdefault("optimizer", optimizer) is not optimizer:
            raise InputError("state['optimizer'] is another object than optimizer=; rename it")
        if on_eval is None and any(isinstance(it, LRScheduler) for it in holders.values()):
            raise InputError(
                "optimizer= steps only the optimizer, so nothing would step the scheduler in "
                "state=; pass an update= that steps both"
            )

        def update(step: int) -> None:
            optimizer.step()

    if update is None:
        if on_eval is not None or holders:
            raise InputError(
                "state= and on_eval= need update= or optimizer=; with the shards' optimizer, use "
                "train.monitor in the job, or on_event="
            )
        return None
    for name, holder in holders.items():
        if not isinstance(name, str) or name == _OWN:
            raise InputError(f"a name in state must be a string that is not empty, not {name!r}")
        if not all(callable(getattr(holder, m, None)) for m in ("state_dict", "load_state_dict")):
            raise wrong_type(
                f"state['{name}']", "an object with state_dict and load_state_dict", holder
            )
    return Recipe(model, update, on_eval, holders)
