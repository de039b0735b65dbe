#!/usr/bin/env python3
"""Breaks one safety rule at a time, and requires the simulator to notice.

Usage: tests/sim/break_rules.py [BUILD_FOLDER]

The source tree is left alone: each changed file is compiled in a temporary folder and linked ahead
of the libraries of an existing Ninja build.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SEEDS = 20000

# The rule, its file, the code that keeps it, and what replaces that code.
RULES = [
    (
        "a commit waits until the twin has the sum",
        "ps/coordinator/failover/twins.cc",
        "if (twin.stage == Stage::kInStep) return LacksSum(index);",
        "if (twin.stage == Stage::kInStep) return false;",
    ),
    (
        "a step is logged only once it would survive a loss",
        "ps/coordinator/failover/step_log.cc",
        "kind == Event::STEP && !is_safe_(event.step())",
        "false",
    ),
    (
        "a new twin's tables forget what its shard's have",
        "ps/tables/copy_tables.cc",
        "stores_[store]->Expire(header.horizons(store));",
        "stores_[store]->Expire(header.horizons(store) + 1);",
    ),
    (
        "shards that skip to the replicas' step count its updates",
        "ps/shard/shard_start.cc",
        "*updates++ = standpoint.updates(static_cast<int>(chunk.tensor));",
        ";",
    ),
    (
        "a store keeps every object that its index names",
        "ps/checkpoint/remote/owned_store.cc",
        "used.insert(entry.object);",
        'if (path.find("rows") == std::string::npos) used.insert(entry.object);',
    ),
    (
        "a save counts only once the store's index has it",
        "ps/checkpoint/remote/owned_store.cc",
        "return changed_ ? Commit() : Status();",
        "return {};",
    ),
    (
        "a replica copies a shared sum only while it has that step",
        "common/transport/stamped_segment.cc",
        "return StampIn(stamp_).load() == stamp;",
        "return StampIn(stamp_).load() >= stamp;",
    ),
    (
        "a save waits for a snapshot of its own moment",
        "ps/coordinator/replicas/replicas.cc",
        "snapshot_->moment == moment();",
        "snapshot_->moment.step + 1 >= moment().step;",
    ),
    (
        "a checkpoint has what the evaluations have shown",
        "ps/checkpoint/format/catalog.cc",
        "  state.Describe(manifest);",
        "state.Describe(manifest); manifest.clear_steering();",
    ),
    (
        "fencing: a shard refuses a push of another generation",
        "ps/shard/shard.cc",
        "if (!SameGeneration(push.generation(), generation_) || !parameters_) return;",
        "if (!parameters_) return;",
    ),
    (
        "fencing: a member never returns to an earlier coordinator",
        "common/protocol/control_link.cc",
        "if (order.report_sequence() <= adopted_after_report_) return nullptr;",
        "",
    ),
    (
        "a repeated push is not added again",
        "ps/shard/gradient_sum.cc",
        "void GradientSum::Add(PartialSum partial, BufferPool& pool) {",
        """void GradientSum::Add(PartialSum partial, BufferPool& pool) {
             for (PartialSum& held : held_) {
               if (Covers(held, partial)) return Merge(held, std::move(partial), false, pool);
             }""",
    ),
    (
        "manifest last: a folder gets a checkpoint's name only once it is whole",
        "ps/checkpoint/format/catalog.cc",
        "Result<Path> Catalog::Publish(const Path& save_folder, const proto::Manifest& manifest) {",
        """Result<Path> Catalog::Publish(const Path& saving, const proto::Manifest& manifest) {
             const Path save_folder = folder_ / StepName(manifest.step());
             PAWL_RETURN_IF_ERROR(files_.Rename(saving, save_folder));
             PAWL_RETURN_IF_ERROR(files_.WriteFile(save_folder / kManifestName,
                                                   Seal(kManifestFormat, manifest)));
             PAWL_RETURN_IF_ERROR(files_.SyncFolder(save_folder));
             PAWL_RETURN_IF_ERROR(SyncAncestors());
             PAWL_RETURN_IF_ERROR(files_.SyncFolder(folder_));
             return save_folder;""",
    ),
    (
        "a save's folder is synced before it is published",
        "ps/checkpoint/format/catalog.cc",
        "PAWL_RETURN_IF_ERROR(files_.SyncFolder(save_folder));",
        "",
    ),
    (
        "an update never writes into a snapshot",
        "ps/shard/parameters.cc",
        "if (!array.empty() && !array.unique())",
        "if (false)",
    ),
    (
        "a late push does not count for the next step",
        "ps/shard/shard.cc",
        "if (push.step() < step || push.attempt()",
        "if (push.attempt()",
    ),
    (
        "a worker asks again for what a shard leaves unanswered",
        "worker/client/exchange.cc",
        "if (link.awaited == 0 || now - link.heard <= link.patience) continue;",
        "continue;",
    ),
    (
        "a closed connection proves a death only on the same host",
        "ps/coordinator/members/roster.cc",
        "if (member.seems_dead() && now",
        "if (member.disconnected && now",
    ),
    (
        "a member has time to connect again after an outage",
        "ps/coordinator/members/roster.cc",
        "(member.remote ? timing_.reconnect : Duration())",
        "Duration()",
    ),
    (
        "congestion is not silence",
        "worker/client/exchange.cc",
        "if (news != Incoming::Kind::kMoving || link.fruitless >= kMostFruitless) return;",
        "return;",
    ),
    (
        "a worker does not rewrite a segment that it has lent",
        "worker/client/contribution.cc",
        "if (!lent_) slot_.exposed.reset();",
        "slot_.exposed.reset();",
    ),
    (
        "a shard copies a segment that it has only borrowed",
        "ps/shard/parameters.cc",
        "push.lent() ?",
        "true ?",
    ),
    (
        "a snapshot keeps a row that changes before it is written",
        "ps/tables/row_store.cc",
        "for (Frozen* snapshot : snapshots_) snapshot->Preserve(place);",
        "",
    ),
    (
        "a changed row is written before it leaves memory",
        "ps/tables/row_store.cc",
        "if (cold_) NoteChange(uses_[places[i]]);",
        "",
    ),
    (
        "a checkpoint holds the files that were trained on",
        "ps/coordinator/rounds/file_feed.cc",
        "std::ranges::move(std::exchange(taken_, {}), std::back_inserter(state.files));",
        "std::ignore = state;",
    ),
    (
        "a save does not build on one that was abandoned",
        "ps/tables/chains.cc",
        "chains_[latest->chain].usable = false;",
        "",
    ),
    (
        "a checkpoint holds an async run's unfinished batches",
        "ps/coordinator/rounds/async_rounds.cc",
        "unfinished_(position.unfinished().begin(), position.unfinished().end()) {}",
        "unfinished_() { next_batch_ -= position.unfinished_size(); }",
    ),
    (
        "a batch is computed again once it is too stale",
        "ps/coordinator/rounds/async_rounds.cc",
        "step - std::min(step, staleness)",
        "0",
    ),
    (
        "a worker gets the frozen bytes in which the run differs from it",
        "ps/shard/frozen_parcels.cc",
        "if (request.hashes(i) != HashesAt(position)) return position;",
        "if (i > 0 && request.hashes(i) != HashesAt(position)) return position;",
    ),
    (
        "a frozen tensor that the program has changed is pulled again before the next slice",
        "worker/client/session.cc",
        "if (stage_ == Stage::kReady) stage_.Become(Stage::kPulling);",
        "",
    ),
    (
        "a slice of weight 0 adds nothing",
        "worker/client/session.cc",
        "loss = 0;\n    rows_.Clear();",
        "loss = 0;",
    ),
    (
        "a conviction removes the checkpoints that the worker had a part in",
        "ps/coordinator/coordinator.cc",
        "recovery_.TrustOnly(conviction.trusted_steps);",
        "",
    ),
    (
        "a run that ends with unaudited work says so",
        "ps/coordinator/audits/auditor.cc",
        "void Auditor::OnFinish(const TrainState& state) {",
        "void Auditor::OnFinish(const TrainState& state) { return;",
    ),
    (
        "retention keeps the checkpoint that a conviction would need",
        "ps/coordinator/saving/run_store.cc",
        "needed.push_back(entry.step());",
        ";",
    ),
    (
        "a slice is not blamed for one worker's deaths",
        "ps/coordinator/blame.cc",
        "guilty = guilty || IsGuilty(toll, plan, worker.id);",
        "guilty = guilty || toll.deaths() >= 2;",
    ),
]


def build_broken(build, scratch, file, kept, broken):
    source = (ROOT / file).read_text()
    (scratch / "changed.cc").write_text(source.replace(kept, broken))
    # The build compiles files in batches, and the whole batch is replaced.
    include = f'#include "{ROOT / file}"'
    commands = json.loads((build / "compile_commands.json").read_text())
    batch = next(c for c in commands if include in Path(c["file"]).read_text())
    text = Path(batch["file"]).read_text().replace(include, '#include "changed.cc"')
    (scratch / "broken.cc").write_text(text)
    compile_words = shlex.split(batch["command"])
    flags = compile_words[: compile_words.index("-o")]
    object_file = str(scratch / "broken.o")
    subprocess.run(
        [*flags, "-w", "-O0", "-c", scratch / "broken.cc", "-o", object_file], cwd=build, check=True
    )

    link = subprocess.check_output(["ninja", "-t", "commands", "-s", "bin/simulator"], cwd=build)
    link_words = [word for word in shlex.split(link.decode()) if word not in (":", "&&")]
    output = link_words.index("-o")
    link_words[output : output + 2] = [object_file, "-o", str(scratch / "simulator")]
    subprocess.run(link_words, cwd=build, check=True)
    return scratch / "simulator"


def is_caught(build, rule, *change):
    with tempfile.TemporaryDirectory() as scratch:
        simulator = build_broken(build, Path(scratch), *change)
        run = subprocess.run(
            [simulator, "--seeds", str(SEEDS)], capture_output=True, text=True, check=False
        )
    caught = "failed at" in run.stdout
    outcome = (run.stdout + run.stderr).splitlines()[0]
    print(f"{'caught' if caught else 'MISSED'}: {rule}\n    {outcome}", flush=True)
    return caught


def main():
    build = Path(sys.argv[1] if len(sys.argv) > 1 else ROOT / "build").resolve()
    for rule, file, kept, _ in RULES:
        if (ROOT / file).read_text().count(kept) != 1:
            return f"error: '{rule}' no longer applies: {file} must have exactly one: {kept}"
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        caught = list(pool.map(lambda rule: is_caught(build, *rule), RULES))
    return 0 if all(caught) else 1


if __name__ == "__main__":
    sys.exit(main())
