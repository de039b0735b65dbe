"""Which of the Trainer's arguments Pawl honours. It refuses the others by name."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import Any

import transformers
from transformers.trainer_pt_utils import AcceleratorConfig

from pawl._errors import InputError

_HONOURED_BY_TOPIC = {
    "length": "num_train_epochs max_steps per_device_train_batch_size gradient_accumulation_steps",
    "optimizer": """learning_rate lr_scheduler_type lr_scheduler_kwargs warmup_steps optim
        optim_args optim_target_modules weight_decay adam_beta1 adam_beta2 adam_epsilon
        max_grad_norm""",
    "loss": "average_tokens_across_devices label_smoothing_factor label_names neftune_noise_alpha",
    "arithmetic": """bf16 fp16 bf16_full_eval fp16_full_eval tf32 use_cpu full_determinism seed
        torch_compile torch_compile_backend torch_compile_mode use_liger_kernel
        liger_kernel_config""",
    "memory": """activation_checkpointing activation_checkpointing_kwargs gradient_checkpointing
        gradient_checkpointing_kwargs use_cache torch_empty_cache_steps""",
    "data": """data_seed train_sampling_strategy length_column_name remove_unused_columns
        dataloader_drop_last dataloader_num_workers dataloader_pin_memory
        dataloader_persistent_workers dataloader_prefetch_factor
        dataloader_multiprocessing_context""",
    "logs": """logging_strategy logging_steps logging_first_step logging_nan_inf_filter
        include_num_input_tokens_seen log_level disable_tqdm report_to run_name project
        trackio_space_id trackio_bucket_id trackio_static_space_id""",
    "evaluation": """eval_strategy eval_steps eval_delay eval_on_start per_device_eval_batch_size
        prediction_loss_only eval_do_concat_batches eval_use_gather_object eval_accumulation_steps
        include_for_metrics batch_eval_metrics""",
    "saving": """output_dir save_strategy save_steps save_total_limit save_only_model
        load_best_model_at_end metric_for_best_model greater_is_better
        restore_callback_states_from_checkpoint""",
    "push_to_hub()": "hub_token hub_private_repo hub_model_id hub_revision",
    "the script's own": "do_train do_eval do_predict resume_from_checkpoint",
}
HONOURED = frozenset(name for names in _HONOURED_BY_TOPIC.values() for name in names.split())

_REFUSED_BY_REASON = {
    "each worker holds the whole model": "fsdp fsdp_config deepspeed parallelism_config",
    "Pawl takes the place of torch.distributed": """ddp_find_unused_parameters ddp_bucket_cap_mb
        ddp_broadcast_buffers ddp_static_graph ddp_backend ddp_timeout local_rank
        accelerator_config""",
    "one worker at a time logs and saves": "log_on_each_node log_level_replica save_on_each_node",
    "the batches would depend on the worker": "auto_find_batch_size dataloader_in_order",
    "a run always resumes at its next batch": "ignore_data_skip",
    "a run that gets SIGTERM saves a checkpoint of its own": "enable_jit_checkpoint",
    "it keeps state that differs from worker to worker": "debug skip_memory_metrics",
    "nothing is uploaded during a run; call push_to_hub() after train()": """push_to_hub
        hub_strategy hub_always_push""",
}
REFUSED = {name: why for why, names in _REFUSED_BY_REASON.items() for name in names.split()}

_UNKNOWN = (
    "Pawl does not know it; if your own code is what reads it, list it in your Trainer class's "
    "own_arguments"
)
# What TrainingArguments makes of these fields' declared defaults.
_FILLED_IN = {"debug": [], "accelerator_config": AcceleratorConfig()}
_OUTSIDE_THE_STEP = "changes the weights outside its step()"
_TAKEN_OVER = [
    "_inner_training_loop",
    "_run_epoch",
    "get_resumed_dataloader",
    "_load_from_checkpoint",
    "_load_optimizer_and_scheduler",
    "_load_scaler",
    "_load_rng_state",
    "_load_callback_state",
]


def _is_default(field: dataclasses.Field[Any], value: object) -> bool:
    declared = field.default_factory() if callable(field.default_factory) else field.default
    return any(value == default for default in (declared, _FILLED_IN.get(field.name, declared)))


def _refusals(args: Any, own: Collection[str]) -> Iterator[str]:
    for field in dataclasses.fields(args):
        name = field.name
        accepted = name in HONOURED or (name in own and name not in REFUSED)
        if not accepted and not _is_default(field, getattr(args, name)):
            yield f"{name} ({REFUSED.get(name, _UNKNOWN)})"
    optim = getattr(args.optim, "value", args.optim)
    if any(mark in optim for mark in ("lomo", "layerwise", "schedule_free")):
        yield f"optim ({optim} {_OUTSIDE_THE_STEP})"


def refuse_arguments(args: Any, own: Collection[str]) -> None:
    if refusals := list(_refusals(args, own)):
        raise InputError("pawl.transformers.Trainer cannot honour " + ", nor ".join(refusals))
    if args.world_size > 1:
        raise InputError("start the script with `pawl run`, in place of torchrun or accelerate")
    if args.n_gpu > 1:
        raise InputError(
            f"this worker sees {args.n_gpu} GPUs, and uses one; set CUDA_VISIBLE_DEVICES"
        )


def refuse_own_loop(trainer: Any) -> None:
    names = _TAKEN_OVER + ["_load_best_model"] * trainer.args.load_best_model_at_end
    for kind in type(trainer).__mro__:
        if kind is not transformers.Trainer and not kind.__module__.startswith("pawl."):
            for name in filter(vars(kind).__contains__, names):
                raise InputError(f"{kind.__name__} overrides {name}, whose work Pawl does itself")


def refuse_optimizer(optimizer: Any) -> None:
    """One with modes, such as a schedule-free one, swaps the weights for an evaluation."""
    while hasattr(optimizer, "optimizer"):
        optimizer = optimizer.optimizer
    if callable(getattr(optimizer, "eval", None)):
        raise InputError(f"the optimizer, a {type(optimizer).__name__}, {_OUTSIDE_THE_STEP}")
