#include "common/model_spec.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cfloat>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "common/limits.h"

namespace pawl {

namespace {

// "(64)", or "(64) as a buffer of I64"
std::string DescribeTensor(const proto::TensorSpec& tensor) {
  if (!tensor.buffer()) return FormatShape(tensor);
  return fmt::format("{} as a buffer of {}", FormatShape(tensor),
                     tensor.has_dtype() ? tensor.dtype() : "averaged floats");
}

}  // namespace

uint64_t DtypeBytes(std::string_view dtype) {
  static constexpr std::array<std::pair<std::string_view, uint64_t>, 14> kSizes = {{{"BOOL", 1},
                                                                                    {"U8", 1},
                                                                                    {"I8", 1},
                                                                                    {"U16", 2},
                                                                                    {"I16", 2},
                                                                                    {"F16", 2},
                                                                                    {"BF16", 2},
                                                                                    {"U32", 4},
                                                                                    {"I32", 4},
                                                                                    {"F32", 4},
                                                                                    {"U64", 8},
                                                                                    {"I64", 8},
                                                                                    {"F64", 8},
                                                                                    {"C64", 8}}};
  for (const auto& [name, bytes] : kSizes) {
    if (name == dtype) return bytes;
  }
  return 0;
}

uint64_t ElementCount(const proto::TensorSpec& tensor) {
  constexpr uint64_t kTooMany = kMaxModelElements + 1;
  uint64_t count = tensor.has_dtype() ? DtypeBytes(tensor.dtype()) : 1;
  for (const uint64_t extent : tensor.shape()) {
    if (__builtin_mul_overflow(count, extent, &count) || count > kTooMany) count = kTooMany;
  }
  return count;
}

std::string FormatShape(const proto::TensorSpec& tensor) {
  return fmt::format("({})", fmt::join(tensor.shape(), ", "));
}

std::vector<std::string> NamesOf(const proto::TensorSpec& tensor) {
  std::vector<std::string> names = {tensor.name()};
  names.insert(names.end(), tensor.aliases().begin(), tensor.aliases().end());
  return names;
}

Status CheckModel(const proto::ModelSpec& model) {
  if (static_cast<uint64_t>(model.tensors_size()) > kMaxTensors) {
    return Status::BadInput(fmt::format("the model has {} tensors, and the limit is {}",
                                        model.tensors_size(), kMaxTensors));
  }
  if (model.samples() == 0) return Status::BadInput("there are no training samples");
  if (std::max(model.samples(), model.eval_samples()) > kMaxSamples) {
    return Status::BadInput(fmt::format("there are more than {} samples", kMaxSamples));
  }
  if (model.data_version().size() > kMaxNameBytes) {
    return Status::BadInput(fmt::format("the data's version has over {} bytes", kMaxNameBytes));
  }
  std::unordered_set<std::string> names;
  const auto add_name = [&](const std::string& name) {
    if (name.empty() || name.size() > kMaxNameBytes || name.find('\0') != std::string::npos) {
      return Status::BadInput(fmt::format("tensor name '{}' must have 1 to {} bytes and no NUL",
                                          name.substr(0, 60), kMaxNameBytes));
    }
    if (!names.insert(name).second) {
      return Status::BadInput(fmt::format("two tensors are named '{}'", name));
    }
    if (names.size() <= kMaxTensors) return Status();
    return Status::BadInput(fmt::format("the model's tensors have over {} names", kMaxTensors));
  };
  uint64_t elements = 0;
  for (const proto::TensorSpec& tensor : model.tensors()) {
    const std::string& name = tensor.name();
    PAWL_RETURN_IF_ERROR(add_name(name));
    for (const std::string& alias : tensor.aliases()) PAWL_RETURN_IF_ERROR(add_name(alias));
    if (tensor.has_dtype() && (!tensor.buffer() || DtypeBytes(tensor.dtype()) == 0)) {
      return Status::BadInput(
          fmt::format("tensor '{}' has dtype '{}'; only an exact buffer has one, such as I64", name,
                      tensor.dtype().substr(0, 20)));
    }
    if (static_cast<uint64_t>(tensor.shape_size()) > kMaxTensorRank) {
      return Status::BadInput(
          fmt::format("tensor '{}' has more than {} dimensions", name, kMaxTensorRank));
    }
    elements += ElementCount(tensor);
    if (elements > kMaxModelElements) {
      return Status::BadInput(fmt::format("with tensor '{}' {} the model has more than {} values",
                                          name, FormatShape(tensor), kMaxModelElements));
    }
  }
  if (static_cast<uint64_t>(model.tables_size()) > kMaxTables) {
    return Status::BadInput(fmt::format("the model has {} tables, and the limit is {}",
                                        model.tables_size(), kMaxTables));
  }
  for (const proto::TableSpec& table : model.tables()) {
    for (const std::string& name : {table.name(), KeysName(table), ValuesName(table)}) {
      PAWL_RETURN_IF_ERROR(add_name(name));
    }
    if (table.dim() == 0 || table.dim() > kMaxTableDim) {
      return Status::BadInput(fmt::format("table '{}' has rows of {}; they have 1 to {} values",
                                          table.name(), table.dim(), kMaxTableDim));
    }
    if (!(table.init_scale() >= 0 && table.init_scale() <= FLT_MAX)) {
      return Status::BadInput(
          fmt::format("the init_scale of table '{}' is negative or not finite", table.name()));
    }
  }
  if (elements == 0 && model.tables().empty()) {
    return Status::BadInput("the model has no values to train");
  }
  return {};
}

Status CheckSameModel(const proto::ModelSpec& run, const proto::ModelSpec& worker) {
  std::unordered_map<std::string_view, const proto::TensorSpec*> unmatched;
  for (const proto::TensorSpec& tensor : worker.tensors()) unmatched[tensor.name()] = &tensor;
  const auto differ = [](const std::string& name, std::string in_run, std::string in_worker) {
    return Status::BadInput(
        fmt::format("tensor '{}' is {} in the run and {} in the worker", name, in_run, in_worker));
  };
  for (const proto::TensorSpec& tensor : run.tensors()) {
    const auto found = unmatched.extract(tensor.name());
    if (found.empty()) return differ(tensor.name(), FormatShape(tensor), "missing");
    const proto::TensorSpec& other = *found.mapped();
    if (DescribeTensor(tensor) != DescribeTensor(other)) {
      return differ(tensor.name(), DescribeTensor(tensor), DescribeTensor(other));
    }
    if (!std::ranges::equal(tensor.aliases(), other.aliases())) {
      const auto ties = [](const proto::TensorSpec& spec) {
        return spec.aliases().empty()
                   ? "not tied"
                   : fmt::format("tied to '{}'", fmt::join(spec.aliases(), "', '"));
      };
      return differ(tensor.name(), ties(tensor), ties(other));
    }
  }
  for (const proto::TensorSpec& tensor : worker.tensors()) {
    if (unmatched.contains(tensor.name())) {
      return differ(tensor.name(), "missing", FormatShape(tensor));
    }
  }
  for (int i = 0; i < run.tensors_size(); ++i) {
    if (run.tensors(i).name() != worker.tensors(i).name()) {
      return Status::BadInput(fmt::format("tensor {} is '{}' in the run and '{}' in the worker", i,
                                          run.tensors(i).name(), worker.tensors(i).name()));
    }
  }
  if (run.samples() != worker.samples()) {
    return Status::BadInput(
        fmt::format("the number of samples is {} in the run and {} in the worker", run.samples(),
                    worker.samples()));
  }
  return CheckSameTables(run, worker);
}

Status CheckSameTables(const proto::ModelSpec& run, const proto::ModelSpec& worker) {
  const auto describe = [](const proto::ModelSpec& model, int i) -> std::string {
    if (i >= model.tables_size()) return "missing";
    const proto::TableSpec& table = model.tables(i);
    return fmt::format("'{}' with rows of {} and init_scale {}", table.name(), table.dim(),
                       table.init_scale());
  };
  for (int i = 0; i < std::max(run.tables_size(), worker.tables_size()); ++i) {
    if (describe(run, i) == describe(worker, i)) continue;
    return Status::BadInput(fmt::format("table {} is {} in the run and {} in the worker", i,
                                        describe(run, i), describe(worker, i)));
  }
  return {};
}

}  // namespace pawl
