#include "tools/pawl/report/plot.h"

#include <algorithm>
#include <cmath>

#include "tools/pawl/report/text.h"

namespace pawl::report {
namespace {

constexpr double kWideRatio = 30;
constexpr double kFlatRatio = 8;
constexpr int kValueTicks = 5;
constexpr int kTimeTicks = 10;

// The first of 1, 2, 5, 10, 20... times a power of ten that is no smaller.
double RoundUp(double value) {
  const double power = std::pow(10, std::floor(std::log10(value)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= value) return factor * power;
  }
  return 10 * power;
}

template <typename Label>
Axis Linear(double low, double high, double spacing, Label label) {
  Axis axis = {low, high};
  const double first = std::ceil(low / spacing - 1e-6);
  for (int i = 0; (first + i) * spacing <= high + spacing * 1e-6; ++i) {
    const double value = (first + i) * spacing;
    axis.ticks.push_back({value, label(value)});
  }
  return axis;
}

Axis Logarithmic(double low, double high) {
  Axis axis = {low / 1.15, high * 1.15, true};
  const int first = std::floor(std::log10(axis.low));
  const int last = std::ceil(std::log10(axis.high));
  for (int exponent = first; exponent <= last; exponent += (last - first) / 8 + 1) {
    for (const double factor : {1, 3}) {
      const double value = factor * std::pow(10, exponent);
      if (value < axis.low || value > axis.high || (factor > 1 && last - first > 4)) continue;
      axis.ticks.push_back({value, Figure(value)});
    }
  }
  return axis;
}

}  // namespace

Axis Axis::Steps(double low, double high, int most_ticks) {
  high = std::max(high, low + std::max(1.0, low * 1e-9));
  return Linear(low, high, RoundUp(std::max(1.0, (high - low) / most_ticks)),
                [](double step) { return Grouped(std::llround(step)); });
}

Axis Axis::Seconds(double high) {
  high = std::max(high, 0.01);
  const double least = high / kTimeTicks;
  double spacing = least <= 10 ? RoundUp(least) : 86400 * RoundUp(std::max(1.0, least / 86400));
  for (const double round :
       {43200, 21600, 10800, 7200, 3600, 1800, 900, 600, 300, 120, 60, 30, 15}) {
    if (least > 10 && round >= least) spacing = round;
  }
  return Linear(0, high, spacing, Lasting);
}

Axis Axis::Values(double low, double mean, double high) {
  if (low > 1e-100 && high > low * kWideRatio && high > mean * kFlatRatio)
    return Logarithmic(low, high);
  if (const double size = std::max(std::abs(low), std::abs(high));
      high - low <= size * 1e-4 + 1e-100) {
    const double room = size > 1e-90 ? size / 10 : 1;
    if (low != 0) low -= room;
    high += room;
  }
  const double spacing = RoundUp((high - low) / kValueTicks);
  return Linear(std::floor(low / spacing) * spacing, std::ceil(high / spacing) * spacing, spacing,
                [](double value) { return Figure(value, std::abs(value) < 1000 ? 6 : 3); });
}

double Axis::Share(double value) const {
  const double share =
      logarithmic ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low);
  return std::clamp(share, 0.0, 1.0);
}

double Plot::X(double value) const {
  return size_.margin + x_.Share(value) * (size_.width - size_.margin - kRight);
}

double Plot::Y(double value) const {
  return kTop + (1 - y_.Share(value)) * (size_.height - kTop - kBottom);
}

std::string Plot::Svg(std::string_view label, std::string_view drawing) const {
  std::string grid;
  std::string labels;
  for (const Axis::Tick& tick : x_.ticks) {
    Put(grid, "M{:.0f}.5 {}V{}", std::floor(X(tick.value)), kTop, size_.height - kBottom + 4);
    Put(labels, R"(<text class="x" x="{:.1f}" y="{}">{}</text>)", X(tick.value), size_.height - 5,
        tick.label);
  }
  for (const Axis::Tick& tick : y_.ticks) {
    Put(grid, "M{} {:.0f}.5H{}", size_.margin, std::floor(Y(tick.value)), size_.width - kRight);
    Put(labels, R"(<text class="y" x="{}" y="{:.1f}">{}</text>)", size_.margin - 10, Y(tick.value),
        tick.label);
  }
  return fmt::format(
      R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{}"><path class="grid" d="{}"/>{}{}</svg>)",
      size_.width, size_.height, label, grid, labels, drawing);
}

std::string Key(std::string_view style, std::string_view words) {
  return fmt::format(R"(<span><i class="{}"></i>{}</span>)", style, words);
}

std::string Card(std::string_view id, std::string_view title, std::string_view legend,
                 std::string_view body, bool wide) {
  return fmt::format(
      "<section id=\"{}\"{}><header><h2>{}</h2><p class=\"legend\">{}</p></header>{}</section>\n",
      id, wide ? " class=\"wide\"" : "", title, legend, body);
}

}  // namespace pawl::report
