"""The manual's three tasks, done as their pages say, outside the checkout.

Each takes a manual.Terminal, and so works with any folder of programs. That terminal's `python`
must have what the page's extra would install.
"""

import contextlib
import csv
import io
import json

import numpy as np
from driver.s3_server import aws_variables
from safetensors.numpy import load_file

from .manual import BLOCKS, events


def save_tiny_gpt(folder):
    """With a token for each byte."""
    import tokenizers
    import transformers

    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: i for i, token in enumerate(["<|endoftext|>", *alphabet])}
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
    sizes = dict(vocab_size=len(vocabulary), n_positions=64, n_embd=16, n_layer=1, n_head=2)
    transformers.set_seed(0)
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)


def fine_tune(terminal):
    import safetensors.torch
    import transformers

    # A folder of the model's name comes before the hub.
    save_tiny_gpt(terminal.checkout / "examples/finetune/distilbert/distilgpt2")
    folder = terminal.home / "finetune"
    assert "a sample: 'A function" in terminal.paste(BLOCKS["fine-tuning.md#steps:sh"])
    assert json.loads((folder / "runs/lora/model/adapter_config.json").read_text())["r"] == 8

    (folder / "notes.txt").write_text("".join(f"Note {i} is short.\n\n" for i in range(100)))
    terminal.paste(BLOCKS["fine-tuning.md#steps:sh2"], folder)
    for job in "lora", "job":
        halfway, last = events(folder / "runs" / job, "eval")
        assert last.step == 60 and last.loss < halfway.loss

    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(BLOCKS["fine-tuning.md#steps:python"], {})
    assert printed.getvalue().startswith("A function")

    terminal.paste(BLOCKS["fine-tuning.md#exports:sh"], folder)
    adapter = load_file(folder / "adapter.safetensors")
    assert adapter and all("lora_" in name for name in adapter)
    load = transformers.AutoModelForCausalLM.from_pretrained
    saved, exported = load(folder / "runs/job/model"), load(folder / "distilbert/distilgpt2")
    safetensors.torch.load_model(exported, folder / "model.safetensors")
    for ours, theirs in zip(exported.parameters(), saved.parameters(), strict=True):
        assert ours.equal(theirs.bfloat16().float())


def train_on_clicks_daily(terminal):
    folder = terminal.home / "clicks"
    terminal.paste(BLOCKS["daily.md#the-example:sh"])
    assert [event.step for event in events(folder / "runs/job", "run_finished")] == [98, 196]
    with (folder / "scores.csv").open() as file:
        scores = list(csv.DictReader(file))
    assert len(scores) == 20_000 and list(scores[0]) == ["user", "ad", "prediction"]
    assert all(0 < float(row["prediction"]) < 1 for row in scores)

    def rows(file):
        tensors = load_file(file)
        values = map(np.ndarray.tobytes, tensors["embedding.values"])
        return dict(zip(tensors["embedding.keys"], values, strict=True))

    assert "Nothing is new" in terminal.paste("./nightly.sh", folder)
    delta, model = sorted((folder / "runs/serving").iterdir())
    assert model.match("model-98-*.safetensors") and delta.match("delta-98-*-to-196-*.safetensors")
    terminal.paste("pawl ckpt export runs/job --out latest", folder)
    assert rows(model) != rows(model) | rows(delta) == rows(folder / "latest")


def run_on_spot_machines(terminal, s3):
    terminal.environment |= aws_variables(s3.endpoint)
    folder = terminal.home / "spot"
    terminal.paste(BLOCKS["spot.md#set-up:sh"] + BLOCKS["spot.md#rehearse-on-one-machine:sh"])

    first, second = folder / "runs/job", folder / "runs/new-host"
    assert [event.worker for event in events(first, "worker_evicted")] == ["worker-0"]
    assert [event.shard for event in events(first, "failed_over")] == [1]
    assert not events(first, "resumed") and not events(first, "run_finished")
    assert events(second, "resumed")[0].step >= 2000
    assert load_file(folder / "model.safetensors")["layers.0.weight"].shape == (128, 784)

    terminal.paste("pawl run job.toml run.dir=clean cluster.replicas=1 cluster.shards=1", folder)
    (finished,), (clean,) = (events(run, "run_finished") for run in (second, folder / "clean"))
    assert finished.digest == clean.digest
