"""What pawl_bench zipf does, with FBGEMM.

torch_fbgemm.py IDS_FILE ROWS BATCH FEATURES WIDTH OPTIMIZER LR

It prints the steps' lengths, and the squared norm of the table.
"""

import json
import sys
import time

import numpy as np
import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    SplitTableBatchedEmbeddingBagsCodegen,
)


def main() -> None:
    _, ids_file, *numbers, optimizer, lr = sys.argv
    rows, batch, features, width = map(int, numbers)
    # Each feature has a range of the ids, and here a table.
    ids = torch.from_numpy(np.fromfile(ids_file, np.int64)).view(-1, batch, features) % rows
    tables = SplitTableBatchedEmbeddingBagsCodegen(
        [(rows, width, EmbeddingLocation.HOST, ComputeDevice.CPU)] * features,
        optimizer=EmbOptimType(f"exact_{optimizer.replace('rowwise', 'row_wise')}"),
        learning_rate=float(lr),
        eps=1e-8,
    )
    for table in tables.split_embedding_weights():
        table.zero_()
    offsets = torch.arange(batch * features + 1)
    seconds = []
    for step in ids.transpose(1, 2).flatten(1):
        began = time.perf_counter()
        found = tables(step, offsets)
        # Pawl takes the mean of its two slices.
        found.backward((found.detach() - 1).mul_(0.5))
        seconds.append(time.perf_counter() - began)
    norm = sum(table.double().square().sum().item() for table in tables.split_embedding_weights())
    print(json.dumps({"seconds": seconds, "squared_norm": norm}))


if __name__ == "__main__":
    main()
