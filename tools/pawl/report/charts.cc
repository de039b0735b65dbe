#include "tools/pawl/report/charts.h"

#include <algorithm>
#include <numeric>

#include "tools/pawl/report/text.h"

namespace pawl::report {
namespace {

constexpr int kWideWidth = 1088;
constexpr int kHalfWidth = 521;
constexpr size_t kMostDots = 60;

struct Corner {
  double x;
  double y;
};
using Outline = std::vector<Corner>;

std::string Trace(const Outline& outline, char command = 'M') {
  std::string path;
  for (const Corner& corner : outline) {
    Put(path, "{}{:.1f} {:.1f}", std::exchange(command, ' '), corner.x, corner.y);
  }
  return path;
}

std::string Between(const Outline& upper, const Outline& lower) {
  if (upper.empty()) return {};
  return Trace(upper) + Trace({lower.rbegin(), lower.rend()}, 'L') + "z";
}

// The mean of each cell, in a band from its lowest value to its highest.
std::string DrawCurve(const Plot& plot, const Curve& curve, std::string_view style, bool& banded) {
  Outline means, highs, lows;
  std::string flags;
  bool merged = false;
  for (const Curve::Cell& cell : curve.cells()) {
    if (cell.not_finite > 0) Put(flags, "M{:.1f} 2v10", plot.X(cell.step()));
    if (cell.count == 0) continue;
    const double x = plot.X(cell.step());
    means.push_back({x, plot.Y(cell.mean())});
    highs.push_back({x, plot.Y(cell.high)});
    lows.push_back({x, plot.Y(cell.low)});
    merged |= cell.count > 1;
  }
  banded |= merged;
  std::string svg;
  if (merged) Put(svg, R"(<path class="band {}" d="{}"/>)", style, Between(highs, lows));
  Put(svg, R"(<path class="line {}" d="{}"/>)", style, Trace(means));
  if (!flags.empty()) Put(svg, R"(<path class="flag lost" d="{}"/>)", flags);
  if (means.size() > kMostDots) return svg;
  for (const Curve::Cell& cell : curve.cells()) {
    if (cell.count == 0) continue;
    Put(svg,
        R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="3"><title>step {}: {}</title></circle>)",
        style, plot.X(cell.step()), plot.Y(cell.mean()), Grouped(std::llround(cell.step())),
        Figure(cell.mean()));
  }
  return svg;
}

// A staircase for each run of cells for which `value` is not NaN.
template <typename Value>
std::vector<Outline> Stairs(const Plot& plot, const Pace& pace, Value value) {
  std::vector<Outline> runs;
  bool joined = false;
  for (size_t i = 0; i < pace.cells().size(); ++i) {
    const Pace::Cell& cell = pace.cells()[i];
    const double height = cell.seconds > 0 ? value(cell) : NAN;
    if (!std::exchange(joined, !std::isnan(height)) && joined) runs.emplace_back();
    if (!joined) continue;
    Outline& run = runs.back();
    const Corner end = {plot.X((i + 1) * pace.width_s()), std::round(plot.Y(height) * 2) / 2};
    if (!run.empty() && run.back().y == end.y) {
      run.back() = end;
    } else {
      run.insert(run.end(), {{plot.X(i * pace.width_s()), end.y}, end});
    }
  }
  return runs;
}

std::string DownTo(const Outline& outline, double floor_y) {
  return Between(outline, {{outline.front().x, floor_y}, {outline.back().x, floor_y}});
}

double SumOf(const PartsMs& parts_ms, size_t count = kPartNames.size()) {
  return std::accumulate(parts_ms.begin(), parts_ms.begin() + count, 0.0);
}

std::string Remark(std::string_view words) {
  return fmt::format(R"(<p class="remark">{}</p>)", words);
}

}  // namespace

std::string DrawMetric(const History& history, std::string_view id, std::string_view name,
                       const Curve* training, const Curve* evaluation, bool wide) {
  Curve::Cell total;
  double first_step = history.step;
  for (const auto* curves : {&history.step_curves, &history.evaluation_curves}) {
    for (const NamedCurve& named : *curves)
      first_step = std::min<double>(first_step, named.curve.first_step());
  }
  if (first_step <= history.step / 2.0) first_step = 0;
  for (const Curve* curve : {training, evaluation}) {
    if (curve != nullptr) total.Merge(curve->Total());
  }
  const std::string title = Escape(Shorten(name, 60));
  if (total.count + total.not_finite == 0) {
    return Card(id, title, "", Remark("No step has been logged."), wide);
  }
  const Axis y = total.count > 0 ? Axis::Values(total.low, total.mean(), total.high) : Axis();
  const Plot plot({wide ? kWideWidth : kHalfWidth, 190, 62},
                  Axis::Steps(first_step, history.step, wide ? 10 : 6), y);
  std::string drawing;
  std::string legend;
  bool banded = false;
  for (const auto& [curve, style] : {std::pair(training, "training"), {evaluation, "evaluation"}}) {
    if (curve == nullptr) continue;
    drawing += DrawCurve(plot, *curve, style, banded);
    legend += Key(style, fmt::format("{} <b>{}</b>", style, Figure(curve->last())));
  }
  if (banded)
    legend +=
        Key("training pale", fmt::format("range {} to {}", Figure(total.low), Figure(total.high)));
  if (total.not_finite > 0) legend += Key("lost", Grouped(total.not_finite) + " not finite");
  return Card(id,
              fmt::format("{} <small>by step{}</small>", title, y.logarithmic ? ", log scale" : ""),
              legend, plot.Svg(title + " by step", drawing), wide);
}

