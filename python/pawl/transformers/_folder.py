"""The run folder of a Trainer outside `pawl run`, and what `resume_from_checkpoint` may name."""

import contextlib
import fcntl
import shutil
from collections.abc import Iterator
from pathlib import Path

from transformers.trainer_utils import get_last_checkpoint

from pawl._checkpoint import StrPath, resolve
from pawl._errors import Error, InputError
from pawl._job import Job
from pawl.transformers._saves import MARK, run_id


def _local_run(output_dir: str) -> Path:
    """push_to_hub() uploads all of output_dir but checkpoint-N and the names that start with _."""
    return Path(output_dir, "_pawl", "run")


def refuse_upload_of_run(output_dir: str) -> None:
    run, output = Path(Job(None)["run.dir"]).resolve(), Path(output_dir).resolve()
    if run.is_relative_to(output) and not str(run.relative_to(output)).startswith("_"):
        raise InputError(
            f"push_to_hub() uploads {output}, and so would upload the run folder {run} with its "
            "secret; move run.dir out of output_dir, or call model.push_to_hub()"
        )


def refuse_other_start(output_dir: str, resume: bool | StrPath, *, local: bool) -> None:
    """A run resumes from its own newest checkpoint, which is on the way from any checkpoint-N that
    it wrote. Under `pawl run` it may write another while this worker starts, but a local script
    that names an earlier one means to go back."""
    last = (Path(output_dir).is_dir() and get_last_checkpoint(output_dir)) or ""
    if resume is True and (not last or (local and Path(last, MARK).exists())):
        return
    folder = Path(last if isinstance(resume, bool) else resume).resolve()
    run = _local_run(output_dir) if local else Path(Job(None)["run.dir"])
    if not local and last and not folder.exists() and folder.parent == Path(output_dir).resolve():
        folder = Path(last)  # The run went on, and save_total_limit has removed that one.
    ours = (folder / MARK).exists() and (folder / MARK).read_text() == run_id(run)
    if not ours or (local and folder != Path(last).resolve()):
        raise InputError(
            f"resume_from_checkpoint names {folder}, and the run in {run} resumes only from the "
            "last checkpoint that it wrote; to start from other weights, load them into the model"
        )


@contextlib.contextmanager
def local_job(output_dir: str, *, resume: bool) -> Iterator[Path]:
    """Gives the job file. A run that is not resumed moves aside, and is kept until the next is."""
    run = _local_run(output_dir)
    run.parent.mkdir(parents=True, exist_ok=True)
    job, previous = run.with_name("job.toml"), run.with_name("previous")
    with job.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another Trainer is training into {output_dir}") from None
        try:
            job.write_text(f'run.dir = "{run.name}"\n')
            if resume:
                _require_checkpoint(run, previous)
            elif previous.exists() and _is_untrained(run):
                shutil.rmtree(run, ignore_errors=True)
            elif run.exists():
                shutil.rmtree(previous, ignore_errors=True)
                run.rename(previous)
            yield job
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # A loader's forked process may have the file too.


def _is_untrained(run: Path) -> bool:
    return all(path.name == "step-0" for path in run.glob("checkpoints/*"))


def _require_checkpoint(run: Path, previous: Path) -> None:
    if previous.exists() and _is_untrained(run):
        raise InputError(
            f"resume_from_checkpoint has nothing to resume, as the run in {run} saved no step; to "
            f"resume the one before it, remove that folder and move {previous} there"
        )
    try:
        resolve(run)
    except Error as error:
        raise InputError(f"resume_from_checkpoint has nothing to resume: {error}") from None
