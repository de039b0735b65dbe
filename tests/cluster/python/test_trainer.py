"""pawl.transformers.Trainer outside `pawl run`, against the stock Trainer."""

import dataclasses
import gc
import json
import random
import types
from pathlib import Path

import pytest
import torch
import transformers
from torch.utils.data import DataLoader
from trainer_script import Stream, collate, language_model, make, texts

import pawl
from pawl.transformers import Trainer
from pawl.transformers._arguments import HONOURED, REFUSED
from pawl.transformers._callbacks import without_timings
from pawl.transformers._training import Training

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning:(pawl|test_trainer|transformers.trainer)"
)
EVERY_THIRD = dict(eval_strategy="steps", eval_steps=3, save_strategy="steps", save_steps=3)
EVERY_EPOCH = dict(eval_strategy="epoch", save_strategy="epoch", logging_strategy="epoch")


@pytest.fixture(autouse=True)
def quick_collections():
    """Every train() walks all objects several times, and most are those of imported modules."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def fresh_accelerator():
    """Accelerate keeps the precision for the whole process."""
    from accelerate.state import AcceleratorState

    yield
    AcceleratorState._reset_state(reset_partial_state=True)


def weights_of(model):
    return torch.cat([p.detach().flatten() for p in model.parameters()])


def history(trainer):
    return [without_timings(entry) for entry in trainer.state.log_history]


def folders(trainer):
    return sorted(path.name for path in Path(trainer.args.output_dir).glob("checkpoint-*"))


def assert_like_stock(tmp_path, options, mixin=None):
    """`options` makes the arguments of `make`. Returns Pawl's Trainer."""
    trainers = []
    for name, kind in ("stock", transformers.Trainer), ("pawl", Trainer):
        kind = type("Own", (mixin, kind), {}) if mixin else kind
        trainers.append(make(kind, tmp_path / name, **options()))
        start = weights_of(trainers[-1].model)
        trainers[-1].train()
    stock, ours = trainers
    assert torch.equal(weights_of(ours.model), weights_of(stock.model))
    assert not torch.equal(weights_of(ours.model), start)
    expected = [pytest.approx(entry, rel=1e-5, nan_ok=True) for entry in history(stock)]
    assert history(ours) == expected
    assert folders(ours) == folders(stock)
    return ours


class SizedStream(Stream):
    def __len__(self):
        return 21


def own_optimizer():
    model = language_model()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
    return dict(parts=dict(model=model, optimizers=(optimizer, schedule)), max_grad_norm=0)


def classifier():
    transformers.set_seed(0)
    config = language_model().config
    config.pad_token_id = 0

    def labelled(samples):
        return collate(samples) | {"labels": torch.tensor([len(s) % 2 for s in samples])}

    model = transformers.GPT2ForSequenceClassification(config)
    model.accepts_loss_kwargs = False
    return dict(parts=dict(model=model, data_collator=labelled), dataloader_drop_last=True)


def loss_function():
    def loss(outputs, labels, num_items_in_batch):
        logits, targets = outputs.logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten()
        total = torch.nn.functional.cross_entropy(logits, targets, reduction="sum")
        return total / num_items_in_batch

    parts = dict(compute_loss_func=loss, model=None, model_init=lambda: language_model())
    return dict(parts=parts, train_sampling_strategy="batch_rebalance")


def table():
    import datasets

    rows = [{"input_ids": it["input_ids"].tolist(), "unused": "text"} for it in texts(9, 1)]
    return dict(parts=dict(train_dataset=datasets.Dataset.from_list(rows).with_format("torch")))


