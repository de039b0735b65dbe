#include <algorithm>
#include <bit>
#include <cmath>

#include "common/base/hash.h"
#include "common/model/model_spec.h"
#include "ps/checkpoint/format/names.h"
#include "ps/checkpoint/tensors/tensor_bytes.h"
#include "tools/pawl/ckpt/subcommands.h"
#include "tools/pawl/command/terminal.h"

namespace pawl::ckpt {
namespace {

// `numbers` is AsNumbers of the tensor.
Status ReadNumbers(CheckpointReader& reader, ArrayId id, const proto::TensorSpec& numbers,
                   uint64_t index, std::span<float> values) {
  if (id.array > 0) return reader.ReadChunk(id, index, values);
  return TensorBytes::Of(reader, id.tensor).ReadChunk(numbers, index, values);
}

// Empty if the arrays have the same bits.
Result<std::string> DiffArrays(CheckpointReader& first, ArrayId in_first, CheckpointReader& second,
                               ArrayId in_second) {
  uint64_t differing = 0;
  double largest = 0;
  double squared = 0;
  std::vector<float> a;
  std::vector<float> b;
  const proto::TensorSpec numbers = AsNumbers(first.Spec(in_first.tensor));
  for (uint64_t index = 0; index < ChunkCount(numbers); ++index) {
    a.resize(ChunkSize(numbers, index));
    b.resize(a.size());
    PAWL_RETURN_IF_ERROR(ReadNumbers(first, in_first, numbers, index, a));
    PAWL_RETURN_IF_ERROR(ReadNumbers(second, in_second, numbers, index, b));
    for (size_t i = 0; i < a.size(); ++i) {
      if (std::bit_cast<uint32_t>(a[i]) == std::bit_cast<uint32_t>(b[i])) continue;
      const double gap = std::abs(static_cast<double>(a[i]) - b[i]);
      ++differing;
      largest = std::max(largest, gap);
      squared += gap * gap;
    }
  }
  if (differing == 0) return std::string();
  return fmt::format("{} of {} values differ, by at most {:.6g}; the difference has norm {:.6g}",
                     differing, ElementCount(numbers), largest, std::sqrt(squared));
}

Status DiffTensors(CheckpointReader& first, int a, CheckpointReader& second, int b,
                   std::string& output) {
  const auto report = [&](std::string_view part, std::string_view difference) {
    output += fmt::format("{}: {}: {}\n", Printable(first.Spec(a).name()), part, difference);
  };
  if (!std::ranges::equal(first.Spec(a).shape(), second.Spec(b).shape())) {
    report("shape", FormatShape(first.Spec(a)) + " and " + FormatShape(second.Spec(b)));
    return {};
  }
  if (first.Spec(a).hash() != second.Spec(b).hash()) {
    const auto held = [](const proto::TensorSpec& spec) {
      return IsLocal(spec) ? "local with hash " + ToHex(spec.hash()) : "kept";
    };
    report(kWeightsName, held(first.Spec(a)) + " and " + held(second.Spec(b)));
    return {};
  }
  if (DtypeOf(first.Spec(a)) != DtypeOf(second.Spec(b))) {
    report("dtype", DtypeOf(first.Spec(a)) + " and " + DtypeOf(second.Spec(b)));
    if (AsNumbers(first.Spec(a)).has_dtype() || AsNumbers(second.Spec(b)).has_dtype()) return {};
  }
  for (ArrayId id = {a, 0}; id.array < first.Arrays(a); ++id.array) {
    std::string difference = "only in the first";
    if (const std::optional<ArrayId> other = second.FindArray(b, first.ArrayName(id))) {
      PAWL_ASSIGN_OR_RETURN(difference, DiffArrays(first, id, second, *other));
    }
    if (!difference.empty()) report(first.ArrayName(id), difference);
  }
  for (ArrayId id = {b, 0}; id.array < second.Arrays(b); ++id.array) {
    const std::string_view array = second.ArrayName(id);
    if (!first.FindArray(a, array)) report(array, "only in the second");
  }
  for (uint64_t index = 0; index < std::min(first.Chunks(a), second.Chunks(b)); ++index) {
    if (first.Updates(a, index) == second.Updates(b, index)) continue;
    report("updates", fmt::format("{} and {}", first.Updates(a, index), second.Updates(b, index)));
    break;
  }
  return {};
}

}  // namespace

Result<bool> Diff(Storage storage, const Path& first, const Path& second, std::string& output) {
  PAWL_ASSIGN_OR_RETURN(CheckpointReader a, CheckpointReader::Open(storage, first));
  PAWL_ASSIGN_OR_RETURN(CheckpointReader b, CheckpointReader::Open(storage, second));
  std::string lines;
  if (a.manifest().step() != b.manifest().step()) {
    lines = fmt::format("step: {} and {}\n", a.manifest().step(), b.manifest().step());
  }
  for (int tensor = 0; tensor < a.tensors(); ++tensor) {
    const std::string& name = a.Spec(tensor).name();
    if (const std::optional<int> other = b.FindTensor(name)) {
      PAWL_RETURN_IF_ERROR(DiffTensors(a, tensor, b, *other, lines));
    } else {
      lines += Printable(name) + ": only in the first\n";
    }
  }
  for (int tensor = 0; tensor < b.tensors(); ++tensor) {
    const std::string& name = b.Spec(tensor).name();
    if (!a.FindTensor(name)) lines += Printable(name) + ": only in the second\n";
  }
  PAWL_RETURN_IF_ERROR(DiffTables(a, b, lines));
  PAWL_RETURN_IF_ERROR(DiffState(a, b, lines));

  if (a.manifest().digest() == b.manifest().digest()) {
    output +=
        fmt::format("equal: step {}, digest {}\n", a.manifest().step(), a.manifest().digest());
    return true;
  }
  output += lines.empty() ? "the same tensors, in another order\n" : lines;
  return false;
}

}  // namespace pawl::ckpt
