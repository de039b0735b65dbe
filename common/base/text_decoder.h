#ifndef PAWL_COMMON_BASE_TEXT_DECODER_H_
#define PAWL_COMMON_BASE_TEXT_DECODER_H_

#include <iconv.h>

#include <memory>
#include <string>
#include <string_view>

#include "common/base/status.h"

// The one place where the bytes of a file become text.
namespace pawl {

inline constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

struct TextEncoding {
  std::string_view mark;  // The byte order mark, which may be empty.
  const char* name;       // For iconv.
  bool wide;
};

// Of a file that starts with these bytes. Without a mark it is UTF-8.
TextEncoding EncodingOf(std::string_view start);

class TextDecoder {
 public:
  // The names are iconv's. kBadInput if this system lacks one.
  static Result<TextDecoder> Open(const char* from, const char* to = "UTF-8");

  // Moves whole characters from the start of `bytes` to the end of `text`. It leaves one that is
  // cut short, and returns false at one that is invalid.
  bool Decode(std::string_view& bytes, std::string& text);

 private:
  explicit TextDecoder(iconv_t converter) : converter_(converter, iconv_close) {}

  std::unique_ptr<void, int (*)(iconv_t)> converter_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_BASE_TEXT_DECODER_H_
