"""Directs the scripted worker and the faulty disk. programs/cue.h describes the files."""

from .processes import wait_until


def replace_text(path, text):
    draft = path.with_name(path.name + ".new")
    draft.write_text(text)
    draft.replace(path)


def complete_lines(path):
    """Leaves out a last line that is still being written."""
    return path.read_text().split("\n")[:-1] if path.exists() else []


class Cue:
    def __init__(self, folder, script, fields):
        lines = complete_lines(folder / script)
        self._folder = folder
        self._name = f"{script}{len(lines)}"
        self._line = " ".join(f"{k}={v}" for k, v in {"name": self._name, **fields}.items())
        replace_text(folder / script, "\n".join([*lines, self._line, ""]))

    def hits(self):
        """The process id of each hit so far."""
        lines = complete_lines(self._folder / f"{self._name}.hits")
        return [int(line.split()[0]) for line in lines]

    def wait(self, processes=1):
        """Returns the ids of the first processes to take the cue."""

        def enough():
            pids = list(dict.fromkeys(self.hits()))
            return pids[:processes] if len(pids) >= processes else None

        return wait_until(enough, f"{processes} process(es) at the cue '{self._line}'")

    def tell(self, pid, action):
        """Has one held worker take an action in place of waiting."""
        replace_text(self._folder / f"{self._name}.{pid}", action)

    def release(self):
        (self._folder / f"{self._name}.released").touch()
