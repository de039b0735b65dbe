"""Models from the Hugging Face hub against one plain PyTorch process. They skip without the hub."""

import copy
import functools
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import pawl.torch

EXAMPLE = Path(__file__).parents[3] / "examples" / "finetune"
GPT = "distilbert/distilgpt2"
STEPS, BATCH, LENGTH = 3, 8, 16
JOB = dict(steps=STEPS, batch_size=BATCH, shuffle=False, clip_norm=1)
SLOW_S = 300


@functools.cache
def fetch(name):
    import huggingface_hub

    try:
        files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json"]
        return huggingface_hub.snapshot_download(name, allow_patterns=files)
    except OSError as error:
        return error


def from_hub(name):
    if isinstance(folder := fetch(name), OSError):
        pytest.skip(f"the Hugging Face hub does not give {name}: {folder}")
    return folder


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    import language_model

    return language_model


def without_dropout(model):
    """Its masks depend on how a batch is sliced."""
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        elif isinstance(getattr(module, "dropout", None), float):
            module.dropout = 0.0
    return model.train()


def weights_of(model):
    return torch.cat([p.detach().flatten() for p in model.parameters() if p.requires_grad])


def follow(twin, optimizer, loss_of):
    for batch in torch.arange(STEPS * BATCH).split(BATCH):
        optimizer.zero_grad()
        loss_of(twin, batch)[0].backward()
        nn.utils.clip_grad_norm_(twin.parameters(), 1)
        optimizer.step()


def train(run, model, loss_of, **options):
    with pawl.torch.join(model, samples=STEPS * BATCH, job=run.job, **options) as member:
        for task in member:
            loss, weight = loss_of(model, task.indices)
            task.push_backward(loss, weight=weight)
    run.finish(SLOW_S)


def share_of_the_update(model, twin, start):
    """How far the two are apart."""
    ours, theirs = weights_of(model), weights_of(twin)
    share = (torch.dist(ours, theirs) / torch.dist(theirs, start)).item()
    print(f"{share:.1e} of the update")
    return share


@pytest.mark.filterwarnings("error::UserWarning:test_pretrained")
@pytest.mark.parametrize("lora", [False, True], ids=["whole", "lora"])
def test_distilgpt2_on_padded_text_follows_torch_with_1_and_4_slices(served, example, lora):
    folder = from_hub(GPT)
    tokenizer = example.load_tokenizer(folder)
    texts = [" ".join(t.split()[: 2 + i % 13]) for i, t in enumerate(example.read_paragraphs(None))]

    def loss_of(model, indices):
        return example.mean_loss(model, tokenizer, [texts[i] for i in indices], LENGTH)

    twin = without_dropout(example.load_model(folder, lora))
    start = weights_of(twin)
    settings = dict(lr=1e-3 if lora else 1e-4, weight_decay=0.01)
    follow(twin, torch.optim.AdamW(twin.parameters(), **settings), loss_of)
    with torch.no_grad():
        mean_over_all_tokens = loss_of(twin, range(11))[0].item()

    for slices in 1, 4:
        model = without_dropout(example.load_model(folder, lora))
        run = served(optimizer="adamw", slices=slices, **JOB, **settings)

        def evaluate(indices, model=model):
            return {"loss": pawl.Mean(*loss_of(model, indices))}

        train(run, model, loss_of, evaluate=evaluate, eval_samples=11)
        assert share_of_the_update(model, twin, start) < 1e-3
        assert run.events("eval")[-1].loss == pytest.approx(mean_over_all_tokens, rel=1e-4)
        shutil.rmtree(run.dir)


