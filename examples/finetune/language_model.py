"""The text, the model and the loss, which know nothing of Pawl."""

import re
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import peft
import torch
import transformers
from torch import Tensor
from torch.nn.functional import cross_entropy

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
IGNORED = -100  # The label that cross_entropy leaves out.


def read_paragraphs(file: Path | None) -> list[str]:
    """With no file, those of the language reference that comes with Python."""
    text = file.read_text("utf-8-sig") if file else "\n\n".join(topics.values())
    paragraphs = (" ".join(part.split()) for part in re.split(r"\n\s*\n", text))
    return list(dict.fromkeys(filter(None, paragraphs)))


def load_tokenizer(name: str) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def load_model(name: str, lora: bool) -> Any:
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    if lora:
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", r=8))
    return model.to(DEVICE).train()  # from_pretrained() leaves it in eval mode.


def mean_loss(model: Any, tokenizer: Any, texts: list[str], length: int) -> tuple[Tensor, int]:
    """The mean over the tokens that are not padding, and their number."""
    batch = tokenizer(texts, padding=True, truncation=True, max_length=length, return_tensors="pt")
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, IGNORED)[:, 1:]
    logits = model(**batch.to(DEVICE), use_cache=False).logits[:, :-1]
    loss = cross_entropy(logits.flatten(0, 1), labels.flatten().to(DEVICE))
    return loss, int((labels != IGNORED).sum())


def continuation(model: Any, tokenizer: Any, prompt: str) -> str:
    start = tokenizer(prompt, return_tensors="pt").to(DEVICE)
    tokens = model.eval().generate(
        **start, max_new_tokens=30, repetition_penalty=1.3, pad_token_id=tokenizer.pad_token_id
    )
    return str(tokenizer.decode(tokens[0], skip_special_tokens=True))
