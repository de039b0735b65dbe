#ifndef PAWL_TOOLS_PAWL_PREDICT_PORTIONS_H_
#define PAWL_TOOLS_PAWL_PREDICT_PORTIONS_H_

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "tools/pawl/predict/predictor.h"
#include "tools/pawl/predict/request.h"
#include "worker/data/samples/samples.h"

namespace pawl {

// As many consecutive samples as are in memory together. Which of them share a batch follows from
// their order alone.
struct Portion {
  std::vector<Batch> batches;  // None is empty.
  // By batch: each sample's cell in each kept column.
  std::vector<std::vector<std::string>> kept;
};

// Reads the request's `files` for the predictor, and returns their number. `use` gets each portion
// in turn, on another thread, while the next is read. kBadInput if there is no sample.
Result<uint64_t> ReadPortions(const ServingRequest& request, std::span<const Path> files,
                              const Predictor& predictor, const std::vector<std::string>& keep,
                              const std::function<Status(Portion&)>& use);

}  // namespace pawl

#endif  // PAWL_TOOLS_PAWL_PREDICT_PORTIONS_H_
