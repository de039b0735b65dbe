#include "worker/data/source/partitions.h"

#include <charconv>
#include <cstdint>
#include <string_view>

namespace pawl {
namespace {

constexpr std::string_view kNullPartition = "__HIVE_DEFAULT_PARTITION__";

// A percent sign without two hexadecimal digits stands for itself.
std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = 0;
    const char* digits = text.data() + i + 1;
    const bool escape = text[i] == '%' && i + 2 < text.size() &&
                        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    decoded += escape ? static_cast<char>(byte) : text[i];
    if (escape) i += 2;
  }
  return decoded;
}

}  // namespace

std::vector<Partition> PartitionsOf(const std::filesystem::path& file) {
  std::vector<Partition> partitions;
  if (file == kStandardInputName) return partitions;
  std::error_code ignored;
  const std::filesystem::path whole = std::filesystem::absolute(file, ignored).lexically_normal();
  for (const std::filesystem::path& folder : whole.parent_path()) {
    const std::string_view text = folder.native();
    const size_t sign = text.find('=');
    if (sign == 0 || sign == text.npos) continue;
    const std::string_view value = text.substr(sign + 1);
    Partition partition = {PercentDecoded(text.substr(0, sign)),
                           value == kNullPartition ? "" : PercentDecoded(value)};
    std::erase_if(partitions, [&](const Partition& outer) { return outer.name == partition.name; });
    partitions.push_back(std::move(partition));
  }
  return partitions;
}

}  // namespace pawl
