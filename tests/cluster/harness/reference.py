"""The mlp, torch.optim's documented algorithms and Pawl's schedules, in float64."""

import fnmatch
import math

import numpy as np

DEFAULTS = {
    "weight_decay": 0,
    "momentum": 0,
    "nesterov": False,
    "betas": [0.9, 0.999],
    "eps": 1e-8,
    "alpha": 0.99,
    "schedule": "constant",
    "warmup_steps": 0,
    "schedule_steps": 0,
    "min_lr": 0,
    "decay_factor": 0.1,
    "group": [],
    "lr_multiplier": 1,
    "gradient_multiplier": 1,
    "frozen": False,
    "clip_norm": 0,
    "clip_scope": "global",
    "drop_last": False,
}


def differentiate(weights, x, labels):
    """Returns the mean cross-entropy, the accuracy and the gradients."""
    layers = len(weights) // 2
    inputs = [x]
    for k in range(layers):
        logits = inputs[k] @ weights[f"layers.{k}.weight"].T + weights[f"layers.{k}.bias"]
        inputs.append(np.maximum(logits, 0))
    log_p = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    truth = np.eye(logits.shape[1])[labels]
    delta = (np.exp(log_p) - truth) / len(x)
    gradients = {}
    for k in reversed(range(layers)):
        gradients[f"layers.{k}.weight"] = delta.T @ inputs[k]
        gradients[f"layers.{k}.bias"] = delta.sum(axis=0)
        delta = delta @ weights[f"layers.{k}.weight"] * (inputs[k] > 0)
    return -(log_p * truth).sum() / len(x), (logits.argmax(axis=1) == labels).mean(), gradients


def learning_rate(job, step, total_steps):
    peak, floor, warmup = job["lr"], job["min_lr"], job["warmup_steps"]
    if step < warmup:
        return peak * (step + 1) / warmup
    length = job["schedule_steps"] or total_steps
    elapsed = min(step, length) - warmup
    if job["schedule"] == "step":
        return max(floor, peak * job["decay_factor"] ** (elapsed // job["decay_every_steps"]))
    part = elapsed / (length - warmup)
    shapes = {"constant": 1, "linear": 1 - part, "cosine": (1 + math.cos(math.pi * part)) / 2}
    return floor + (peak - floor) * shapes[job["schedule"]]


def settings_for(job, tensor):
    settings = {**job, "kind": job["optimizer"]}
    for group in job["group"]:
        if any(fnmatch.fnmatchcase(tensor, pattern) for pattern in group["match"]):
            settings.update(group)
    return settings


def update(w, g, state, lr, t, settings):
    """Returns the weights after their t-th update."""
    kind, momentum, eps = settings["kind"], settings["momentum"], settings["eps"]

    def accumulate(slot, decay, value):
        state[slot] = decay * state.get(slot, 0) + value
        return state[slot]

    if kind == "adamw":
        w = w * (1 - lr * settings["weight_decay"])
    else:
        g = g + settings["weight_decay"] * w
    if kind == "sgd":
        b = accumulate("b", momentum, g)
        return w - lr * (g + momentum * b if settings["nesterov"] else b)
    if kind == "adagrad":
        return w - lr * g / (np.sqrt(accumulate("s", 1, g * g)) + eps)
    if kind == "rmsprop":
        v = accumulate("v", settings["alpha"], (1 - settings["alpha"]) * g * g)
        return w - lr * accumulate("b", momentum, g / (np.sqrt(v) + eps))
    beta1, beta2 = settings["betas"]
    m = accumulate("m", beta1, (1 - beta1) * g) / (1 - beta1**t)
    v = accumulate("v", beta2, (1 - beta2) * g * g) / (1 - beta2**t)
    return w - lr * m / (np.sqrt(v) + eps)


def train(job, weights, x, labels):
    """Takes whole batches in file order. Returns the weights, and (loss, lr, norm) by step."""
    job = {**DEFAULTS, **job}
    size = job["batch_size"]
    starts = [*range(0, len(x) - (size - 1 if job["drop_last"] else 0), size)] * job["epochs"]
    weights = {name: np.array(values, np.float64) for name, values in weights.items()}
    trained = {name: s for name in weights if not (s := settings_for(job, name))["frozen"]}
    states = {name: {} for name in trained}
    history = []
    for step, start in enumerate(starts):
        batch = slice(start, start + size)
        loss, _, raw = differentiate(weights, x[batch], labels[batch])
        gradients = {name: raw[name] * s["gradient_multiplier"] for name, s in trained.items()}
        norms = {name: np.linalg.norm(g) for name, g in gradients.items()}
        total_norm = math.hypot(*norms.values())
        lr = learning_rate(job, step, len(starts))
        history.append((loss, lr, total_norm))
        for name, settings in trained.items():
            norm = total_norm if job["clip_scope"] == "global" else norms[name]
            clip = min(1, job["clip_norm"] / (norm + 1e-6)) if job["clip_norm"] else 1
            rate = lr * settings["lr_multiplier"]
            g = clip * gradients[name]
            weights[name] = update(weights[name], g, states[name], rate, step + 1, settings)
    return weights, history
