#include "tools/pawl/launch/quoting.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cstring>

#include "common/base/strings.h"
#include "common/base/text_decoder.h"

namespace pawl::launch {
namespace {

bool IsControl(char32_t c) { return c < ' ' || c == 0x7f; }

bool NeedsNoQuotes(std::string_view text) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@%";
  return !text.empty() && text.find_first_not_of(kPlain) == text.npos;
}

}  // namespace

std::string BashWord(std::string_view text) {
  if (NeedsNoQuotes(text)) return std::string(text);
  const auto is_special = [](unsigned char c) { return IsControl(c) || c == '\''; };
  if (std::ranges::none_of(text, is_special)) return fmt::format("'{}'", text);
  std::string word = "$'";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    word += is_special(byte) || c == '\\' ? fmt::format("\\{:03o}", byte) : std::string(1, c);
  }
  return word + "'";
}

std::string DoubleQuoted(std::string_view text) {
  return '"' + absl::StrReplaceAll({text.data(), text.size()}, {{"\"", "\\\""}, {"\\", "\\\\"}}) +
         '"';
}

std::string SbatchWord(std::string_view text) {
  return NeedsNoQuotes(text) ? std::string(text) : DoubleQuoted(text);
}

Result<std::string> YamlString(std::string_view text, size_t indent) {
  PAWL_ASSIGN_OR_RETURN(TextDecoder decoder, TextDecoder::Open("UTF-8", "UTF-32LE"));
  std::string wide;
  if (std::string_view unread = text; !decoder.Decode(unread, wide) || !unread.empty()) {
    return Status::BadInput(
        fmt::format("'{}' is not UTF-8, which a manifest must be", Excerpt(text)));
  }
  std::u32string characters(wide.size() / sizeof(char32_t), 0);
  std::memcpy(characters.data(), wide.data(), wide.size());
  std::string quoted = "\"";
  for (std::u32string_view rest = characters; !rest.empty();) {
    const uint32_t c = rest.front();
    rest.remove_prefix(1);
    if (c == '\n') {
      quoted += "\\n";
      // YAML drops an escaped line break, and the spaces after it up to a backslash.
      if (!rest.empty()) quoted += "\\\n" + std::string(indent, ' ');
      if (rest.starts_with(' ')) quoted += '\\';
    } else if (IsControl(c) || c > 0x7f) {
      quoted += c > 0xffff ? fmt::format("\\U{:08x}", c) : fmt::format("\\u{:04x}", c);
    } else {
      if (c == '"' || c == '\\') quoted += '\\';
      quoted += static_cast<char>(c);
    }
  }
  return quoted + '"';
}

std::string WithoutExpansion(std::string_view text) {
  return absl::StrReplaceAll({text.data(), text.size()}, {{"$", "$$"}});
}

}  // namespace pawl::launch
