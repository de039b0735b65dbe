#ifndef PAWL_TOOLS_PAWL_REPORT_SERIES_H_
#define PAWL_TOOLS_PAWL_REPORT_SERIES_H_

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

// Series of any length in bounded memory. Each is a row of equal cells, and when it outgrows
// kMostCells, neighbours merge. A cell keeps its extremes, so merging hides no spike.
namespace pawl::report {

inline constexpr size_t kMostCells = 1024;

// A value by step.
class Curve {
 public:
  struct Cell {
    void Merge(const Cell& other);
    double step() const { return step_sum / (count + not_finite); }
    double mean() const { return sum / count; }

    uint64_t count = 0;  // Of finite values.
    uint64_t not_finite = 0;
    double step_sum = 0;
    double sum = 0;
    double low = INFINITY;
    double high = -INFINITY;
  };

  void Add(uint64_t step, double value);

  // Some may be empty.
  const std::vector<Cell>& cells() const { return cells_; }
  Cell Total() const;
  uint64_t first_step() const { return first_step_; }
  double last() const { return last_; }

 private:
  std::vector<Cell> cells_;
  uint64_t first_step_ = 0;
  double width_ = 1;
  double last_ = NAN;
};

inline constexpr std::array<std::string_view, 4> kPartNames = {"pull", "compute", "push",
                                                               "barrier"};
using PartsMs = std::array<double, kPartNames.size()>;

// Steps by time.
class Pace {
 public:
  struct Cell {
    void Merge(const Cell& other);
    double rate() const { return steps / seconds; }

    double seconds = 0;  // That the log accounts for.
    double steps = 0;
    double lowest_rate = INFINITY;
    PartsMs parts_ms = {};  // Of all its steps together.
  };

  // These steps, whose parts took `parts_ms` in all, were made between two times.
  void Add(double begin_s, double end_s, double steps, const PartsMs& parts_ms);

  const std::vector<Cell>& cells() const { return cells_; }
  double width_s() const { return width_s_; }

 private:
  std::vector<Cell> cells_;
  double width_s_ = 0x1p-14;
};

}  // namespace pawl::report

#endif  // PAWL_TOOLS_PAWL_REPORT_SERIES_H_
