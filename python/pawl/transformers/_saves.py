"""The folders output_dir/checkpoint-N, and the best weights."""

import copy
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, rotate_checkpoints

from pawl.transformers._attributes import replaced

# A file with the id of the run that wrote the folder.
MARK = "written_by_pawl"
_DRAFT = "_pawl-draft-"
# Those of an earlier model could be loaded in place of the new ones.
_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")


def folder_of(args: Any, step: int) -> Path:
    return Path(args.output_dir, f"{PREFIX_CHECKPOINT_DIR}-{step}")


def run_id(run_dir: Path) -> str:
    """Empty on a host that does not see the run folder."""
    file = run_dir / "id"
    return file.read_text() if file.exists() else ""


def _keep_other_files(old: Path, new: Path) -> None:
    """The stock Trainer writes into the folder, where a callback may have put files before."""
    for path in old.iterdir():
        if not (new / path.name).exists() and not _WEIGHTS.fullmatch(path.name):
            if path.is_dir() and not path.is_symlink():
                shutil.copytree(path, new / path.name, symlinks=True)
            else:
                shutil.copy2(path, new, follow_symlinks=False)


def write_checkpoint(trainer: Any, save: Callable[[], None], run: str) -> None:
    """`save` is the stock method. A worker that dies in it leaves no partial checkpoint-N."""
    args = trainer.args
    target = folder_of(args, trainer.state.global_step)
    target.parent.mkdir(parents=True, exist_ok=True)
    for abandoned in target.parent.glob(_DRAFT + "*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    state = copy.copy(trainer.state)
    state.stateful_callbacks = copy.deepcopy(state.stateful_callbacks)
    with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=target.parent) as draft:
        with replaced(trainer, state=state, _get_output_dir=lambda trial: draft):
            save()
        written = Path(draft, target.name)
        (written / MARK).write_text(run)
        if state.best_model_checkpoint == str(written):
            state.best_model_checkpoint = str(target)
            state.save_to_json(str(written / "trainer_state.json"))
        if target.exists():
            _keep_other_files(target, written)
            target.rename(Path(draft, "replaced"))
        written.rename(target)
    rotate_checkpoints(
        str(target.parent), args.save_total_limit, state.best_model_checkpoint, use_mtime=True
    )


class Best:
    """The weights that `load_best_model_at_end` loads. They are in the run's state, since a worker
    may not see the folder that another wrote."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._step: int | None = None
        self._weights: dict[str, Tensor] = {}
        # A parameter that a callback freezes for a while may change after the best step.
        self._trained = {id(it) for it in trainer.model.parameters() if it.requires_grad}

    def note_save(self) -> None:
        """As for the stock Trainer, the best model is one that was evaluated and also saved."""
        trainer = self._trainer
        if trainer.state.best_global_step != trainer.state.global_step:
            return
        self._set_step(trainer.state.global_step)
        if trainer.args.load_best_model_at_end:
            changing = {
                id(tensor): (name, tensor)
                for name, tensor in trainer.model.state_dict(keep_vars=True).items()
                if id(tensor) in self._trained
                or tensor.requires_grad
                or not isinstance(tensor, nn.Parameter)
            }
            self._weights = {k: v.detach().to("cpu", copy=True) for k, v in changing.values()}

    @torch.no_grad()
    def load(self) -> None:
        tensors = self._trainer.model.state_dict(keep_vars=True)
        for name, values in self._weights.items():
            tensors[name].copy_(values)

    def state_dict(self) -> dict[str, Any]:
        return {"step": self._step, "weights": self._weights}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._set_step(saved["step"])
        self._weights = saved["weights"]

    def _set_step(self, step: int | None) -> None:
        self._step = step
        folder = None if step is None else str(folder_of(self._trainer.args, step))
        self._trainer.state.best_model_checkpoint = folder
