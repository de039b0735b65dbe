#ifndef PAWL_TOOLS_PAWL_REPORT_TEXT_H_
#define PAWL_TOOLS_PAWL_REPORT_TEXT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

// Words and figures as the page shows them.
namespace pawl::report {

// Safe as an element's text and as a quoted attribute. All that the log says goes through this.
std::string Escape(std::string_view text);

// At most this many characters of UTF-8, with an ellipsis in the middle if it had more.
std::string Shorten(std::string_view text, size_t characters);

// "1,234,567"
std::string Grouped(uint64_t count);
// "1 rollback", "2 rollbacks"
std::string Counted(uint64_t count, std::string_view noun);
// "0.8873", "12,346", "NaN"
std::string Figure(double value, int digits = 4);
// "250 ms", "12.5 s", "3 min 20 s", "2 d 4 h"
std::string Lasting(double seconds);
// "2026-01-31 23:59:59", in UTC.
std::string Date(double unix_seconds);

}  // namespace pawl::report

#endif  // PAWL_TOOLS_PAWL_REPORT_TEXT_H_
