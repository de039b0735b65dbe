#include "tools/pawl/run/progress_bar.h"

#include <fmt/format.h>

#include <algorithm>

namespace pawl::run {
namespace {

constexpr Duration kSpeedWindow = std::chrono::seconds(5);
constexpr Duration kShortestStandstill = std::chrono::seconds(1);
constexpr size_t kNarrowestBar = 10;
constexpr size_t kWidestBar = 30;
// Kept for the text, so that the bar's width does not follow every change in it.
constexpr size_t kTextColumns = 66;

}  // namespace

void ProgressBar::OnStatus(Time now, const proto::RunStatus& status) {
  if (status.step() < status_.step()) {
    samples_.clear();
  } else if (status.step() > status_.step()) {
    samples_.push_back({now, status.step()});
    while (samples_.size() > 2 && now - samples_[1].time >= kSpeedWindow) samples_.pop_front();
  }
  status_ = status;
  answered_at_ = now;
}

std::optional<double> ProgressBar::StepsPerSecond() const {
  if (samples_.size() < 2 || samples_.back().time == samples_.front().time) return std::nullopt;
  return static_cast<double>(samples_.back().step - samples_.front().step) /
         ToSeconds(samples_.back().time - samples_.front().time);
}

std::string ProgressBar::Outlook(Time now) const {
  if (!answered_at_ || now - *answered_at_ >= kShortestStandstill) {
    return "waiting for the coordinator";
  }
  const std::optional<double> speed = StepsPerSecond();
  const Duration patience = std::max(kShortestStandstill, FromSeconds(speed ? 3 / *speed : 0));
  const bool moving = !samples_.empty() && now - samples_.back().time < patience &&
                      status_.step() != status_.total_steps();
  if (!moving && !status_.waiting_for().empty()) return "waiting for " + status_.waiting_for();

  std::string text = status_.has_loss() ? fmt::format("loss {:<#6.4g}", status_.loss()) : "";
  if (!moving || !speed) return text;
  text += fmt::format("  {:.{}f} steps/s", *speed, *speed < 10 ? 2 : 0);
  if (status_.total_steps() > status_.step()) {
    const auto steps_left = static_cast<double>(status_.total_steps() - status_.step());
    text += fmt::format("  {} left", FormatDuration(FromSeconds(steps_left / *speed)));
  }
  return text;
}

std::string ProgressBar::Render(Time now, size_t columns) const {
  std::string line;
  if (const uint64_t total = status_.total_steps(); total > 0) {
    const double done =
        std::min(static_cast<double>(status_.step()) / static_cast<double>(total), 1.0);
    if (columns >= kTextColumns + kNarrowestBar) {
      const size_t width = std::min(columns - kTextColumns, kWidestBar);
      const auto filled = static_cast<size_t>(done * static_cast<double>(width));
      line = fmt::format("[{}{}] ", std::string(filled, '#'), std::string(width - filled, '.'));
    }
    line += fmt::format("{:3}%  step {}/{}  ", static_cast<int>(done * 100), status_.step(), total);
  }
  line += Outlook(now);
  line.resize(std::min(line.size(), columns));
  std::ranges::replace_if(
      line, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return line;
}

bool IsStepLine(std::string_view line) {
  constexpr std::string_view kPrefix = "step ";
  if (!line.starts_with(kPrefix)) return false;
  const size_t after_number = line.find_first_not_of("0123456789", kPrefix.size());
  return after_number != line.npos && line.substr(after_number).starts_with("  loss ");
}

}  // namespace pawl::run
