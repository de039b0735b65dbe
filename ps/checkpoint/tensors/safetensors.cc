#include "ps/checkpoint/tensors/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "common/base/bytes.h"
#include "common/base/limits.h"
#include "common/model/model_spec.h"

namespace pawl {
namespace {

using nlohmann::json;

constexpr uint64_t kHeaderLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr std::string_view kMetadataKey = "__metadata__";

bool HasCounts(const json& entry, const char* key) {
  const auto list = entry.find(key);
  return list != entry.end() && list->is_array() &&
         std::all_of(list->begin(), list->end(),
                     [](const json& item) { return item.is_number_unsigned(); });
}

// A tensor's data_offsets.
using ByteRange = std::pair<uint64_t, uint64_t>;

// The format demands it. Otherwise a file that gained bytes would load as other weights.
bool CoverExactly(std::vector<ByteRange> ranges, uint64_t data_bytes) {
  std::ranges::sort(ranges);
  uint64_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin != covered) return false;
    covered = end;
  }
  return covered == data_bytes;
}

Result<SafeTensor> ParseSafeTensor(const std::string& name, const json& entry, uint64_t data_offset,
                                   uint64_t data_bytes) {
  const auto fault = [&](std::string_view what) {
    return Status::BadInput(fmt::format("tensor '{}' {}", name.substr(0, kMaxNameBytes), what));
  };
  if (!entry.contains("dtype") || !entry["dtype"].is_string() || !HasCounts(entry, "shape") ||
      !HasCounts(entry, "data_offsets") || entry["data_offsets"].size() != 2) {
    return fault("needs a dtype, a shape and two data_offsets");
  }
  if (entry["shape"].size() > kMaxTensorRank) return fault("has too many dimensions");
  SafeTensor tensor = {.dtype = entry["dtype"].get<std::string>()};
  tensor.spec.set_name(name);
  for (const json& extent : entry["shape"]) tensor.spec.add_shape(extent.get<uint64_t>());
  const uint64_t elements = ValueCount(tensor.spec);
  if (elements > kMaxModelElements) return fault("is too large");

  const auto begin = entry["data_offsets"][0].get<uint64_t>();
  const auto end = entry["data_offsets"][1].get<uint64_t>();
  if (begin > end) return fault("ends before it starts");
  if (end > data_bytes) return fault("ends beyond the end of the file");
  const uint64_t width = DtypeBytes(tensor.dtype);
  if (width != 0 && end - begin != elements * width) {
    return fault(fmt::format("has {} bytes, and {} {} needs {}", end - begin, tensor.dtype,
                             FormatShape(tensor.spec), elements * width));
  }
  tensor.offset = data_offset + begin;
  return tensor;
}

}  // namespace

Result<std::vector<SafeTensor>> ReadSafetensorsHeader(FileReader& file) {
  const auto malformed = [](std::string_view why) {
    return Status::BadInput(fmt::format("not a safetensors file: {}", why));
  };
  if (file.size() < kHeaderLengthBytes) return malformed("it is too short");
  std::string text(kHeaderLengthBytes, '\0');
  PAWL_RETURN_IF_ERROR(file.Read(0, text));
  const auto length = LoadNumber<uint64_t>(text.data());
  if (length > std::min(kMaxHeaderBytes, file.size() - kHeaderLengthBytes)) {
    return malformed(fmt::format("it has {} bytes and claims a header of {}", file.size(), length));
  }
  text.resize(length);
  PAWL_RETURN_IF_ERROR(file.Read(kHeaderLengthBytes, text));
  const json header = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return malformed("its header is not a JSON object");

  const uint64_t data_offset = kHeaderLengthBytes + length;
  const uint64_t data_bytes = file.size() - data_offset;
  std::vector<SafeTensor> tensors;
  std::vector<ByteRange> ranges;
  for (const auto& [name, entry] : header.get_ref<const json::object_t&>()) {
    if (name == kMetadataKey) continue;
    PAWL_ASSIGN_OR_RETURN(tensors.emplace_back(),
                          ParseSafeTensor(name, entry, data_offset, data_bytes));
    ranges.push_back(entry["data_offsets"].get<ByteRange>());
  }
  if (!CoverExactly(std::move(ranges), data_bytes)) {
    return malformed("its tensors overlap, or leave some of its bytes unused");
  }
  return tensors;
}

std::vector<int> SafetensorsOrder(const proto::ModelSpec& model) {
  std::vector<int> order(model.tensors_size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int i) { return DtypeBytes(DtypeOf(model.tensors(i))); });
  return order;
}

Result<std::string> MakeSafetensorsHeader(const proto::ModelSpec& model,
                                          const std::map<std::string, std::string>& metadata) {
  const auto dump = [](const json& value, json::error_handler_t on_bad_utf8) {
    return value.dump(-1, ' ', false, on_bad_utf8);
  };
  json header = {{kMetadataKey, metadata}};
  uint64_t offset = 0;
  for (const int index : SafetensorsOrder(model)) {
    const proto::TensorSpec& tensor = model.tensors(index);
    for (const std::string& name : NamesOf(tensor)) {
      const std::string quoted = dump(name, json::error_handler_t::replace);
      if (name == kMetadataKey || quoted != dump(name, json::error_handler_t::ignore)) {
        return Status::BadInput(fmt::format(
            "safetensors cannot hold a tensor named {}: the name is reserved or not UTF-8",
            quoted));
      }
      const uint64_t end = offset + ByteCount(tensor);
      header[name] = {
          {"dtype", DtypeOf(tensor)},
          {"shape", std::vector<uint64_t>(tensor.shape().begin(), tensor.shape().end())},
          {"data_offsets", {offset, end}}};
      offset = end;
    }
  }
  std::string text = dump(header, json::error_handler_t::replace);
  text.resize((text.size() + 7) / 8 * 8, ' ');  // Aligns the tensors, for readers that map them.
  if (text.size() > kMaxHeaderBytes) {
    return Status::BadInput("the model has too many tensors for a safetensors header");
  }
  std::string bytes;
  AppendNumber<uint64_t>(text.size(), bytes);
  return bytes + text;
}

}  // namespace pawl
