#include <gflags/gflags.h>

#include <algorithm>
#include <array>

#include "common/base/strings.h"
#include "common/os/open_files.h"
#include "common/os/url.h"
#include "common/program/program.h"
#include "common/store/stores.h"
#include "ps/checkpoint/format/verify.h"
#include "ps/checkpoint/remote/store_router.h"
#include "tools/pawl/ckpt/subcommands.h"
#include "tools/pawl/command/commands.h"
#include "tools/pawl/command/flags.h"
#include "tools/pawl/command/terminal.h"

DEFINE_bool(trained_only, false, "Export only what the run trains or has changed");
DEFINE_bool(tied_once, false, "Export a tied tensor under one name");
DEFINE_string(since, "", "Export of each table only what has changed since this checkpoint");
DEFINE_string(dtype, "f32", "The type of the exported floats");

namespace pawl {
namespace {

constexpr std::string_view kCkptUsage = R"(Usage:
  pawl ckpt list RUN_DIR [--json]    the run's checkpoints, oldest first
  pawl ckpt show CKPT [--json]       tensors, shapes, norms, optimizer and job
  pawl ckpt verify CKPT              read every byte; exit 1 names what is damaged
  pawl ckpt diff CKPT CKPT           per-tensor differences; exit 0 if equal, 1 if not
  pawl ckpt export CKPT --out FILE   the weights as safetensors
      --trained_only                 only what the run trains or has changed, such as an adapter
      --dtype f32|bf16|f16           the type of the floats; the default is f32
      --tied_once                    a tied tensor under one name, for safetensors' load_model
      --since EARLIER_CKPT           of each table only the changed rows, and NAME.removed
  pawl ckpt copy RUN_DIR STORE       a run, or one CKPT, into an empty checkpoint.store

CKPT is a checkpoint's folder, or a run folder for its newest. A store, such as s3://bucket/run,
can stand for a run folder.)";

using Operands = std::vector<std::string>;

Result<int> SuccessOr(const Status& status) { return status.ok() ? Result<int>(0) : status; }

Result<int> RunList(const Operands& paths, std::string& output) {
  return SuccessOr(ckpt::List(AnyStorage().storage(), paths[0], FLAGS_json, output));
}

Result<int> RunShow(const Operands& paths, std::string& output) {
  return SuccessOr(ckpt::Show(AnyStorage().storage(), paths[0], FLAGS_json, output));
}

Result<int> RunVerify(const Operands& paths, std::string& output) {
  PAWL_ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                        VerifyCheckpoint(AnyStorage().storage(), paths[0]));
  output = fmt::format("{} is whole: step {}, {}, digest {}\n", checkpoint.path.string(),
                       checkpoint.manifest.step(), FormatBytes(StoredBytes(checkpoint.manifest)),
                       checkpoint.manifest.digest());
  return 0;
}

Result<int> RunDiff(const Operands& paths, std::string& output) {
  PAWL_ASSIGN_OR_RETURN(const bool equal,
                        ckpt::Diff(AnyStorage().storage(), paths[0], paths[1], output));
  return equal ? 0 : kExitFailed;
}

Result<int> RunExport(const Operands& paths, std::string& output) {
  if (FLAGS_out.empty()) return Status::BadInput("pawl ckpt export needs --out FILE.safetensors");
  constexpr std::array<std::string_view, 3> kDtypes = {kF32, "BF16", "F16"};
  const auto* const dtype = std::ranges::find_if(
      kDtypes, [](std::string_view name) { return SameIgnoringCase(name, FLAGS_dtype); });
  if (dtype == kDtypes.end()) {
    return Status::BadInput(
        fmt::format("--dtype is f32, bf16 or f16, not '{}'", Printable(FLAGS_dtype)));
  }
  ckpt::ExportOptions options = {FLAGS_trained_only, FLAGS_tied_once, std::string(*dtype)};
  // An unset variable in a nightly script must not turn a delta into a whole export.
  if (!gflags::GetCommandLineFlagInfoOrDie("since").is_default) {
    if (FLAGS_since.empty()) return Status::BadInput("--since needs a checkpoint");
    options.since = FLAGS_since;
  }
  CatchStopSignals();
  const Status status = ckpt::Export(AnyStorage().storage(), paths[0], FLAGS_out, output, options);
  if (status.code() == Status::Code::kCancelled) return kExitSignalBase + StopSignal();
  return SuccessOr(status);
}

Result<int> RunCopy(const Operands& paths, std::string& output) {
  return SuccessOr(ckpt::Copy(AnyStorage().storage(), paths[0], RealStore(), paths[1], output));
}

struct CkptSubcommand {
  std::string_view name;
  size_t operands;
  std::vector<std::string> flags;
  Result<int> (*run)(const Operands& paths, std::string& output);
};

Result<int> DispatchCkpt(const std::vector<std::string>& arguments, std::string& output) {
  const std::vector<CkptSubcommand> subcommands = {
      {"list", 1, {"json"}, RunList},
      {"show", 1, {"json"}, RunShow},
      {"verify", 1, {}, RunVerify},
      {"copy", 2, {}, RunCopy},
      {"diff", 2, {}, RunDiff},
      {"export", 1, {"out", "trained_only", "tied_once", "dtype", "since"}, RunExport}};
  PAWL_ASSIGN_OR_RETURN(
      Operands words,
      ParseFlags(arguments, {"json", "out", "trained_only", "tied_once", "dtype", "since"},
                 kCkptUsage));
  if (words.empty()) {
    return Status::BadInput(fmt::format("pawl ckpt needs a command\n{}", kCkptUsage));
  }
  const auto subcommand = std::ranges::find(subcommands, words[0], &CkptSubcommand::name);
  if (subcommand == subcommands.end()) {
    return Status::BadInput(fmt::format("pawl ckpt has no command '{}'\n{}", words[0], kCkptUsage));
  }
  // Again, to refuse the flags of other subcommands.
  PAWL_RETURN_IF_ERROR(ParseFlags(arguments, subcommand->flags, kCkptUsage).status());
  words.erase(words.begin());
  if (words.size() != subcommand->operands) {
    return Status::BadInput(fmt::format("pawl ckpt {} takes {}\n{}", subcommand->name,
                                        subcommand->operands == 1 ? "one folder" : "two folders",
                                        kCkptUsage));
  }
  for (const std::string& word : words)
    PAWL_RETURN_IF_ERROR(IsUrl(word) ? CheckUrl(word) : Status());
  return subcommand->run(words, output);
}

}  // namespace

int RunCkptCommand(const std::vector<std::string>& arguments) {
  const gflags::FlagSaver restore_flags;
  AllowManyOpenFiles();
  std::string output;
  const Result<int> exit_status = DispatchCkpt(arguments, output);
  if (const Status printed = Print(output); !printed.ok()) return ExitStatus(printed);
  return exit_status.ok() ? *exit_status : ExitStatus(exit_status.status());
}

}  // namespace pawl
