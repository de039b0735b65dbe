"""A sparse table that pools bags of rows."""

import numbers

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from pawl._errors import InputError, wrong_type
from pawl._tables import DEFAULT_INIT_SCALE
from pawl.torch._bags import count_faults, flatten_bags
from pawl.torch._embedding import Embedding
from pawl.torch._tracing import outside_graphs, require_no_tracer


class EmbeddingBag(Embedding):
    """A table as Embedding is, and called as nn.EmbeddingBag is. An empty bag gives zeros.

    Args:
        dim: The number of values in a row.
        mode: "sum", "mean" or "max". An id that has no row takes part, as zeros.
        include_last_offset: The offsets end with the number of ids.
        padding_idx: An id that is left out of every bag, and never gets a row. It is any int64,
            and -1 means the id -1.
        init_scale: A new row is uniform within this of zero, given run.seed and its id.
    """

    def __init__(
        self,
        dim: int,
        mode: str = "mean",
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        init_scale: float = DEFAULT_INIT_SCALE,
    ) -> None:
        super().__init__(dim, init_scale=init_scale)
        if mode not in ("sum", "mean", "max"):
            raise InputError(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")
        if padding_idx is not None and not (
            isinstance(padding_idx, numbers.Integral) and -(1 << 63) <= padding_idx < 1 << 63
        ):
            raise InputError(f"padding_idx must be an id that fits int64, not {padding_idx!r}")
        self.mode = mode
        self.include_last_offset = bool(include_last_offset)
        self.padding_idx = None if padding_idx is None else int(padding_idx)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """Shaped (bags, dim). A bag is a row of a matrix, or starts at an offset into a vector."""
        return outside_graphs(self._pool)(input, offsets, per_sample_weights)

    def extra_repr(self) -> str:
        return (
            f"{super().extra_repr()}, mode={self.mode!r}, "
            f"include_last_offset={self.include_last_offset}, padding_idx={self.padding_idx}"
        )

    def _pool(self, ids: Tensor, offsets: Tensor | None, weights: Tensor | None) -> Tensor:
        require_no_tracer(ids, offsets, weights, self._proxy)
        for name, value in ("offsets", offsets), ("per_sample_weights", weights):
            if not isinstance(value, Tensor | None):
                raise wrong_type(name, "a tensor", value)
        self._require_ids(ids)
        ids, bounds, weights = flatten_bags(
            ids, offsets, weights, self.mode, self.include_last_offset
        )
        if len(bounds) == 0 or count_faults(ids, bounds) > 0:
            end = "end at" if self.include_last_offset else "not pass"
            raise InputError(
                f"offsets must start at 0, never fall, and {end} the number of ids, {len(ids)}"
            )
        if self.padding_idx is not None:
            # Before the lookup, or the padding would count as a use and get a row.
            kept = ids.long() != self.padding_idx
            ids, bounds = ids[kept], pad(kept.cumsum(0), (1, 0)).to(bounds.device)[bounds]
            weights = None if weights is None else weights[kept.to(weights.device)]
        rows = self._lookup(ids)
        return embedding_bag(
            torch.arange(len(rows), device=rows.device),
            rows,
            bounds[:-1].to(rows.device),
            mode=self.mode,
            per_sample_weights=None if weights is None else weights.to(rows),
        )
