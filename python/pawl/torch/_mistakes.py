"""Warns of a loop that runs without an error, and does not train as its author means it to."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from torch import Tensor, nn

from pawl._errors import warn
from pawl._native import Role
from pawl.torch._model import Entry, plain_name
from pawl.torch._outsiders import Outsiders
from pawl.torch._structure import Structure, Unkept

_WEIGHT_UNDONE = (
    "the script changed {} after joining, and the run undoes that; move optimizer.step(), a clamp "
    "or any other change of the weights into join's update=, or else remove optimizer.step(), and "
    "put its settings in the job's [optimizer]. Load or initialise weights before joining, and "
    "send local steps with push_delta"
)
_BUFFER_UNDONE = (
    "the script changed {} outside a task, and the run undoes that; change it before joining, "
    "before the task's push, or in join's update="
)
_FROZEN_UNDONE = (
    "the script changed frozen tensor {}, which goes back to the run's values; change it before "
    "joining, or make it a buffer, whose changes the run keeps. A weight average belongs outside "
    "the joined model, in join's update= and state="
)
_ADDED = "{} was added after join, and is not trained or saved; build the model first"
_MOVED = (
    "{} was removed or moved after join, and the run saves what was there at the join; build the "
    "model first"
)
_LATE_GRADIENT = (
    "the gradient of {} changed after the push, which is too late to count; to clip, set "
    "train.clip_norm in the job, or do it in join's update="
)
_UNTIED = "{} was untied after join, and the run keeps it tied; untie it before joining"
_UNKEPT = (
    "{} changes from task to task, and is not in the state_dict, so each worker has its own and "
    "no checkpoint has it; unless it is scratch space, register it as a persistent buffer"
)
_OUTSIDE = (
    "{} got a gradient, and is not a parameter of the model that joined, so the run does not "
    "train it; join an nn.ModuleDict of all that is trained, or give it requires_grad_(False)"
)
_EVAL_MODE = (
    "{} is trained in eval mode, so without its dropout or batch statistics; call model.train(), "
    "since from_pretrained() returns a model in eval mode"
)

_is_training = operator.attrgetter("training")


def _differs_in_training(module: nn.Module) -> bool:
    if isinstance(module, nn.modules.batchnorm._BatchNorm):
        return module.track_running_stats
    is_dropout = isinstance(module, nn.modules.dropout._DropoutNd)
    rate = getattr(module, "p" if is_dropout else "dropout", 0)
    return isinstance(rate, float) and rate > 0


def _left_in_eval_mode(module: nn.Module, path: str = "") -> Iterator[tuple[str, nn.Module]]:
    """A lone layer, or a part that is frozen, is taken to be in eval mode on purpose."""
    if module.training:
        for name, child in module.named_children():
            yield from _left_in_eval_mode(child, f"{path}.{name}" if path else name)
    elif any(module.children()) and any(p.requires_grad for p in module.parameters()):
        for name, layer in module.named_modules(prefix=path):
            if not layer.training and _differs_in_training(layer):
                yield plain_name(name) or "the model", layer


class Mistakes:
    """Each sign has a rightful cause too, so none is an error. A tensor is named once for each."""

    def __init__(self, model: nn.Module, entries: list[Entry]) -> None:
        self._model = model
        self._structure = Structure(model, entries)
        self._unkept = Unkept(model)
        self._outsiders = Outsiders(model)
        self._modes: list[bool] = []
        self._in_eval_mode: list[tuple[str, nn.Module]] = []  # When the task began.
        self._first = True
        self._watched = True  # The task in hand.
        # The first push's gradients, each with torch's count of its changes.
        self._pushed: list[tuple[str, Tensor, int]] = []
        self._told: defaultdict[str, set[str]] = defaultdict(set)

    @property
    def leftover(self) -> str | None:
        return self._unkept.leftover

    def note_structure(self) -> bool:
        """Returns whether it has changed."""
        if not self._structure.changed():
            return False
        added, moved = self._structure.added_and_moved()
        self._tell(_ADDED, added)
        self._tell(_MOVED, moved)
        self._tell(_UNTIED, self._structure.untied())
        return True

    def note_undone(self, entries: list[Entry]) -> None:
        if entries:
            self._tell(_WEIGHT_UNDONE, [e.names[0] for e in entries if e.role == Role.TRAINED])
            self._tell(_BUFFER_UNDONE, [e.names[0] for e in entries if e.role != Role.TRAINED])

    def note_frozen_undone(self, names: list[str]) -> None:
        self._tell(_FROZEN_UNDONE, names)

    def begin_task(self, *, watched: bool) -> None:
        self._outsiders.begin()
        self._watched = watched
        if not watched:
            return
        modes = list(map(_is_training, self._structure.modules))
        if modes != self._modes:
            self._modes, self._in_eval_mode = modes, list(_left_in_eval_mode(self._model))

    def end_task(self) -> None:
        pushed, self._pushed = self._pushed, []
        changed = [
            name for name, g, version in pushed if g._version != version and g.to_dense().any()
        ]
        self._tell(_LATE_GRADIENT, changed)

    def note_gradients(self) -> None:
        if self._first:
            named = ((plain_name(name), p.grad) for name, p in self._model.named_parameters())
            self._pushed = [(name, g, g._version) for name, g in named if g is not None]
        if self._first and not self._pushed:
            warn(
                "the model that joined has no gradient, so this push trains nothing; unless you "
                "mean that, call loss.backward() before the push, and no zero_grad() in between"
            )
        self._note_push()

    def note_delta(self, deltas: list[Tensor]) -> None:
        if self._first and not any(delta.any() for delta in deltas):
            warn(
                "no weight has changed, so this push_delta trains nothing; take optimizer steps "
                "before it, or send the gradients with push"
            )
        self._note_push()

    def end(self) -> None:
        self._tell(_OUTSIDE, self._outsiders.take(last=True), str)

    def close(self) -> None:
        self._outsiders.close()

    def _note_push(self) -> None:
        self._first = False
        self._tell(_OUTSIDE, self._outsiders.take(), str)
        if self._watched:
            self._tell(
                _EVAL_MODE, [name for name, layer in self._in_eval_mode if not layer.training]
            )
            self._tell(_UNKEPT, self._unkept.changed())

    def _tell(self, message: str, names: Sequence[str], show: Callable[[str], str] = repr) -> None:
        if not names or not (new := [name for name in names if name not in self._told[message]]):
            return
        self._told[message].update(new)
        first, *others = map(show, new)
        if len(others) > 3:
            rest = f"{others[0]}, {others[1]} and {len(others) - 2} more"
        else:
            rest = ", ".join(others)
        warn(message.format(first) + (f". The same goes for {rest}" if others else ""))
