"""Changes attributes of the stock Trainer's objects for a while."""

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def replaced(holder: object, **values: Any) -> Iterator[None]:
    """A method that is replaced here comes from the class again afterwards."""
    own = vars(holder)
    before = {name: own[name] for name in values if name in own}
    own.update(values)
    try:
        yield
    finally:
        for name in values:
            del own[name]
        own.update(before)