RECIPES = {
    "steps": lambda: dict(
        EVERY_THIRD,
        max_steps=10,
        logging_steps=4,
        logging_first_step=True,
        eval_on_start=True,
        include_num_input_tokens_seen="non_padding",
        save_total_limit=2,
        data_seed=7,
    ),
    "epochs": lambda: dict(
        EVERY_EPOCH, num_train_epochs=2.5, eval_delay=2, optim="adafactor", dataloader_num_workers=1
    ),
    "lora": lambda: dict(
        EVERY_THIRD, model=dict(lora=True), load_best_model_at_end=True, gradient_checkpointing=True
    ),
    "plateau": lambda: dict(
        eval_strategy="steps",
        eval_steps=1,
        lr_scheduler_type="reduce_lr_on_plateau",
        lr_scheduler_kwargs={"patience": 0, "factor": 0.5},
        warmup_steps=0,
        label_smoothing_factor=0.1,
    ),
    "own optimizer": own_optimizer,
    "a loss by sample": classifier,
    "stream": lambda: dict(parts=dict(train_dataset=SizedStream()), **EVERY_EPOCH),
    "named evaluation": lambda: dict(
        parts=dict(eval_dataset={"a_b": texts(3, 2), "a": texts(2, 3)}), eval_strategy="epoch"
    ),
    "a loss function": loss_function,
    "a table": table,
    "bf16": lambda: dict(bf16=True, max_steps=3),
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_it_trains_logs_and_saves_as_the_stock_trainer_does(tmp_path, recipe):
    assert_like_stock(tmp_path, RECIPES[recipe])


def test_a_stream_of_unknown_length_starts_again_until_max_steps(tmp_path):
    stock = make(transformers.Trainer, tmp_path / "stock", stream=True, max_steps=8)
    ours = make(Trainer, tmp_path / "pawl", stream=True, max_steps=8)
    assert ours.train().training_loss == pytest.approx(stock.train().training_loss, rel=1e-5)


@pytest.fixture
def two_slices(monkeypatch):
    monkeypatch.setattr(pawl.transformers._plan, "_slices_of", lambda job: 2)


class Shuffled(Stream):
    def __init__(self):
        self.random = random.Random(0)

    def __iter__(self):
        return iter(self.random.sample(texts(21, 1), 21))


def test_the_slices_of_one_worker_share_a_stream_that_has_state(tmp_path, two_slices):
    seen = []

    class Noting:
        def training_step(self, model, inputs, items):
            seen[-1].add((self.state.global_step, str(inputs["input_ids"].tolist())))
            return super().training_step(model, inputs, items)

    for kind, accumulation in (transformers.Trainer, 2), (Trainer, 1):
        seen.append(set())
        options = dict(max_steps=3, gradient_accumulation_steps=accumulation)
        own = type("Own", (Noting, kind), {})
        make(own, tmp_path, parts=dict(train_dataset=Shuffled()), **options).train()
    assert seen[1] == seen[0]


def test_fp16_skips_the_steps_that_overflow(tmp_path):
    class Overflowing:
        def train(self):
            # Accelerate turns fp16 off on a CPU, where PyTorch has it.
            self.accelerator.scaler = torch.amp.GradScaler("cpu", 2.0**19)
            self.accelerator.native_amp = True
            return super().train()

    options = dict(fp16=True, optim="sgd", learning_rate=0.1, max_steps=6)
    ours = assert_like_stock(tmp_path, lambda: options, Overflowing)
    assert ours.accelerator.scaler.get_scale() < 2.0**19
    assert 0 < ours.lr_scheduler.last_epoch < 6


def test_early_stopping_ends_at_the_same_step_with_the_best_model(tmp_path):
    options = dict(EVERY_THIRD, patience=2, load_best_model_at_end=True, max_steps=60)
    ours = assert_like_stock(tmp_path, lambda: dict(options, save_total_limit=1))
    assert ours.state.best_global_step < ours.state.global_step < 60
    saved = transformers.GPT2LMHeadModel.from_pretrained(ours.state.best_model_checkpoint)
    assert torch.equal(weights_of(saved), weights_of(ours.model))
    assert ours.evaluate()["eval_loss"] == ours.state.best_metric


def test_the_best_model_has_the_parameters_that_were_frozen_at_its_step(tmp_path):
    class Resting(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, model, **_):
            model.transformer.ln_f.requires_grad_(state.global_step != 3)

        def on_evaluate(self, args, state, control, metrics, **_):
            metrics["eval_loss"] = state.global_step

    options = dict(EVERY_THIRD, max_steps=6, load_best_model_at_end=True)
    assert_like_stock(tmp_path, lambda: dict(options, parts=dict(callbacks=[Resting()])))


def test_a_callback_may_freeze_layers_for_the_first_epoch(tmp_path):
    class Thawing(transformers.TrainerCallback):
        def on_epoch_begin(self, args, state, control, model, **_):
            model.transformer.h.requires_grad_(state.epoch >= 1)

    assert_like_stock(tmp_path, lambda: dict(parts=dict(callbacks=[Thawing()])))


def test_a_subclass_keeps_its_loss_its_evaluation_and_its_logs(tmp_path):
    class Own:
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
            penalty = outputs.logits.square().mean() * self.state.global_step
            if model.training:
                self.log({"penalty": penalty.item()})
            return (loss + penalty, outputs) if return_outputs else loss + penalty

        def evaluate(self, **options):
            metrics = super().evaluate(**options)
            return metrics | {"eval_twice": 2 * metrics["eval_loss"]}

        def log(self, logs, *rest):
            super().log({k: v for k, v in logs.items() if k != "eval_twice"}, *rest)

    options = dict(EVERY_THIRD, gradient_accumulation_steps=1, metric_for_best_model="twice")
    ours = assert_like_stock(tmp_path, lambda: dict(options, max_steps=6), Own)
    losses = [entry["eval_loss"] for entry in history(ours) if "eval_loss" in entry]
    assert ours.state.best_metric == 2 * max(losses)


def test_callbacks_hear_the_same_events_and_may_evaluate_and_stop_at_any_step(tmp_path):
    heard = []

    class Recorder(transformers.TrainerCallback):
        def __getattribute__(self, event):
            if not event.startswith("on_"):
                return super().__getattribute__(event)

            def hear(args, state, control, **_):
                if event != "on_prediction_step":
                    heard[-1].append((event, state.global_step))
                if event == "on_step_end":
                    control.should_evaluate |= state.global_step == 2
                    control.should_training_stop |= state.global_step == 8

            return hear

    def options():
        heard.append([])
        return dict(EVERY_THIRD, parts=dict(callbacks=[Recorder()]))

    assert assert_like_stock(tmp_path, options).state.global_step == 8
    assert heard[0] == heard[1]


@pytest.mark.parametrize("method", ["training_step", "evaluate"])
def test_a_subclass_may_save_and_stop_through_control(tmp_path, method):
    def steering(self, *arguments, **options):
        if self.state.global_step == 3:
            self.control.should_save = self.control.should_training_stop = True
        return getattr(transformers.Trainer, method)(self, *arguments, **options)

    options = dict(eval_strategy="steps", eval_steps=3, gradient_accumulation_steps=1)
    ours = assert_like_stock(tmp_path, lambda: options, type("Steering", (), {method: steering}))
    assert folders(ours) == ["checkpoint-3" if method == "evaluate" else "checkpoint-4"]


def test_the_task_decides_which_worker_is_process_zero(tmp_path, two_slices, monkeypatch):
    zero = []

    class Asking(Trainer):
        def compute_loss(self, model, *arguments, **options):
            zero.append((model.training, self.is_world_process_zero()))
            assert self.state.is_world_process_zero == self.is_world_process_zero()
            return super().compute_loss(model, *arguments, **options)

    # This worker is then like any that is not the listener.
    monkeypatch.setattr(Training, "_step_down", lambda self: self._lead(False))
    options = dict(max_steps=1, gradient_accumulation_steps=1, eval_strategy="steps")
    make(Asking, tmp_path, **options).train()
    assert sorted(zero) == [(False, True), (True, False), (True, True)]


@pytest.mark.parametrize("last", [False, True])
def test_a_step_with_no_label_counts_in_every_schedule(tmp_path, last):
    data = texts(4, 1)
    data[3 if last else 1] = {"input_ids": torch.tensor([5])}
    sizes = dict(per_device_train_batch_size=1, gradient_accumulation_steps=1, max_steps=4)
    order = dict(parts=dict(train_dataset=data), train_sampling_strategy="sequential")
    rhythm = dict(save_strategy="steps", save_steps=2, eval_steps=2)
    trainer = make(
        Trainer, tmp_path, **sizes, **order, **rhythm, eval_strategy="no" if last else "steps"
    )
    assert trainer.train().global_step == trainer.lr_scheduler.last_epoch == 4
    assert [entry["step"] for entry in history(trainer) if "loss" in entry] == [1, 2, 3, 4]
    evaluated = [entry["step"] for entry in history(trainer) if "eval_loss" in entry]
    assert evaluated == ([] if last else [2, 4])
    assert folders(trainer) == ["checkpoint-2", "checkpoint-4"]
    assert weights_of(trainer.model).isfinite().all()


def test_a_loss_that_needs_no_label_trains(tmp_path):
    def unlabelled(samples):
        batch = collate(samples)
        return batch | {"labels": torch.full_like(batch["labels"], -100)}

    def loss(outputs, labels, num_items_in_batch):
        return outputs.logits.square().mean()

    parts = dict(data_collator=unlabelled, compute_loss_func=loss)
    assert_like_stock(tmp_path, lambda: dict(parts=parts, max_steps=2))


def digest(folder):
    events = (folder / "_pawl" / "run" / "events.jsonl").read_text().splitlines()
    return json.loads(events[-1])["digest"]


class Interrupted(Trainer):
    def training_step(self, *arguments):
        if self.state.global_step == 8:
            raise KeyboardInterrupt
        return super().training_step(*arguments)


def test_an_interrupted_run_resumes_to_the_same_digest(tmp_path):
    options = dict(EVERY_THIRD, model=dict(dropout=0.1), patience=9, load_best_model_at_end=True)
    options |= dict(train_sampling_strategy="group_by_length")
    make(Trainer, tmp_path / "whole", **options).train()
    with pytest.raises(KeyboardInterrupt):
        make(Interrupted, tmp_path, **options).train()
    trainer = make(Trainer, tmp_path, **options)
    with pytest.raises(pawl.InputError, match="resume_from_checkpoint names .*checkpoint-3"):
        trainer.train(str(tmp_path / "checkpoint-3"))
    with pytest.raises(pawl.InputError, match="resume_from_checkpoint names .*whole"):
        trainer.train(str(tmp_path / "whole" / "checkpoint-6"))
    trainer.train(str(tmp_path / "checkpoint-6"))
    assert digest(tmp_path) == digest(tmp_path / "whole")


class Masking(transformers.DataCollatorForLanguageModeling):
    def __init__(self):
        super().__init__(None, mlm=False, seed=3)

    def torch_call(self, samples):
        if self.seed is not None and self.generator is None:
            self.create_rng()
        batch = collate(samples)
        hidden = torch.rand(batch["input_ids"].shape, generator=self.generator) < 0.3
        return batch | {"input_ids": batch["input_ids"].masked_fill(hidden, 1)}


def test_the_trainer_that_was_interrupted_resumes_with_the_same_order_and_masks(tmp_path):
    def masked(kind, folder):
        options = dict(max_steps=9, save_strategy="steps", save_steps=7)
        return make(kind, folder, parts=dict(data_collator=Masking()), **options)

    masked(Trainer, tmp_path / "whole").train()
    trainer = masked(Interrupted, tmp_path)
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    trainer.__class__ = Trainer
    trainer.train(resume_from_checkpoint=True)
    assert digest(tmp_path) == digest(tmp_path / "whole")
    assert trainer.data_collator.seed == 3


def test_an_evaluation_does_not_depend_on_those_before_it(tmp_path):
    persistent = []

    class Noting(Trainer):
        def evaluation_loop(self, loader, **options):
            persistent.append(loader.base_dataloader.persistent_workers)
            return super().evaluation_loop(loader, **options)

    options = dict(dataloader_num_workers=1, dataloader_persistent_workers=True)
    make(Noting, tmp_path, max_steps=1, eval_strategy="steps", **options).train()
    assert persistent == [False]


def test_runs_that_fail_at_once_do_not_replace_the_one_before(tmp_path):
    make(Trainer, tmp_path, max_steps=1).train()
    for _ in range(2):
        with pytest.raises(TypeError):
            make(Trainer, tmp_path, parts=dict(compute_loss_func=len)).train()
    with pytest.raises(pawl.InputError, match="move .*previous there"):
        make(Trainer, tmp_path).train(resume_from_checkpoint=True)
    assert (tmp_path / "_pawl" / "previous" / "checkpoints" / "step-1").is_dir()


def test_a_second_train_trains_again_unless_it_resumes(tmp_path):
    class Twice:
        def train(self):
            super().train()
            return super().train()

    with pytest.raises(pawl.InputError, match="resume_from_checkpoint has nothing"):
        make(Trainer, tmp_path / "pawl").train(resume_from_checkpoint=True)
    first = assert_like_stock(tmp_path, lambda: dict(max_steps=3), Twice)
    assert (tmp_path / "pawl" / "_pawl" / "previous" / "checkpoints").is_dir()

    again = make(Trainer, tmp_path / "pawl", max_steps=3)
    with pytest.warns(UserWarning, match="had finished at step 3"):
        again.train(resume_from_checkpoint=True)
    assert torch.equal(weights_of(again.model), weights_of(first.model))

    longer = make(Trainer, tmp_path / "pawl", max_steps=6)
    assert longer.train(resume_from_checkpoint=True).global_step == 6
    assert [entry["step"] for entry in history(longer) if "loss" in entry] == [1, 2, 3, 4, 5, 6]
    assert not torch.equal(weights_of(longer.model), weights_of(first.model))


def test_the_run_folder_is_never_uploaded(tmp_path, monkeypatch):
    from huggingface_hub.utils import filter_repo_objects

    def upload_folder(folder_path, ignore_patterns, **_):
        files = [str(path.relative_to(folder_path)) for path in Path(folder_path).rglob("*.*")]
        return list(filter_repo_objects(files, ignore_patterns=ignore_patterns))

    hub = types.SimpleNamespace(upload_folder=upload_folder)
    monkeypatch.setattr(transformers.trainer, "hf_api", lambda: hub)
    trainer = make(Trainer, tmp_path, max_steps=1)
    trainer.train()
    vars(trainer).update(hub_model_id="a/b", create_model_card=lambda **_: None)
    uploaded = trainer.push_to_hub()
    assert "model.safetensors" in uploaded
    assert [name for name in uploaded if "/" in name] == []

    monkeypatch.setattr(pawl.transformers._trainer, "is_supervised", lambda: True)
    monkeypatch.setattr(pawl.transformers._folder, "Job", lambda _: {"run.dir": tmp_path / "run"})
    with pytest.raises(pawl.InputError, match="would upload the run folder"):
        trainer.push_to_hub()


def test_it_trains_after_a_stock_trainer_that_stopped_in_the_middle_of_a_step(tmp_path):
    synced = []

    class Noting(Trainer):
        def training_step(self, *arguments):
            synced.append(self.accelerator.sync_gradients)
            return super().training_step(*arguments)

    with pytest.raises(TypeError):
        make(transformers.Trainer, tmp_path, parts=dict(compute_loss_func=len)).train()
    trainer = make(Noting, tmp_path, max_steps=2)
    start = weights_of(trainer.model)
    trainer.train()
    assert not torch.equal(weights_of(trainer.model), start)
    assert synced[:4] == [False, True] * 2


def test_a_save_keeps_what_a_callback_has_put_into_its_folder(tmp_path):
    notes = tmp_path / "checkpoint-1" / "notes" / "predictions"

    class Noting(transformers.TrainerCallback):
        def on_evaluate(self, *_, **__):
            notes.parent.mkdir(parents=True)
            notes.write_text("mine")

    make(Trainer, tmp_path, max_steps=1, parts=dict(callbacks=[Noting()]), **EVERY_THIRD).train()
    assert notes.read_text() == "mine"
    assert (tmp_path / "checkpoint-1" / "model.safetensors").exists()


def test_a_worker_may_name_a_checkpoint_that_was_removed_while_it_started(tmp_path, monkeypatch):
    options = dict(max_steps=2, save_strategy="steps", save_steps=1, save_total_limit=1)
    make(Trainer, tmp_path, **options).train()
    folder = pawl.transformers._folder
    monkeypatch.setattr(folder, "Job", lambda _: {"run.dir": tmp_path / "_pawl" / "run"})
    folder.refuse_other_start(str(tmp_path), tmp_path / "checkpoint-1", local=False)
    with pytest.raises(pawl.InputError, match="resume_from_checkpoint names"):
        folder.refuse_other_start(str(tmp_path), tmp_path / "other" / "checkpoint-1", local=False)


def test_a_checkpoint_of_the_stock_trainer_is_refused(tmp_path):
    make(transformers.Trainer, tmp_path, max_steps=1, save_strategy="steps").train()
    with pytest.raises(pawl.InputError, match="resume_from_checkpoint names .*checkpoint-1"):
        make(Trainer, tmp_path).train(resume_from_checkpoint=True)


def test_state_that_is_kept_outside_the_snapshots_is_named(tmp_path):
    class Counter(transformers.EarlyStoppingCallback):
        def on_step_end(self, args, state, control, model, **_):
            self.steps = model.transformer.heat = state.global_step / 10
            trainer.data_collator.rate = self.steps

    class Counting(Trainer):
        def training_step(self, *arguments):
            self.step = getattr(self, "step", 0) + 1
            return super().training_step(*arguments)

    class Collator:
        def __init__(self):
            self.dice = random.Random(0)

        def __call__(self, samples):
            return collate(samples)

    parts = dict(callbacks=[Counter()], data_collator=Collator())
    options = dict(EVERY_THIRD, max_steps=2, load_best_model_at_end=True)
    trainer = make(Counting, tmp_path, parts=parts, **options)
    with pytest.warns(UserWarning) as warned:
        trainer.train()
    messages = "\n".join(str(warning.message) for warning in warned)
    assert "patience_counter" not in messages
    for name in "Counter.steps", "transformer.heat", "Counting.step", "or.dice", "or.rate":
        assert name in messages


def test_every_argument_is_either_honoured_or_refused():
    fields = {field.name for field in dataclasses.fields(transformers.TrainingArguments)}
    assert fields == HONOURED | REFUSED.keys()
    assert not HONOURED & REFUSED.keys()
    for method in "train", "evaluation_loop", "save_model", "log":
        ours, stock = (getattr(kind, method).__code__ for kind in (Trainer, transformers.Trainer))
        named = ours.co_varnames[: ours.co_argcount]
        assert named in (("self",), stock.co_varnames[: stock.co_argcount]), method


@pytest.mark.parametrize("name", REFUSED)
def test_a_refused_argument_is_named(tmp_path, name):
    args = transformers.TrainingArguments(str(tmp_path), use_cpu=True)
    setattr(args, name, "another value")
    with pytest.raises(pawl.InputError, match=rf"cannot honour {name} \("):
        Trainer(None, args)


def test_an_unknown_argument_is_refused_unless_it_is_the_scripts_own(tmp_path):
    @dataclasses.dataclass
    class Arguments(transformers.TrainingArguments):
        alpha: float = 0.5

    class Own(Trainer):
        own_arguments = {"alpha"}

    model = language_model()
    Own(model, Arguments(str(tmp_path), alpha=1))
    trainer = Trainer(model, Arguments(str(tmp_path)))
    trainer.args.alpha = 1
    with pytest.raises(pawl.InputError, match="cannot honour alpha"):
        trainer.train()


class Shuffling(Trainer):
    def get_train_dataloader(self):
        class Turning(list):
            def __iter__(self):
                self.reverse()
                return super().__iter__()

        return DataLoader(self.train_dataset, sampler=Turning(range(4)), collate_fn=collate)


class Looping(Trainer):
    def _run_epoch(self, **_):
        pass


class Loading(Trainer):
    def _load_best_model(self):
        pass


class EndsEpochs(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_epoch_stop = True


@pytest.mark.parametrize(
    "kind, options, message",
    [
        (Trainer, dict(optim="schedule_free_adamw"), "optim .schedule_free_adamw"),
        (Trainer, dict(parts=dict(callbacks=[EndsEpochs()])), "should_epoch_stop"),
        (
            Trainer,
            dict(stream=True, max_steps=2, eval_strategy="epoch"),
            'eval_strategy="epoch"',
        ),
        (Shuffling, {}, "another order each time"),
        (Looping, {}, "overrides _run_epoch"),
        (Loading, dict(EVERY_THIRD, load_best_model_at_end=True), "overrides _load_best_model"),
    ],
)
def test_what_cannot_be_honoured_is_named(tmp_path, kind, options, message):
    with pytest.raises(pawl.InputError, match=message):
        make(kind, tmp_path, **options).train()


def test_a_search_is_refused(tmp_path):
    with pytest.raises(pawl.InputError, match="trial"):
        make(Trainer, tmp_path).train(trial={"learning_rate": 1})
    with pytest.raises(pawl.InputError, match="hyperparameter_search"):
        make(Trainer, tmp_path).hyperparameter_search()
