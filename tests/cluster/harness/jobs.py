"""Job files and overrides from flat keyword arguments."""

import json

_KEYS_BY_SECTION = {
    "run": "dir seed log_every_steps metrics_port",
    "cluster": "shards workers min_workers worker_command coordinator secret_file "
    "transport encrypt table_memory scratch_dir replicas",
    "data": "train train_labels eval eval_labels shuffle drop_last format label positive "
    "numeric numeric_transform categorical columns delimiter lists list_separator weight follow "
    "wait_for_files",
    "model": "hidden init_from init_exclude min_count expire_after_steps embedding_dim loss "
    "continue_from",
    "train": "epochs steps batch_size slices clip_norm clip_scope eval_every_steps "
    "gradient_dtype row_dtype weight_dtype mode max_staleness monitor monitor_goal patience",
    "optimizer": "lr weight_decay momentum nesterov betas eps alpha schedule warmup_steps "
    "schedule_steps min_lr decay_every_steps decay_factor plateau_patience group",
    "checkpoint": "interval every_steps keep keep_best store",
    "faults": "on_worker_loss backup_tasks heartbeat_timeout stall_warning stall_timeout "
    "startup_timeout give_up_after max_restarts on_nonfinite audit",
}
FULL_NAMES = {
    **{key: f"{name}.{key}" for name, keys in _KEYS_BY_SECTION.items() for key in keys.split()},
    "model": "model.kind",
    "optimizer": "optimizer.kind",
    "data_group": "data.group",
    "table": "table",
}


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, default=str)


def job_text(settings):
    """A setting of None is left out."""
    return "".join(f"{FULL_NAMES[k]} = {toml(v)}\n" for k, v in settings.items() if v is not None)


def overrides(settings):
    return [f"{FULL_NAMES[key]}={toml(value)}" for key, value in settings.items()]


def deciding_the_result(settings):
    """Those that Pawl's second promise lets the digest depend on."""
    free = ("cluster.", "checkpoint.", "faults.", "run.dir", "run.log_every_steps")
    return {
        key: value
        for key, value in settings.items()
        if key == "on_nonfinite" or not FULL_NAMES[key].startswith(free)
    }
