#ifndef PAWL_TOOLS_PAWL_REPORT_PLOT_H_
#define PAWL_TOOLS_PAWL_REPORT_PLOT_H_

#include <fmt/format.h>

#include <iterator>
#include <string>
#include <string_view>
#include <vector>

// The frame of a chart in SVG: scales, ticks and grid.
namespace pawl::report {

template <typename... Arguments>
void Put(std::string& out, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  fmt::format_to(std::back_inserter(out), format, std::forward<Arguments>(arguments)...);
}

struct Axis {
  struct Tick {
    double value = 0;
    std::string label;
  };

  static Axis Steps(double low, double high, int most_ticks);
  static Axis Seconds(double high);
  // Covers the range with round numbers. Logarithmic if that is positive and wide, and the values
  // would otherwise lie flat along the bottom.
  static Axis Values(double low, double mean, double high);

  // From 0 at `low` to 1 at `high`.
  double Share(double value) const;

  double low = 0;
  double high = 1;
  bool logarithmic = false;
  std::vector<Tick> ticks;
};

class Plot {
 public:
  // In pixels. The margin is to the left of the drawing, for labels.
  struct Size {
    int width = 0;
    int height = 0;
    int margin = 0;
  };

  Plot(Size size, Axis x, Axis y) : size_(size), x_(std::move(x)), y_(std::move(y)) {}

  double X(double value) const;
  double Y(double value) const;

  // The whole <svg>, with `drawing` over the grid. Both arguments are markup.
  std::string Svg(std::string_view label, std::string_view drawing) const;

  static constexpr int kTop = 10;
  static constexpr int kBottom = 22;
  static constexpr int kRight = 24;

 private:
  Size size_;
  Axis x_;
  Axis y_;
};

// An entry of a legend: a square of the class `style`, and markup.
std::string Key(std::string_view style, std::string_view words);

// A chart with its heading and legend. All but `id` is markup.
std::string Card(std::string_view id, std::string_view title, std::string_view legend,
                 std::string_view body, bool wide);

}  // namespace pawl::report

#endif  // PAWL_TOOLS_PAWL_REPORT_PLOT_H_