Plot TimePlot(const History& history, int height, Axis y) {
  return {{kWideWidth, height, 120}, Axis::Seconds(history.duration_s), std::move(y)};
}

std::string DrawBreaks(const History& history, const Plot& plot) {
  std::string path;
  double last_x = -INFINITY;
  for (const double time_s : history.breaks_s) {
    if (plot.X(time_s) < last_x + 2) continue;
    last_x = plot.X(time_s);
    Put(path, "M{:.1f} {}V{:.0f}", last_x, Plot::kTop, plot.Y(0));
  }
  return path.empty() ? "" : fmt::format(R"(<path class="break" d="{}"/>)", path);
}

std::string DrawThroughput(const History& history) {
  constexpr std::string_view kTitle = "Throughput <small>steps per second</small>";
  Pace::Cell total;
  std::vector<double> rates;
  for (const Pace::Cell& cell : history.pace.cells()) {
    total.Merge(cell);
    if (cell.steps > 0) rates.push_back(cell.rate());
  }
  if (rates.empty()) return Card("throughput", kTitle, "", Remark("No step has been timed."), true);
  std::ranges::sort(rates);

  const Plot plot = TimePlot(history, 140, Axis::Values(0, total.rate(), rates.back()));
  std::string means, area, lows;
  for (const Outline& run :
       Stairs(plot, history.pace, [](const auto& cell) { return cell.rate(); })) {
    means += Trace(run);
    area += DownTo(run, plot.Y(0));
  }
  for (const Outline& run :
       Stairs(plot, history.pace, [](const auto& cell) { return cell.lowest_rate; })) {
    lows += Trace(run);
  }
  const std::string drawing =
      fmt::format(R"(<path class="area training" d="{}"/><path class="line pale training" d="{}"/>)"
                  R"(<path class="line training" d="{}"/>{})",
                  area, lows, means, DrawBreaks(history, plot));
  const std::string legend =
      Key("training", fmt::format("mean <b>{}</b>, median <b>{}</b>", Figure(total.rate(), 3),
                                  Figure(rates[rates.size() / 2], 3))) +
      Key("training pale", "slowest");
  return Card("throughput", kTitle, legend, plot.Svg("Steps per second by time", drawing), true);
}

std::string DrawStepTime(const History& history) {
  const double total_ms = SumOf(history.parts_ms);
  if (total_ms <= 0) {
    return Card("step-time", "Step time", "", Remark("The log does not time the parts of a step."),
                true);
  }
  const Plot plot = TimePlot(history, 120, {.ticks = {{0, "0%"}, {0.5, "50%"}, {1, "100%"}}});
  std::string drawing;
  std::string legend;
  for (size_t part = 0; part < kPartNames.size(); ++part) {
    // Each reaches down to the axis, behind those before it, so that no seam shows.
    const auto share = [&](const Pace::Cell& cell) {
      return SumOf(cell.parts_ms) > 0 ? SumOf(cell.parts_ms, part + 1) / SumOf(cell.parts_ms) : NAN;
    };
    std::string path;
    for (const Outline& run : Stairs(plot, history.pace, share)) path += DownTo(run, plot.Y(0));
    drawing.insert(0, fmt::format(R"(<path class="{}" d="{}"/>)", kPartNames[part], path));
    legend +=
        Key(kPartNames[part], fmt::format("{} <b>{} ms</b> ({:.0f}%)", kPartNames[part],
                                          Figure(history.parts_ms[part] / history.timed_steps, 3),
                                          100 * history.parts_ms[part] / total_ms));
  }
  return Card("step-time",
              fmt::format("Step time <small>{} ms on average</small>",
                          Figure(total_ms / history.timed_steps, 3)),
              legend, plot.Svg("Shares of a step by time", drawing + DrawBreaks(history, plot)),
              true);
}

}  // namespace pawl::report
