"""Counts a step's traffic with a stand-in for a GPU: torch_traffic.py WIDTH shards|own JOB

It prints the counts for the third step, as copies of the weights.
"""

import json
import sys

import pawl.torch
from bench.counting_card import CountingCard
from bench.torch_gpt import Training
from pawl.torch import _card

TOKENS = 4


def main() -> dict[str, float]:
    _, width, updater, job = sys.argv
    training, card = Training(int(width), TOKENS), CountingCard()
    _card.card_of = lambda tensor: card  # type: ignore[assignment,return-value]
    optimizer = training.optimizer if updater == "own" else None
    counts = {}
    with pawl.torch.join(training.model, samples=64, job=job, optimizer=optimizer) as run:
        for task in run:
            task.push_backward(training.model(training.text(task.step, task.slice)))
            counts[task.step] = card.uploaded_bytes, card.downloaded_bytes
    weights = sum(parameter.nbytes for parameter in training.model.parameters())
    up, down = (
        (after - before) / weights for before, after in zip(counts[1], counts[2], strict=True)
    )
    return {"up": up, "down": down, "waits": card.synchronizations_in_backward}


if __name__ == "__main__":
    print(json.dumps(main()))
