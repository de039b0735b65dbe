#ifndef PAWL_TOOLS_BENCH_PROGRAMS_H_
#define PAWL_TOOLS_BENCH_PROGRAMS_H_

#include <cstdint>
#include <string>

#include "pawl/status.h"

// The parts of pawl_bench. Each prints its measurements as lines of JSON.
namespace pawl::bench {

// A worker that computes nothing. The job must have as many slices as workers. Unless it
// expects `faults`, it fails if it does not get exactly one task of each step.
Status RunWorker(const std::string& job, uint64_t elements, uint64_t tensors, bool faults);

// The same with its own update.
Status RunReplica(const std::string& job, uint64_t elements);

// One of two workers of a table, each of whose slices takes the next `uses` ids of the file.
// Its loss is half the squared distance of each row that it uses from all ones.
Status RunZipfWorker(const std::string& job, const std::string& ids_file, uint64_t uses,
                     uint64_t width);

// One of two workers of a table with rows of 16. They make `rows` rows in the first `fill_steps`,
// and then each uses `uses` of them at random in every step.
Status RunTableWorker(const std::string& job, uint64_t rows, uint64_t fill_steps, uint64_t uses);

// A worker of a 1 MB model that sleeps where another would compute. It prints nothing.
Status RunSleeper(const std::string& job, uint64_t microseconds_per_sample);

// A server and two workers with no protocol: no headers, no checks, no commit and no recovery.
Status RunBareZmq(uint64_t elements, uint64_t steps);
Status RunBareSharedMemory(uint64_t elements, uint64_t steps);

// The real coordinator, with scripted members and no sockets. `run_dir` must be new.
Status RunCoordinator(const std::string& run_dir, uint32_t workers, uint64_t steps);

}  // namespace pawl::bench

#endif  // PAWL_TOOLS_BENCH_PROGRAMS_H_
