"""A Trainer script of the usual kind. Its one argument is JSON, with the options of `make`.

See worker_cues.py. It takes every cue for a "hold". The step of a cue is the Trainer's, and its
slice is 0 for a forward pass and 1 for the middle of a save.
"""

import json
import sys
import types

import torch
import transformers
from worker_cues import CUES, append_line, cues_for, wait_for_order

import pawl.transformers

WORDS, LONGEST = 50, 12
ARGUMENTS = dict(
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    num_train_epochs=2,
    learning_rate=0.01,
    weight_decay=0.1,
    warmup_steps=1,
    logging_steps=1,
    save_strategy="no",
    use_cpu=True,
    disable_tqdm=True,
    dataloader_pin_memory=False,
)


def texts(count, seed):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(3, LONGEST, [count], generator=generator).tolist()
    return [{"input_ids": torch.randint(1, WORDS, [n], generator=generator)} for n in lengths]


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(texts(21, 1))


def collate(samples):
    ids = torch.nn.utils.rnn.pad_sequence([it["input_ids"] for it in samples], batch_first=True)
    labels = ids.masked_fill(ids == 0, -100)
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": labels}


def accuracy(predicted):
    right = predicted.predictions[:, :-1] == predicted.label_ids[:, 1:]
    return {"accuracy": right[predicted.label_ids[:, 1:] != -100].mean()}


def language_model(pretrained=None, lora=False, dropout=0.0):
    transformers.set_seed(0)
    rates = dict(resid_pdrop=dropout, embd_pdrop=dropout, attn_pdrop=dropout)
    if pretrained:
        model = transformers.AutoModelForCausalLM.from_pretrained(pretrained, **rates)
    else:
        sizes = dict(vocab_size=WORDS, n_positions=LONGEST, n_embd=16, n_layer=1, n_head=2)
        config = transformers.GPT2Config(**sizes, **rates, bos_token_id=0, eos_token_id=0)
        model = transformers.GPT2LMHeadModel(config)
    if lora:
        import peft

        config = peft.LoraConfig(task_type="CAUSAL_LM", r=4, fan_in_fan_out=True)
        model = peft.get_peft_model(model, config)
    return model


def real_text(pretrained):
    """The Trainer's parts for Python's own help pages, in a `datasets` table."""
    from pydoc_data.topics import topics

    import datasets

    tokenizer = transformers.AutoTokenizer.from_pretrained(pretrained)
    tokenizer.pad_token = tokenizer.eos_token
    lines = [line for line in topics["execmodel"].splitlines() if len(line.split()) > 3]
    table = datasets.Dataset.from_dict({"text": lines[:45]}).map(lambda it: tokenizer(it["text"]))
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    return dict(processing_class=tokenizer, data_collator=collator, train_dataset=table)


def make(kind, output_dir, model=None, patience=None, stream=False, parts=None, **arguments):
    """`model` has the options of `language_model`, and `parts` more arguments of the Trainer."""
    usual = dict(
        model=language_model(**model or {}),
        args=transformers.TrainingArguments(str(output_dir), **ARGUMENTS | arguments),
        data_collator=collate,
        train_dataset=Stream() if stream else texts(21, 1),
        eval_dataset=texts(6, 2),
        compute_metrics=accuracy,
        preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1),
        callbacks=[transformers.EarlyStoppingCallback(patience)] if patience else None,
    )
    if pretrained := (model or {}).get("pretrained"):
        usual |= real_text(pretrained)
    return kind(**usual | (parts or {}))


class Cued(pawl.transformers.Trainer):
    def compute_loss(self, model, inputs, **options):
        place = types.SimpleNamespace(step=self.state.global_step, slice=0)
        for cue in cues_for(place) if model.training else ():
            with self._training.pause("a test holds it"):
                wait_for_order(cue["name"])
        return super().compute_loss(model, inputs, **options)

    def _save(self, output_dir=None, state_dict=None):
        append_line("writers", output_dir)
        super()._save(output_dir, state_dict)
        for cue in cues_for(types.SimpleNamespace(step=self.state.global_step, slice=1)):
            wait_for_order(cue["name"])


class Witness(pawl.transformers.Reporter):
    def on_log(self, args, state, control, logs, **_):
        append_line("reported", json.dumps({"step": state.global_step, **logs}))


if __name__ == "__main__":
    trainer = make(Cued, CUES.parent / "out", **json.loads(sys.argv[1]))
    trainer.add_callback(Witness())
    result = trainer.train(resume_from_checkpoint=True)
    trainer.save_model()
    trainer.save_state()
    trainer.save_metrics("train", result.metrics)
