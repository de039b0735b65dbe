#ifndef PAWL_TOOLS_PAWL_REPORT_PAGE_H_
#define PAWL_TOOLS_PAWL_REPORT_PAGE_H_

#include <string>
#include <string_view>

#include "tools/pawl/report/history.h"

namespace pawl::report {

// A whole HTML page, which has no script and loads nothing.
std::string DrawPage(std::string_view run_name, const History& history);

}  // namespace pawl::report

#endif  // PAWL_TOOLS_PAWL_REPORT_PAGE_H_
