#include "worker/data/source/partitions.h"

#include <algorithm>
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

// In `shape`, a 0 stands for any digit.
bool StartsLike(std::string_view text, std::string_view shape) {
  return std::ranges::equal(text.substr(0, shape.size()), shape, [](char found, char wanted) {
    return wanted == '0' ? found >= '0' && found <= '9' : found == wanted;
  });
}

// A time or timestamp as a Parquet cell gives it: with no mark for UTC, and no zeros at the end of
// a fraction. Other text stays as it is.
std::string WithPlainTime(std::string text) {
  for (const std::string_view shape : {"0000-00-00 00:00:00", "00:00:00"}) {
    if (!StartsLike(text, shape)) continue;
    std::string_view fraction = std::string_view(text).substr(shape.size());
    for (const std::string_view utc : {"Z", "+00:00", "+00"}) {
      if (fraction.ends_with(utc)) fraction.remove_suffix(utc.size());
    }
    if (!fraction.empty() &&
        (fraction[0] != '.' || fraction.find_first_not_of("0123456789", 1) != fraction.npos)) {
      break;
    }
    return text.substr(0, shape.size() + (fraction.find_last_not_of(".0") + 1));
  }
  return text;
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
                           value == kNullPartition ? "" : WithPlainTime(PercentDecoded(value))};
    std::erase_if(partitions, [&](const Partition& outer) { return outer.name == partition.name; });
    partitions.push_back(std::move(partition));
  }
  return partitions;
}

}  // namespace pawl
