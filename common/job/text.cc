#include "common/job/text.h"

#include <fcntl.h>

#include <algorithm>
#include <cctype>
#include <cerrno>

#include "common/base/strings.h"
#include "common/base/text_decoder.h"
#include "common/job/schema.h"
#include "common/os/descriptor.h"

namespace pawl {
namespace {

std::string_view SyntaxAdvice(std::string_view line, std::string_view value,
                              std::string_view description) {
  const auto has = [](std::string_view text, std::string_view part) {
    return text.find(part) != text.npos;
  };
  if (has(description, "redefine")) return "";
  if (has(value, "\"") && has(value, "\\")) return kBackslashAdvice;
  if (has(line, "\u201c") || has(line, "\u201d") || has(line, "\u2018") || has(line, "\u2019")) {
    return "use straight quotes, not curly ones";
  }
  if (has(line, "\u00a0")) return "the line holds a no-break space";
  if (value.starts_with("True") || value.starts_with("False") || value.starts_with("TRUE") ||
      value.starts_with("FALSE")) {
    return "write true and false in lower case";
  }
  if (value.empty() || has(value, "\"") || has(value, "'")) return "";
  if (value.find_first_not_of("0123456789+-.,eE_[] ") != value.npos) {
    return R"(text, paths and durations need quotes, as in "adam" or "10s")";
  }
  return "numbers look like 1000, 0.5 or 1e-3, and lists like [1, 2]";
}

}  // namespace

Result<std::string> ReadJobBytes(const std::filesystem::path& file) {
  const std::string what = "cannot read the job file " + file.string();
  const Descriptor input(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  std::optional<std::string> bytes = input.valid() ? input.ReadAll(kMaxJobBytes) : std::nullopt;
  if (!bytes) return Status::BadInput(SystemError(what, errno).message());
  return *std::move(bytes);
}

Result<std::string> DecodeJobText(std::string_view bytes, std::string_view file_name) {
  if (bytes.size() > kMaxJobBytes) {
    return Status::BadInput(fmt::format("{}: a job file has at most {} bytes, and this is larger",
                                        file_name, kMaxJobBytes));
  }
  const TextEncoding encoding = EncodingOf(bytes);
  Result<TextDecoder> decoder = TextDecoder::Open(encoding.name);
  if (!decoder.ok()) return decoder.status().Within(file_name);
  bytes.remove_prefix(encoding.mark.size());
  std::string text;
  decoder->Decode(bytes, text);

  const size_t good = std::min(text.find('\0'), text.size());
  if (bytes.empty() && good == text.size()) return text;
  const std::string_view before(text.data(), good);
  return Status::BadInput(fmt::format("{}:{}: this is not {} text; save the file as UTF-8",
                                      file_name, std::ranges::count(before, '\n') + 1,
                                      encoding.name));
}

std::string ExplainSyntaxError(std::string_view text, std::string_view file_name, size_t line,
                               std::string_view description) {
  // The parser gives only a position, so the key is that of the last line that looks like one.
  std::string_view section;
  std::string key;
  std::string_view current;
  std::string_view value;
  for (size_t number = 1; number <= line && !text.empty(); ++number) {
    const size_t end = std::min(text.find('\n'), text.size());
    current = TrimBlanks(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
    value = current = TrimBlanks(current.substr(0, current.find('#')));
    const size_t start = std::min(current.find_first_not_of("[ "), current.size());
    if (start == current.size() || std::isalpha(static_cast<unsigned char>(current[start])) == 0) {
      continue;
    }
    const size_t name_end = std::min(current.find_first_of("]=: \t", start), current.size());
    const std::string_view name = current.substr(start, name_end - start);
    if (current.starts_with('[')) section = name;
    key = current.starts_with('[') ? std::string(name) : JoinKey(section, name);
    const size_t equals = current.find('=');
    value = equals == current.npos ? "" : TrimBlanks(current.substr(equals + 1));
  }
  const std::string_view advice = SyntaxAdvice(current, value, description);
  return fmt::format("{}:{}: {}{}{}{}{}", file_name, line, Excerpt(key), key.empty() ? "" : ": ",
                     description, advice.empty() ? "" : "; ", advice);
}

}  // namespace pawl
