#include "common/base/strings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace pawl {

std::string_view TrimBlanks(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::string LowerCase(std::string_view text) {
  return absl::AsciiStrToLower({text.data(), text.size()});
}

bool SameIgnoringCase(std::string_view a, std::string_view b) {
  return absl::EqualsIgnoreCase({a.data(), a.size()}, {b.data(), b.size()});
}

std::string ListFew(std::span<const std::string> names) {
  constexpr size_t kShown = 6;
  return fmt::format("{}{}", fmt::join(names.first(std::min(names.size(), kShown)), ", "),
                     names.size() > kShown ? " and more" : "");
}

std::string Excerpt(std::string_view text) {
  constexpr size_t kLongest = 200;
  std::string shown;
  for (const unsigned char c : text) {
    const bool continues_character = (c & 0xc0) == 0x80;
    if (shown.size() >= kLongest + (continues_character ? 3 : 0)) return shown + "...";
    if (c == '\t' || c == '\n' || c == '\r') {
      shown += c == '\t' ? "\\t" : c == '\n' ? "\\n" : "\\r";
    } else if (c < ' ') {
      shown += fmt::format("\\u{:04x}", c);
    } else {
      shown += static_cast<char>(c);
    }
  }
  return shown;
}

}  // namespace pawl
