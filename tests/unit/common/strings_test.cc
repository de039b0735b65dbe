#include "common/base/strings.h"

#include <gtest/gtest.h>

namespace pawl {
namespace {

TEST(Printable, SpellsOutWhatATerminalMightObeyAndNothingElse) {
  const std::pair<std::string, std::string> cases[] = {
      {"plain \\ é 損失 😀", "plain \\ é 損失 😀"},
      {std::string("\0\t\n\r\x1b\x7f", 6), R"(\x00\x09\x0a\x0d\x1b\x7f)"},
      {"\xc2\x9b \x9b", R"(\xc2\x9b \x9b)"},                  // CSI, in UTF-8 and bare.
      {"\xc0\x9b \xe0\x80\x9b", R"(\xc0\x9b \xe0\x80\x9b)"},  // ESC in too many bytes.
      {"\xe2\x80\xa8", R"(\xe2\x80\xa8)"},
      {"\xe2\x1b[ \xff \xf0\x9f", R"(\xe2\x1b[ \xff \xf0\x9f)"},
  };
  for (const auto& [text, shown] : cases) {
    EXPECT_EQ(Printable(text), shown);
    EXPECT_EQ(Printable(shown), shown);
  }
  EXPECT_EQ(Printable("a\tb\n", "\t"), "a\tb\\x0a");
}

}  // namespace
}  // namespace pawl
