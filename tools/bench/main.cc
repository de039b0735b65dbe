#include <exception>
#include <stdexcept>

#include "common/base/limits.h"
#include "common/base/strings.h"
#include "common/program/program.h"
#include "tools/bench/problem.h"
#include "tools/bench/programs.h"

namespace pawl::bench {
namespace {

constexpr char kUsage[] = R"(Usage: pawl_bench worker|survivor JOB ELEMENTS TENSORS
       pawl_bench replica JOB ELEMENTS
       pawl_bench zipf JOB IDS_FILE USES WIDTH
       pawl_bench table JOB ROWS FILL_STEPS USES
       pawl_bench sleeper JOB MICROSECONDS
       pawl_bench bare-zmq|bare-shm ELEMENTS STEPS
       pawl_bench coordinator RUN_DIR WORKERS STEPS
The programs that tools/bench.sh times.)";

uint64_t ParseCount(const std::string& word, uint64_t most) {
  const uint64_t count = ParseNumber<uint64_t>(word).value_or(0);
  if (count >= 1 && count <= most) return count;
  throw std::invalid_argument(fmt::format("'{}' is not a number from 1 to {}", word, most));
}

Status Main(const std::vector<std::string>& arguments) {
  PAWL_ASSIGN_OR_RETURN(const auto words, ParseFlags(arguments, {}, kUsage));
  if (words.size() == 4 && (words[0] == "worker" || words[0] == "survivor")) {
    const uint64_t elements = ParseCount(words[2], kMaxModelElements);
    return RunWorker(words[1], elements, ParseCount(words[3], elements), words[0] == "survivor");
  }
  if (words.size() == 3 && words[0] == "replica")
    return RunReplica(words[1], ParseCount(words[2], kMaxModelElements));
  if (words.size() == 5 && words[0] == "zipf")
    return RunZipfWorker(words[1], words[2], ParseCount(words[3], 1 << 24),
                         ParseCount(words[4], 4096));
  if (words.size() == 5 && words[0] == "table") {
    return RunTableWorker(words[1], ParseCount(words[2], kMaxModelElements),
                          ParseCount(words[3], kMostSteps), ParseCount(words[4], 1 << 20));
  }
  if (words.size() == 3 && words[0] == "sleeper") {
    return RunSleeper(words[1], ParseCount(words[2], 1 << 20));
  }
  if (words.size() == 3 && (words[0] == "bare-zmq" || words[0] == "bare-shm")) {
    const auto run = words[0] == "bare-zmq" ? RunBareZmq : RunBareSharedMemory;
    return run(ParseCount(words[1], kMaxModelElements), ParseCount(words[2], kMostSteps));
  }
  if (words.size() == 4 && words[0] == "coordinator") {
    return RunCoordinator(words[1], static_cast<uint32_t>(ParseCount(words[2], kMaxWorkers)),
                          ParseCount(words[3], kMostSteps));
  }
  return Status::BadInput("these arguments name no program; try --help");
}

}  // namespace
}  // namespace pawl::bench

int main(int argc, char** argv) {
  // The bare loops get the same tuning of malloc as Pawl's programs.
  pawl::InitProgram(argv[0]);
  try {
    return pawl::ExitStatus(pawl::bench::Main({argv + 1, argv + argc}));
  } catch (const std::invalid_argument& error) {
    return pawl::ExitStatus(pawl::Status::BadInput(error.what()));
  } catch (const std::exception& error) {
    return pawl::ExitStatus(pawl::Status::Failed(error.what()));
  }
}
