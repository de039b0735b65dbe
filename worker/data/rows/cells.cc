#include "worker/data/rows/cells.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "common/base/strings.h"

namespace pawl {
namespace {

std::optional<double> DecimalOf(std::string_view cell) {
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  const std::optional<double> number = ParseNumber<double>(cell);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

// Checkpoints hold ids that follow from this rule, so it cannot be iconv's, which varies by system.
bool IsUtf8(std::string_view text) {
  unsigned char all = 0;
  for (const unsigned char c : text) all |= c;
  if (all < 0x80) return true;
  int expected = 0;  // Continuation bytes.
  for (const unsigned char c : text) {
    if ((expected > 0) != ((c & 0xc0) == 0x80) || c == 0xc0 || c == 0xc1 || c > 0xf4) return false;
    expected = c < 0x80 ? 0 : c < 0xc0 ? expected - 1 : c < 0xe0 ? 1 : c < 0xf0 ? 2 : 3;
  }
  return expected == 0;
}

std::string_view WithoutFullStop(std::string_view text) {
  return text.substr(0, text.size() - (text.ends_with('.') ? 1 : 0));
}

}  // namespace

bool IsMissingCell(std::string_view cell) {
  if (cell.empty() || cell == "?" || cell == "\\N") return true;
  return cell.size() <= 4 && (SameIgnoringCase(cell, "na") || SameIgnoringCase(cell, "n/a") ||
                              SameIgnoringCase(cell, "nan") || SameIgnoringCase(cell, "null"));
}

Result<float> ParseNumberCell(std::string_view cell) {
  const std::optional<double> number = DecimalOf(cell);
  // Up to half a unit above the largest float rounds to it.
  constexpr double kRoundsToInfinity = 0x1.ffffffp127;
  if (number && std::abs(*number) < kRoundsToInfinity) {
    constexpr double kLargest = std::numeric_limits<float>::max();
    // Adding zero turns -0 into 0.
    return static_cast<float>(std::clamp(*number, -kLargest, kLargest)) + 0.0f;
  }
  if (number) {
    return Status::BadInput(fmt::format("'{}' is too large for a 32-bit float", Excerpt(cell)));
  }
  return Status::BadInput(
      fmt::format("'{}' is not a finite number such as -1234.5 or 1e-3{}", Excerpt(cell),
                  cell.find(',') != cell.npos ? "; a comma could mark decimals or thousands" : ""));
}

Result<float> ParseNumberOrTruth(std::string_view cell) {
  if (cell.size() == 4 && SameIgnoringCase(cell, "true")) return 1.0f;
  if (cell.size() == 5 && SameIgnoringCase(cell, "false")) return 0.0f;
  return ParseNumberCell(cell);
}

std::string_view AsUtf8(std::string_view text, std::string& storage) {
  if (IsUtf8(text)) return text;
  storage.clear();
  for (const unsigned char c : text) {
    if (c >= 0x80) storage += static_cast<char>(0xc0 | c >> 6);
    storage += static_cast<char>(c >= 0x80 ? 0x80 | (c & 0x3f) : c);
  }
  return storage;
}

CellIds::CellIds(std::string_view column) : seed_(XXH3_64bits(column.data(), column.size())) {}

int64_t CellIds::Of(std::string_view cell) const {
  if (cell.ends_with(".0")) {
    const size_t first = cell.starts_with('-') ? 1 : 0;
    const size_t point = cell.size() - 2;
    if (point > first && cell.find_first_not_of("0123456789", first) == point) {
      cell.remove_suffix(2);
    }
  }
  std::string storage;
  cell = AsUtf8(cell, storage);
  return static_cast<int64_t>(XXH3_64bits_withSeed(cell.data(), cell.size(), seed_));
}

LabelParser::LabelParser(const SampleFormat& format)
    : classes_(format.classes), regression_(format.regression) {
  for (const std::string& text : format.data.positive()) {
    positives_.push_back({std::string(TrimBlanks(text)), DecimalOf(TrimBlanks(text))});
  }
}

Status LabelParser::Append(std::string_view cell, Batch& batch) {
  if (cell.empty()) return Status::BadInput("the label is missing");
  if (regression_) {
    PAWL_ASSIGN_OR_RETURN(batch.targets.emplace_back(), ParseNumberOrTruth(cell));
    batch.labels.push_back(0);
  } else {
    PAWL_ASSIGN_OR_RETURN(batch.labels.emplace_back(), ParseClass(cell));
  }
  return {};
}

bool LabelParser::Accepts(std::string_view cell) const {
  Batch ignored;
  return LabelParser(*this).Append(cell, ignored).ok();
}

Result<int32_t> LabelParser::ParseClass(std::string_view cell) {
  if (!positives_.empty()) return Match(cell);
  std::optional<double> number = DecimalOf(cell);
  if (SameIgnoringCase(cell, "true")) number = 1;
  if (SameIgnoringCase(cell, "false")) number = 0;
  if (!number || *number < -1 || *number >= classes_ || *number != std::floor(*number)) {
    return Status::BadInput(fmt::format(
        "the label '{}' is not {}; data.positive can name the labels that mean 1{}", Excerpt(cell),
        classes_ == 2 ? "0 or 1" : fmt::format("a whole number from 0 to {}", classes_ - 1),
        number ? R"(, and model.loss = "mse" predicts a number)" : ""));
  }
  const auto label = static_cast<int32_t>(*number);
  if (label == -1) has_minus_one_ = true;
  if (label != -1 && label != 1) other_than_one_ = label;
  if (has_minus_one_ && other_than_one_) {
    return Status::BadInput(fmt::format(
        "the file has both the labels -1 and {}; data.positive can name the labels that mean 1",
        *other_than_one_));
  }
  return std::max(label, 0);
}

Result<int32_t> LabelParser::Match(std::string_view cell) const {
  std::string storage;
  cell = AsUtf8(cell, storage);
  const std::optional<double> number = DecimalOf(cell);
  for (const Positive& positive : positives_) {
    if (cell == positive.text || (number && number == positive.number)) return 1;
  }
  if (IsMissingCell(cell)) {
    return Status::BadInput(fmt::format("the label is missing: '{}'", Excerpt(cell)));
  }
  for (const Positive& positive : positives_) {
    if (!SameIgnoringCase(WithoutFullStop(cell), WithoutFullStop(positive.text))) continue;
    return Status::BadInput(fmt::format(
        "the label '{}' is almost '{}', which means 1; if it does too, add it to data.positive",
        Excerpt(cell), Excerpt(positive.text)));
  }
  return 0;
}

}  // namespace pawl
