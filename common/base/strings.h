#ifndef PAWL_COMMON_BASE_STRINGS_H_
#define PAWL_COMMON_BASE_STRINGS_H_

#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace pawl {

// Unlike Abseil's, it keeps a line feed, which can be part of a quoted cell.
std::string_view TrimBlanks(std::string_view text);

// Abseil's, for ASCII letters only. Debian builds it with a string_view of its own.
std::string LowerCase(std::string_view text);
bool SameIgnoringCase(std::string_view a, std::string_view b);

// Nothing unless all of `text` is one number that fits the type.
template <typename Number>
std::optional<Number> ParseNumber(std::string_view text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

// "a, b, c and more"
std::string ListFew(std::span<const std::string> names);

// For a terminal, on one line: control characters, line separators and bytes that are not UTF-8
// become "\x1b" and the like, but for the ASCII characters in `kept`. A second pass changes
// nothing.
std::string Printable(std::string_view text, std::string_view kept = {});

// For a message: shortened, and with control characters spelled out.
std::string Excerpt(std::string_view text);

}  // namespace pawl

#endif  // PAWL_COMMON_BASE_STRINGS_H_
