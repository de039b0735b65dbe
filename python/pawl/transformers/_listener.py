"""Has the reporters hear the journal, on the one worker that gets the run's events.

An event says up to which moment to report. The next listener gets the first event that this one
has not finished, and takes everything before that event as reported.
"""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import transformers

from pawl._errors import InputError
from pawl.transformers._callbacks import Journal, Router, moment_of
from pawl.transformers._plan import Plan
from pawl.transformers._trackers import open_trackers


class Listener:
    def __init__(
        self,
        trainer: Any,
        router: Router,
        journal: Journal,
        plan: Plan,
        require_save: Callable[[int], bool],
    ) -> None:
        """`require_save` says whether that step's checkpoint-N is there to be reported."""
        self._trainer = trainer
        self._router = router
        self._journal = journal
        self._plan = plan
        self._every = plan.steps_between_events()
        self._require_save = require_save
        self._reported = 0  # A moment. It stays through a rollback, so that nothing is repeated.
        self._opened = False

    def hear(self, event: dict[str, Any], run_dir: Path) -> None:
        kind = event["event"]
        if kind not in ("step", "step_skipped", "eval"):
            return
        steps = event["step"] + (kind == "step_skipped")
        moment = moment_of(steps, evaluated=kind == "eval")
        if kind == "eval" or steps % self._every == 0:
            self._report(self._event_before(moment), moment, run_dir)

    def finish(self, run_dir: Path) -> None:
        """Reports the steps after the last event."""
        moment = self._journal.moment
        self._report(self._event_before(moment + 1), moment, run_dir)

    def _event_before(self, moment: int) -> int:
        for earlier in range(moment - 1, 0, -1):
            steps, evaluated = divmod(earlier, 2)
            if steps and (
                self._plan.evaluates_at(steps) if evaluated else steps % self._every == 0
            ):
                return earlier
        return 0

    def _report(self, after: int, until: int, run_dir: Path) -> None:
        # An event from before a rollback may be ahead of this replica.
        until = min(until, self._journal.moment)
        after = max(self._reported, min(after, until))
        if not self._opened:
            self._opened = True
            open_trackers(self._router.reporters(), run_dir, lambda: self._tell("on_train_begin"))
        for entry in self._journal.between(after, until):
            if entry.event != "on_save" or self._require_save(entry.step):
                view = {"global_step": entry.step, "epoch": entry.epoch}
                self._tell(entry.event, view, **entry.arguments)
        if until > self._reported:
            self._tell("on_step_end", {"global_step": until // 2})
            self._reported = until

    def _tell(self, event: str, view: dict[str, Any] | None = None, **arguments: Any) -> None:
        state = copy.copy(self._trainer.state)
        vars(state).update(view or {}, is_world_process_zero=True, is_local_process_zero=True)
        for reporter in self._router.reporters():
            context = self._trainer.args, state, transformers.TrainerControl()
            control = self._router.call([reporter], event, *context, **arguments)
            if control != transformers.TrainerControl():
                raise InputError(
                    f"{type(reporter).__name__} changed `control` in {event}, and a reporter runs "
                    "on one worker; steer the run from a callback of its own"
                )
