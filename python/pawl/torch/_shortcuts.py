"""What is done to gradients on a GPU, so that fewer bytes leave it. The bits are those that the
client would have made."""

import torch
from torch import Tensor

from pawl import _errors, _native
from pawl.torch._card import Card

# In f32 copies of the model: for gradients and an optimizer's state that may be yet to come.
_SPARE_COPIES = 3

Gradients = dict[int, Tensor]  # By the tensor's index.


def packed(gradient: Tensor, share: float, memory: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient's share as bf16, and the start of the client's memory for it."""
    values = (gradient.float() * share).to(torch.bfloat16).flatten()
    return values, memory.view(-1).view(torch.bfloat16)[: len(values)]


def _add(total: Gradients, other: Gradients) -> None:
    """It leaves `other` as it is, and may share its tensors."""
    for i, values in other.items():
        total[i] = total[i].add_(values) if i in total else values


class SliceSum:
    """Adds the slices of a task along the shards' pairwise tree. For 2^k slices it holds up to
    k + 1 gradients."""

    def __init__(self, client: _native.Client) -> None:
        self._client = client
        self._slices = 0  # That the stack has added.
        self._stack: list[Gradients] = []  # Of ever smaller subtrees.
        self._latest: Gradients | None = None  # Apart, since a refused push may be made again.
        self._copies_that_fit = 0
        self._warned = False

    def fits(self, card: Card) -> bool:
        """Whether the card has room for the task's sums. The client can make them too, and must,
        since a fault may give a worker more slices than it ever had."""
        slices = self._client.slices_in_task
        copies = (slices - 1).bit_length() + 1
        if slices == 1 or copies <= self._copies_that_fit:
            return True
        if card.free_bytes() >= (copies + _SPARE_COPIES) * self._client.all_gradients().nbytes:
            self._copies_that_fit = copies
        elif not self._warned:
            self._warned = True
            _errors.warn(
                f"the GPU has no room to add up {slices} slices, so each is copied to the host; "
                "the result is the same"
            )
        return copies <= self._copies_that_fit

    def clear(self) -> None:
        self._slices, self._stack, self._latest = 0, [], None

    def begin_slice(self) -> None:
        """Before each task, so that the forward pass has the memory that this frees."""
        latest, self._latest = self._latest, None
        if latest is None or self._client.slices_summed == 0:
            return self.clear()
        self._slices += 1
        whole_subtrees = (self._slices & -self._slices).bit_length() - 1
        for _ in range(whole_subtrees):
            _add(latest, self._stack.pop())
        self._stack.append(latest)

    def add(self, gradients: Gradients, share: float) -> Gradients:
        """Returns the task's sum at its last slice, and until then nothing."""
        assert self._slices == self._client.slices_summed
        gradients = {i: values for i, values in gradients.items() if values.numel() > 0}
        last = self._client.withhold(_magnitudes(gradients))
        terms = {i: values.float() * share for i, values in gradients.items()} if share else {}
        if not last:
            self._latest = terms
            return {}
        for part in reversed(self._stack):
            _add(terms, {i: v if i in terms else v.clone() for i, v in part.items()})
        return terms


def _magnitudes(gradients: Gradients) -> dict[int, float]:
    """The largest in each, or NaN."""
    if not gradients:
        return {}
    norms = [torch.linalg.vector_norm(values, torch.inf).float() for values in gradients.values()]
    gathered = torch.stack([norm.to(norms[0].device) for norm in norms])
    return dict(zip(gradients, gathered.tolist(), strict=True))
