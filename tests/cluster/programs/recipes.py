"""Training recipes, each of which runs in plain PyTorch and as a worker with its own update.

As a worker it takes the recipe's name, and scripted_worker.cc's --job, --name and overrides. See
worker_cues.py.
"""

import argparse

import torch
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR, ReduceLROnPlateau
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from worker_cues import obeying_cues

import pawl.torch

SAMPLES, EVAL_SAMPLES, BATCH, STEPS, EVAL_EVERY = 96, 20, 16, 24, 2
SETTINGS = {
    "train.steps": STEPS,
    "train.batch_size": BATCH,
    "train.slices": 4,
    "train.eval_every_steps": EVAL_EVERY,
    "data.shuffle": False,
}
_generator = torch.Generator().manual_seed(1)
X = torch.randn(SAMPLES + EVAL_SAMPLES, 6, generator=_generator)
Y = X[:, :2].sin() + torch.randn(len(X), 2, generator=_generator)


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 32), nn.Tanh(), nn.Linear(32, outputs))


class Recipe:
    settings = SETTINGS

    def __init__(self, device="cpu"):
        torch.manual_seed(0)
        self.device, self.x, self.y = device, X.to(device), Y.to(device)
        self.model = self.make_model().to(device)
        self.state = self.make_state()
        self.stop = None  # Whoever runs it sets this.

    def make_model(self):
        return mlp(6, 2)

    def make_state(self):
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01)
        return {"optimizer": self.optimizer}

    def loss(self, indices, model=None):
        return nn.functional.mse_loss((model or self.model)(self.x[indices]), self.y[indices])

    def backward(self, indices):
        loss = self.loss(indices)
        loss.backward()
        return loss

    def evaluate(self, indices):
        return {"loss": self.loss(indices + SAMPLES)}

    def update(self, step):
        self.optimizer.step()

    def on_eval(self, step, metrics):
        pass


class Muon(Recipe):
    def make_state(self):
        parameters = list(self.model.parameters())
        muon = torch.optim.Muon([p for p in parameters if p.ndim == 2], lr=0.02)
        adamw = torch.optim.AdamW([p for p in parameters if p.ndim != 2], lr=0.01)
        return {"muon": muon, "adamw": adamw, "schedule": CosineAnnealingLR(muon, 10 * STEPS)}

    def update(self, step):
        nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
        for part in self.state.values():
            part.step()


class Adafactor(Recipe):
    def make_state(self):
        self.optimizer = torch.optim.Adafactor(self.model.parameters(), lr=0.05)
        return {"optimizer": self.optimizer}


class Clamp(Recipe):
    @torch.no_grad()
    def update(self, step):
        self.optimizer.step()
        for parameter in self.model.parameters():
            parameter.clamp_(-0.2, 0.2)


class Averaged(Recipe):
    def make_state(self):
        self.ema = AveragedModel(self.model, multi_avg_fn=get_ema_multi_avg_fn(0.9))
        return super().make_state() | {"ema": self.ema}

    def evaluate(self, indices):
        return {"loss": self.loss(indices + SAMPLES, self.ema)}

    def update(self, step):
        self.optimizer.step()
        self.ema.update_parameters(self.model)


class Plateau(Recipe):
    def make_state(self):
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=0.05)
        self.plateau = ReduceLROnPlateau(self.optimizer, factor=0.5, patience=1)
        return {"optimizer": self.optimizer, "plateau": self.plateau}

    def on_eval(self, step, metrics):
        self.plateau.step(metrics["loss"])
        if self.optimizer.param_groups[0]["lr"] < 0.02:
            self.stop()


class Scaler(Recipe):
    """Its scale starts so high that a slice's gradient and the batch's overflow alike."""

    settings = SETTINGS | {"faults.on_nonfinite": "update"}

    def make_state(self):
        self.scaler = torch.amp.GradScaler(
            self.device, 2.0**40, backoff_factor=2.0**-32, growth_interval=10
        )
        return super().make_state() | {"scaler": self.scaler}

    def backward(self, indices):
        # Only the gradient passes through fp16, so that its rounding does not depend on the slices.
        output = self.model(self.x[indices])
        output.register_hook(lambda gradient: gradient + 0 * gradient.half())
        loss = nn.functional.mse_loss(output, self.y[indices])
        self.scaler.scale(loss).backward()
        return loss

    def update(self, step):
        self.scaler.step(self.optimizer)
        self.scaler.update()


class Gan(Recipe):
    """The critic trains at every step, and the generator at every second one."""

    def make_model(self):
        return nn.ModuleDict({"generator": mlp(6, 2), "critic": mlp(2, 1)})

    def make_state(self):
        return {
            name: torch.optim.Adam(part.parameters(), lr=0.01, betas=(0.5, 0.999))
            for name, part in self.model.items()
        }

    def loss(self, indices):
        fake = self.model.generator(self.x[indices])
        return nn.functional.softplus(-self.model.critic(fake)).mean()

    def backward(self, indices):
        critic, softplus = self.model.critic, nn.functional.softplus
        fake = self.model.generator(self.x[indices]).detach()
        loss = (softplus(critic(fake)) + softplus(-critic(self.y[indices]))).mean()
        loss.backward()
        self.loss(indices).backward(inputs=list(self.model.generator.parameters()))
        return loss

    def update(self, step):
        self.state["critic"].step()
        if step % 2:
            self.state["generator"].step()


RECIPES = {kind.__name__.lower(): kind for kind in Recipe.__subclasses__()}


def train_plainly(recipe):
    """Returns the number of steps."""
    stopped = []
    recipe.stop = lambda: stopped.append(True)
    for step in range(STEPS):
        recipe.model.zero_grad()
        recipe.backward(torch.arange(BATCH) + step * BATCH % SAMPLES)
        recipe.update(step)
        if (step + 1) % EVAL_EVERY == 0:
            with torch.no_grad():
                metrics = recipe.evaluate(torch.arange(EVAL_SAMPLES))
            recipe.on_eval(step + 1, {"loss": metrics["loss"].item()})
        if stopped:
            break
    return step + 1


def train_on_pawl(recipe, **options):
    with pawl.torch.join(
        recipe.model,
        samples=SAMPLES,
        evaluate=recipe.evaluate,
        eval_samples=EVAL_SAMPLES,
        update=recipe.update,
        on_eval=recipe.on_eval,
        state=recipe.state,
        settings=recipe.settings,
        **options,
    ) as run:
        recipe.stop = run.stop
        for task in run:
            with obeying_cues(run, task, recipe.backward(task.indices)) as loss:
                task.push(loss)
    return run


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("recipe", choices=RECIPES)
    parser.add_argument("--job")
    parser.add_argument("--name")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("overrides", nargs="*")
    options = vars(parser.parse_intermixed_args())
    torch.use_deterministic_algorithms(options["device"] == "cuda")
    train_on_pawl(RECIPES[options.pop("recipe")](options.pop("device")), **options)
