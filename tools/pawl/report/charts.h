#ifndef PAWL_TOOLS_PAWL_REPORT_CHARTS_H_
#define PAWL_TOOLS_PAWL_REPORT_CHARTS_H_

#include <string>
#include <string_view>

#include "tools/pawl/report/history.h"
#include "tools/pawl/report/plot.h"

namespace pawl::report {

// Draws a metric by step, from training, evaluation or both. A missing one is null.
std::string DrawMetric(const History& history, std::string_view id, std::string_view name,
                       const Curve* training, const Curve* evaluation, bool wide);

// These three share their time axis.
std::string DrawLanes(const History& history);
std::string DrawThroughput(const History& history);
std::string DrawStepTime(const History& history);

Plot TimePlot(const History& history, int height, Axis y);
// A dashed line wherever time was left out.
std::string DrawBreaks(const History& history, const Plot& plot);

// A mark's symbol, to stand in a line of text.
std::string MarkIcon(Mark::Kind kind);

}  // namespace pawl::report

#endif  // PAWL_TOOLS_PAWL_REPORT_CHARTS_H_
