"""Fine-tunes a language model from the Hugging Face hub, and saves it in RUN_DIR/model.

pawl run job.toml     # the whole model
pawl run lora.toml    # an adapter
"""

import argparse
import fcntl
import hashlib
import os
from pathlib import Path

import torch
from language_model import continuation, load_model, load_tokenizer, mean_loss, read_paragraphs
from torch import Tensor

import pawl.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
parser.add_argument("--lora", action="store_true", help="train an adapter, and freeze the rest")
parser.add_argument("--text", type=Path, help="UTF-8, with an empty line between paragraphs")
parser.add_argument("--length", type=int, default=64, help="the most tokens of a paragraph")
parser.add_argument("--prompt", default="A function", help="the start of the sample")
options = parser.parse_args()

# With these, a GPU too gives the same bytes after a fault.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
torch.use_deterministic_algorithms(True)

try:
    paragraphs = read_paragraphs(options.text)
except (OSError, UnicodeError) as error:
    parser.error(f"cannot read {options.text} as UTF-8: {error}")
held_out = paragraphs[::20]
texts = [text for number, text in enumerate(paragraphs) if number % 20]
tokenizer = load_tokenizer(options.model)
model = load_model(options.model, options.lora)


def evaluate(indices: Tensor) -> dict[str, pawl.Mean]:
    loss, tokens = mean_loss(model, tokenizer, [held_out[i] for i in indices], options.length)
    return {"loss": pawl.Mean(loss, weight=tokens)}


with pawl.torch.join(
    model,
    samples=len(texts),
    evaluate=evaluate,
    eval_samples=len(held_out),
    data_version=hashlib.sha256("\n".join(paragraphs).encode()).hexdigest()[:16],
    frozen="local",  # Every worker loads the base itself, so checkpoints need not hold it.
) as run:
    for task, batch in run.batches(texts, collate_fn=list):
        loss, tokens = mean_loss(model, tokenizer, batch, options.length)
        task.push_backward(loss, weight=tokens)

if run.finished:
    # Every worker has the final weights. They take turns, and each writes the same files.
    with (run.dir / "model.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        model.save_pretrained(run.dir / "model")
        tokenizer.save_pretrained(run.dir / "model")
    print(
        f"saved {run.dir / 'model'}; a sample: {continuation(model, tokenizer, options.prompt)!r}"
    )