@pytest.mark.parametrize("job", ["job.toml", "lora.toml"])
def test_the_example_saves_a_model_and_a_killed_worker_leaves_the_digest(new_run, example, job):
    import transformers

    command = [sys.executable, "train.py", f"--model={from_hub(GPT)}", "--text=text", "--length=12"]
    command += ["--lora"] * (job == "lora.toml")
    digests = set()
    for kill in False, True:
        run = new_run()
        shutil.copytree(EXAMPLE, run.folder, dirs_exist_ok=True, ignore=lambda *_: ["runs"])
        shutil.copy(EXAMPLE / job, run.job)
        text = "\r\n\r\n".join(example.read_paragraphs(None)[:40])
        (run.folder / "text").write_text(text, "utf-8-sig")
        supervisor = run.start(dir=run.dir, steps=4, log_every_steps=1, worker_command=command)
        if kill:
            run.wait_for("step", patience_s=SLOW_S)
            os.kill(run.events("worker_joined")[0].pid, signal.SIGKILL)
        digests.add(run.finish(SLOW_S))
        assert len(run.evictions()) == kill
        assert "a sample: 'A function" in supervisor.output
        assert "train.py:" not in supervisor.output  # A warning would name its line.
        if not kill:
            shutil.rmtree(run.dir)
    assert len(digests) == 1

    if job == "lora.toml":
        assert json.loads((run.dir / "model/adapter_config.json").read_text())["r"] == 8
    saved = transformers.AutoModelForCausalLM.from_pretrained(run.dir / "model")
    tokenizer = example.load_tokenizer(run.dir / "model")
    held_out = example.read_paragraphs(run.folder / "text")[::20]
    loss, _ = example.mean_loss(saved.to(example.DEVICE), tokenizer, held_out, 12)
    assert loss.item() == pytest.approx(run.events("eval")[-1].loss, rel=1e-4)


dice = torch.Generator().manual_seed(0)
IMAGES = torch.randn(STEPS * BATCH, 3, 64, 64, generator=dice)
TOKENS = torch.randint(5, 1000, (STEPS * BATCH, 10), generator=dice)
MASK = (torch.arange(10) < torch.randint(2, 11, (STEPS * BATCH, 1), generator=dice)).long()
LABELS = TOKENS.masked_fill(MASK == 0, -100)


def classify_images(model, i):
    return cross_entropy(model(IMAGES[i]).logits, TOKENS[i, 0]), None


def classify_text(model, i):
    return model(TOKENS[i], MASK[i], labels=TOKENS[i, 0] % 2).loss, None


def translate(model, i):
    return model(TOKENS[i], MASK[i], labels=LABELS[i]).loss, MASK[i].sum()


def continue_text(model, i):
    return model(TOKENS[i], MASK[i], labels=LABELS[i]).loss, MASK[i, 1:].sum()


# BatchNorm takes its statistics over one slice, so ResNet-18 follows the whole batch only with one.
MODELS = {
    "microsoft/resnet-18": ("AutoModelForImageClassification", classify_images, 1),
    "distilbert/distilbert-base-uncased": ("AutoModelForSequenceClassification", classify_text, 2),
    "google-t5/t5-small": ("AutoModelForSeq2SeqLM", translate, 2),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("AutoModelForCausalLM", continue_text, 2),
}


@pytest.mark.filterwarnings("error::UserWarning:test_pretrained")
@pytest.mark.parametrize("name", MODELS)
def test_a_model_joins_as_it_is_loaded_and_follows_torch(served, name):
    import transformers

    kind, loss_of, slices = MODELS[name]
    model = getattr(transformers, kind).from_pretrained(from_hub(name), dtype=torch.float32)
    twin = copy.deepcopy(without_dropout(model))
    start = weights_of(twin)
    train(served(optimizer="sgd", lr=0.05, slices=slices, **JOB), model, loss_of)
    follow(twin, torch.optim.SGD(twin.parameters(), lr=0.05), loss_of)
    assert share_of_the_update(model, twin, start) < 1e-3
    torch.testing.assert_close(
        dict(model.named_buffers()), dict(twin.named_buffers()), rtol=1e-3, atol=1e-4
    )
