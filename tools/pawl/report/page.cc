#include "tools/pawl/report/page.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "tools/pawl/command/terminal.h"
#include "tools/pawl/report/charts.h"
#include "tools/pawl/report/style.h"
#include "tools/pawl/report/text.h"

namespace pawl::report {
namespace {

constexpr size_t kMostFinalMetrics = 24;
constexpr size_t kMostLanesAboveSpeed = 24;

// By History::State.
constexpr std::array<std::string_view, 5> kStateNames = {"empty", "unfinished", "finished",
                                                         "stopped", "failed"};

// The arguments are markup.
std::string Tile(std::string_view id, std::string_view title, std::string_view value,
                 const std::vector<std::string>& notes) {
  return fmt::format(R"(<div id="{}"><dt>{}</dt><dd>{}</dd><dd>{}</dd></div>)", id, title, value,
                     fmt::join(notes, ", "));
}

std::string EvaluationTile(const History& history) {
  if (!history.evaluation || history.evaluation->metrics.empty()) return {};
  Numbers metrics = history.evaluation->metrics;
  std::stable_partition(metrics.begin(), metrics.end(),
                        [](const auto& metric) { return metric.first != "loss"; });
  std::vector<std::string> notes;
  for (size_t i = 1; i < std::min(metrics.size(), kMostFinalMetrics); ++i) {
    notes.push_back(
        fmt::format("{} {}", Escape(Shorten(metrics[i].first, 60)), Figure(metrics[i].second)));
  }
  const uint64_t step = history.evaluation->step;
  const bool final = history.state == History::State::kFinished && step == history.step;
  return Tile("evaluation", final ? "Final evaluation" : "Evaluation at step " + Grouped(step),
              fmt::format("{} <small>{}</small>", Figure(metrics[0].second),
                          Escape(Shorten(metrics[0].first, 60))),
              notes);
}

std::string FaultsTile(const History& history) {
  uint64_t faults = 0;
  std::vector<std::string> notes;
  for (const auto& [count, noun] : {std::pair(history.evictions, "eviction"),
                                    {history.lost_shards, "lost shard"},
                                    {history.coordinator_restarts, "coordinator restart"},
                                    {history.failed_saves, "failed save"}}) {
    faults += count;
    if (count > 0) notes.push_back(Counted(count, noun));
  }
  if (history.stall_warnings > 0) {
    notes.push_back((faults > 0 ? "also " : "") + Counted(history.stall_warnings, "stall warning"));
  }
  return Tile("faults", "Faults", Grouped(faults), notes);
}

std::string DrawSummary(const History& history) {
  std::string tiles =
      Tile("steps", "Steps", Grouped(history.step), {Counted(history.checkpoints, "checkpoint")});
  std::vector<std::string> notes;
  if (history.left_out_s > 0) notes.push_back(Lasting(history.left_out_s) + " left out");
  tiles += Tile("duration", "Running time", Lasting(history.duration_s), notes);
  tiles += EvaluationTile(history) + FaultsTile(history);
  if (history.rollbacks > 0) {
    tiles += Tile("rollbacks", "Rollbacks", Grouped(history.rollbacks),
                  {Counted(history.undone_steps, "step") + " undone"});
  }
  if (history.checkpoint) {
    tiles += Tile("digest", "Digest",
                  fmt::format("<code>{}</code>", Escape(Shorten(history.checkpoint->digest, 64))),
                  {"at step " + Grouped(history.checkpoint->step)});
  }
  std::string html = fmt::format("<dl class=\"wide\">{}</dl>\n", tiles);
  if (history.state == History::State::kFailed) {
    html += Card("cause", "Why it failed", "",
                 fmt::format("<p>{}</p>", Escape(Shorten(history.cause, 4000))), true);
  }
  return html;
}

const Curve* FindCurve(const std::vector<NamedCurve>& curves, std::string_view name) {
  const auto found = std::ranges::find(curves, name, &NamedCurve::name);
  return found == curves.end() ? nullptr : &found->curve;
}

// Those besides the loss that are worth a chart, the evaluation's first.
std::vector<std::string> OtherMetrics(const History& history) {
  std::vector<std::string> names;
  for (const auto* curves : {&history.evaluation_curves, &history.step_curves}) {
    for (const auto& [name, curve] : *curves) {
      const Curve::Cell total = curve.Total();
      if (name == "loss" || total.count + total.not_finite < 2) continue;
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  return names;
}

std::string DrawTables(const History& history) {
  std::string rows;
  for (const SizedTable& table : history.tables) {
    Put(rows, "<tr><td>{}</td><td>{}</td><td>{}</td></tr>\n", Escape(Shorten(table.name, 200)),
        Grouped(table.rows), FormatBytes(table.bytes));
  }
  if (rows.empty()) return {};
  return Card("tables", "Tables", "at the latest checkpoint",
              "<table><tr><th>Table</th><th>Rows</th><th>Size</th></tr>\n" + rows + "</table>",
              true);
}

std::string DrawNotices(const History& history) {
  std::string rows;
  const auto add = [&](const Notice& notice) {
    Put(rows, "<tr><td>{}</td><td>{}</td><td>{}</td><td>{}{}</td><td>{}</td><td>{}</td></tr>\n",
        Date(notice.unix_seconds), Lasting(notice.time_s), Grouped(notice.step),
        notice.mark ? MarkIcon(*notice.mark) : R"(<svg class="icon"></svg>)", notice.what,
        Escape(notice.who), Escape(notice.detail));
  };
  std::ranges::for_each(history.first_notices, add);
  if (history.dropped_notices > 0) {
    Put(rows, R"(<tr><td colspan="6" class="remark">{} more in events.jsonl</td></tr>)",
        Grouped(history.dropped_notices));
  }
  std::ranges::for_each(history.last_notices, add);
  if (rows.empty()) return {};
  return Card(
      "events", "Events", "",
      "<table><tr><th>UTC</th><th>Running time</th><th>Step</th><th>Event</th><th>Process</th>"
      "<th>Detail</th></tr>\n" +
          rows + "</table>",
      true);
}

std::string DrawBody(const History& history) {
  if (history.state == History::State::kEmpty) {
    return Card("nothing", "The log has no events yet", "", "", true);
  }
  const auto metric = [&](std::string_view id, std::string_view name, bool wide) {
    return DrawMetric(history, id, name, FindCurve(history.step_curves, name),
                      FindCurve(history.evaluation_curves, name), wide);
  };
  const std::vector<std::string> others = OtherMetrics(history);
  const bool pair = !others.empty() && FindCurve(history.evaluation_curves, others[0]) != nullptr;
  std::string html = DrawSummary(history) + metric("loss", "loss", !pair);
  if (pair) html += metric("metric-0", others[0], false);
  const std::string speed = DrawThroughput(history) + DrawStepTime(history);
  const bool tall = history.shards.size() + history.workers.size() > kMostLanesAboveSpeed;
  html += tall ? speed + DrawLanes(history) : DrawLanes(history) + speed;
  for (size_t i = pair ? 1 : 0; i < others.size(); ++i) {
    html += metric(fmt::format("metric-{}", i), others[i], false);
  }
  return html + DrawTables(history) + DrawNotices(history);
}

std::string DrawFooter(const History& history) {
  std::string html = "Drawn by pawl report from events.jsonl.";
  if (history.bad_lines > 0) {
    Put(html, " Skipped {} that could not be read, first at line {}.",
        Counted(history.bad_lines, "line"), history.first_bad_line);
  }
  if (history.unknown_events > 0)
    Put(html, " Skipped {}.", Counted(history.unknown_events, "unknown event"));
  if (history.more_metrics) html += " The log has more metrics than are drawn.";
  return html;
}

std::string DrawDates(const History& history) {
  if (history.state == History::State::kEmpty) return {};
  const bool open = history.state == History::State::kUnfinished;
  return fmt::format("{}{} to {} UTC", open ? "Still running, or killed. Events from " : "",
                     Date(history.first_unix_seconds), Date(history.last_unix_seconds));
}

}  // namespace

std::string DrawPage(std::string_view run_name, const History& history) {
  return fmt::format(
      R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0} - Pawl</title><style>{1}</style></head><body>
<header><h1>{0}</h1><b id="state" class="{2}">{2}</b><p id="dates">{3}</p></header>
<main>{4}</main>
<footer id="footer">{5}</footer></body></html>
)",
      Escape(run_name), kStyle, kStateNames[static_cast<size_t>(history.state)], DrawDates(history),
      DrawBody(history), DrawFooter(history));
}

}  // namespace pawl::report
