"""A small transformer with tied weights, trained DiLoCo-style: pawl run examples/diloco/job.toml

It learns to predict the next byte of Python's own help pages.
"""

from pydoc_data.topics import topics

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import pawl.torch

CONTEXT, WIDTH, LOCAL_BATCH = 32, 64, 16


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, WIDTH)
        nn.init.normal_(self.tokens.weight, std=0.02)
        self.positions = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, 256, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, windows: Tensor) -> Tensor:
        """The mean loss of predicting each byte from those before it."""
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        hidden = self.tokens(windows[:, :-1]) + self.positions
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        return cross_entropy(self.head(self.norm(hidden)).flatten(0, 1), windows[:, 1:].flatten())


text = torch.tensor(list("".join(topics.values()).encode()))
train, test = (part.unfold(0, CONTEXT + 1, CONTEXT) for part in text.tensor_split([-20_000]))
torch.manual_seed(0)
model = Transformer()


def evaluate(indices: Tensor) -> dict[str, Tensor]:
    return {"loss": model(test[indices])}


with pawl.torch.join(model, samples=len(train), evaluate=evaluate, eval_samples=len(test)) as run:
    for task in run:
        # A new one for each task, so that nothing depends on what this worker did before.
        local = torch.optim.AdamW(model.parameters(), lr=2e-3)
        losses = []
        for indices in task.indices.chunk(-(-len(task.indices) // LOCAL_BATCH)):
            local.zero_grad()
            loss = model(train[indices])
            loss.backward()
            local.step()
            losses.append(loss.item())
        task.push_delta(sum(losses) / len(losses))
