#include "common/model/model_spec.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cfloat>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "common/base/hash.h"
#include "common/base/limits.h"

namespace pawl {

namespace {

// "(64)", or "(64) as a buffer of I64". It leaves out what may change when a run resumes.
std::string DescribeTensor(const proto::TensorSpec& tensor) {
  if (tensor.buffer()) {
    return fmt::format("{} as a buffer of {}", FormatShape(tensor),
                       tensor.has_dtype() ? tensor.dtype() : "averaged floats");
  }
  if (IsLocal(tensor))
    return fmt::format("{} of {} and local", FormatShape(tensor), tensor.dtype());
  if (IsFloatDtype(DtypeOf(tensor))) return FormatShape(tensor);
  return fmt::format("{} of {}", FormatShape(tensor), tensor.dtype());
}

// Format 1 has only exact buffers for what is now frozen bytes.
bool HoldSameBytes(const proto::TensorSpec& a, const proto::TensorSpec& b) {
  return a.has_dtype() && a.dtype() == b.dtype() && IsLocal(a) == IsLocal(b) &&
         std::ranges::equal(a.shape(), b.shape());
}

Status CheckForm(const proto::TensorSpec& tensor) {
  const bool bytes = tensor.form() != proto::TensorSpec::FLOATS;
  if (tensor.has_dtype() && (tensor.buffer() == bytes || DtypeBytes(tensor.dtype()) == 0)) {
    return Status::BadInput(fmt::format(
        "tensor '{}' has dtype '{}'; only an exact buffer or a frozen tensor has one, such as I64",
        tensor.name(), tensor.dtype().substr(0, 20)));
  }
  if ((bytes && !(tensor.frozen() && tensor.has_dtype())) ||
      tensor.hash().size() != (IsLocal(tensor) ? kHashBytes : 0)) {
    return Status::BadInput(fmt::format("frozen tensor '{}' is malformed", tensor.name()));
  }
  return {};
}

}  // namespace

uint64_t ValueCount(const proto::TensorSpec& tensor) {
  constexpr uint64_t kTooMany = kMaxModelElements + 1;
  uint64_t count = 1;
  for (const uint64_t extent : tensor.shape()) {
    if (__builtin_mul_overflow(count, extent, &count) || count > kTooMany) count = kTooMany;
  }
  return count;
}

uint64_t ElementCount(const proto::TensorSpec& tensor) {
  if (IsLocal(tensor)) return 0;
  return IsExact(tensor) ? ByteCount(tensor)
                         : (ByteCount(tensor) + sizeof(float) - 1) / sizeof(float);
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
    PAWL_RETURN_IF_ERROR(CheckForm(tensor));
    if (static_cast<uint64_t>(tensor.shape_size()) > kMaxTensorRank) {
      return Status::BadInput(
          fmt::format("tensor '{}' has more than {} dimensions", name, kMaxTensorRank));
    }
    elements += ElementCount(tensor);
    if (std::max(elements, ValueCount(tensor)) > kMaxModelElements) {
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
    if (DescribeTensor(tensor) != DescribeTensor(other) && !HoldSameBytes(tensor, other)) {
      return differ(tensor.name(), DescribeTensor(tensor), DescribeTensor(other));
    }
    if (tensor.hash() != other.hash()) {
      return Status::BadInput(fmt::format(
          "frozen tensor '{}' has other values in the worker than in the run, which has only their "
          "hash; load the base that the run began with",
          tensor.name()));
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
  if (run.replicated() != worker.replicated()) {
    return Status::BadInput(fmt::format(
        "the {} has its own update, and the {} leaves that to the shards; to change over, start a "
        "new run with model.init_from",
        run.replicated() ? "run" : "worker", run.replicated() ? "worker" : "run"));
  }
  for (const auto& [key, ours, theirs] :
       {std::tuple("numeric", &run.columns().numeric(), &worker.columns().numeric()),
        std::tuple("categorical", &run.columns().categorical(), &worker.columns().categorical()),
        std::tuple("lists", &run.columns().lists(), &worker.columns().lists())}) {
    const auto [in_run, in_worker] = std::ranges::mismatch(*ours, *theirs);
    if (in_run == ours->end() && in_worker == theirs->end()) continue;
    return Status::BadInput(fmt::format(
        "the patterns in data.{} stand for other columns than the run began with: it has '{}' "
        "where the worker's data has '{}'",
        key, in_run == ours->end() ? "" : *in_run, in_worker == theirs->end() ? "" : *in_worker));
  }
  if (run.samples() != worker.samples()) {
    const auto count = [](const proto::ModelSpec& model) {
      return model.streamed() ? "None" : std::to_string(model.samples());
    };
    return Status::BadInput(fmt::format(
        "the number of samples is {} in the run and {} in the worker{}", count(run), count(worker),
        run.files().empty() ? "" : "; to train on files as they arrive, set data.follow"));
  }
  return CheckSameTables(run, worker);
}

Status CheckSameFreezing(const proto::ModelSpec& run, const proto::ModelSpec& worker) {
  const auto differ = [](const std::string& what, std::string in_run, std::string in_worker) {
    return Status::BadInput(
        fmt::format("{} is {} in the run and {} in the newcomer", what, in_run, in_worker));
  };
  const auto state = [](const auto& spec) { return spec.frozen() ? "frozen" : "trained"; };
  const auto form = [](const proto::TensorSpec& spec) {
    return spec.form() == proto::TensorSpec::FLOATS ? "held as floats" : "of " + spec.dtype();
  };
  for (int i = 0; i < run.tensors_size(); ++i) {
    const proto::TensorSpec& ours = run.tensors(i);
    const proto::TensorSpec& theirs = worker.tensors(i);
    const std::string what = fmt::format("tensor '{}'", ours.name());
    if (ours.frozen() != theirs.frozen()) return differ(what, state(ours), state(theirs));
    if (form(ours) != form(theirs)) return differ(what, form(ours), form(theirs));
  }
  for (int i = 0; i < run.tables_size(); ++i) {
    if (run.tables(i).frozen() == worker.tables(i).frozen()) continue;
    return differ(fmt::format("table '{}'", run.tables(i).name()), state(run.tables(i)),
                  state(worker.tables(i)));
  }
  return {};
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
