#include "tools/pawl/report/series.h"

#include <algorithm>

namespace pawl::report {
namespace {

// Makes the cells reach as far as `x`, and returns the index of the one that holds it.
template <typename Cell>
size_t Reach(std::vector<Cell>& cells, double& width, double x) {
  while (x / width >= kMostCells) {
    std::vector<Cell> merged((cells.size() + 1) / 2);
    for (size_t i = 0; i < cells.size(); ++i) merged[i / 2].Merge(cells[i]);
    cells = std::move(merged);
    width *= 2;
  }
  const auto index = static_cast<size_t>(x / width);
  if (index >= cells.size()) cells.resize(index + 1);
  return index;
}

}  // namespace

void Curve::Cell::Merge(const Cell& other) {
  count += other.count;
  not_finite += other.not_finite;
  step_sum += other.step_sum;
  sum += other.sum;
  low = std::min(low, other.low);
  high = std::max(high, other.high);
}

void Curve::Add(uint64_t step, double value) {
  if (cells_.empty()) first_step_ = step;
  Cell point = {.not_finite = 1, .step_sum = static_cast<double>(step)};
  if (std::isfinite(value)) {
    point = {.count = 1, .step_sum = point.step_sum, .sum = value, .low = value, .high = value};
  }
  const size_t index = Reach(cells_, width_, std::max(step, first_step_) - first_step_);
  cells_[index].Merge(point);
  last_ = value;
}

Curve::Cell Curve::Total() const {
  Cell total;
  for (const Cell& cell : cells_) total.Merge(cell);
  return total;
}

void Pace::Cell::Merge(const Cell& other) {
  seconds += other.seconds;
  steps += other.steps;
  lowest_rate = std::min(lowest_rate, other.lowest_rate);
  for (size_t i = 0; i < parts_ms.size(); ++i) parts_ms[i] += other.parts_ms[i];
}

void Pace::Add(double begin_s, double end_s, double steps, const PartsMs& parts_ms) {
  const double length_s = end_s - begin_s;
  if (length_s <= 0) return;
  const size_t last = Reach(cells_, width_s_, end_s);
  for (auto i = static_cast<size_t>(begin_s / width_s_); i <= last; ++i) {
    const double seconds = std::min(end_s, (i + 1) * width_s_) - std::max(begin_s, i * width_s_);
    if (seconds <= 0) continue;
    const double share = seconds / length_s;
    Cell piece = {seconds, steps * share, steps / length_s, parts_ms};
    for (double& part_ms : piece.parts_ms) part_ms *= share;
    cells_[i].Merge(piece);
  }
}

}  // namespace pawl::report
