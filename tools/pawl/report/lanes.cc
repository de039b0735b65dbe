// The chart with a lane for each process.

#include <algorithm>
#include <cstring>
#include <set>

#include "common/protocol/message.h"
#include "tools/pawl/report/charts.h"
#include "tools/pawl/report/text.h"

namespace pawl::report {
namespace {

constexpr size_t kMostLanes = 512;
constexpr size_t kMostRoomyLanes = 32;
constexpr size_t kMostTooltips = 1000;
constexpr size_t kMostMarks = 20000;

struct Symbol {
  std::string_view style;
  std::string_view words;
  std::string_view outline;  // From its centre.
};

// By Mark::Kind. Shapes differ as well as colours.
constexpr std::array<Symbol, 7> kSymbols = {{
    {"checkpoint", "checkpoint", "m0-5 4 5-4 5-4-5z"},
    {"joined", "joined", "m-2-5 7 5-7 5z"},
    {"left", "left", "m2-5-7 5 7 5z"},
    {"rollback", "rollback", "m-6 0 6-6v4h6v4h-6v4z"},
    {"stall", "stall warning", "m0-6 6 11h-12z"},
    {"unsaved", "failed save", "m-4-4h8v8h-8z"},
    {"lost", "evicted or lost", "m0-2 4-4 2 2-4 4 4 4-2 2-4-4-4 4-2-2 4-4-4-4 2-2z"},
}};

struct Row {
  std::string name;
  std::string_view style;
  std::vector<const Lane*> lanes;
};

std::vector<Row> RowsOf(const History& history) {
  std::vector<Row> rows = {{"run", "whole", {&history.run}}};
  for (const auto& [index, lane] : history.shards) {
    rows.push_back({"shard " + ShardLabel(index.first, index.second), "shard", {&lane}});
  }
  for (const auto& [name, lane] : history.workers) rows.push_back({name, "worker", {&lane}});
  // worker-2 comes before worker-10.
  std::stable_sort(rows.end() - history.workers.size(), rows.end(), [](const Row& a, const Row& b) {
    return strverscmp(a.name.c_str(), b.name.c_str()) < 0;
  });
  if (rows.size() > kMostLanes) {
    Row& rest = rows[kMostLanes - 1];
    for (size_t i = kMostLanes; i < rows.size(); ++i) rest.lanes.push_back(rows[i].lanes[0]);
    rest.name = Grouped(rest.lanes.size()) + " more";
    rows.resize(kMostLanes);
  }
  return rows;
}

// Those less than `gap` pixels apart become one.
std::string DrawSpans(const Plot& plot, std::vector<Span> spans, std::string_view style, int y,
                      int height, double gap) {
  std::ranges::sort(spans, {}, &Span::begin_s);
  std::string path;
  for (size_t i = 0; i < spans.size();) {
    const double begin = plot.X(spans[i].begin_s);
    double end = begin + 1;
    for (; i < spans.size() && plot.X(spans[i].begin_s) < end + gap; ++i) {
      end = std::max(end, plot.X(spans[i].end_s));
    }
    Put(path, "M{:.1f} {}H{:.1f}v{}H{:.1f}z", begin, y - height / 2, end, height, begin);
  }
  return path.empty() ? "" : fmt::format(R"(<path class="{}" d="{}"/>)", style, path);
}

// Of one kind, the first in each column of this many pixels.
std::vector<Mark> VisibleMarks(const Plot& plot, const Row& row, int column) {
  std::map<std::pair<Mark::Kind, int>, Mark> by_place;
  for (const Lane* lane : row.lanes) {
    for (const Mark& mark : lane->marks) {
      by_place.try_emplace({mark.kind, static_cast<int>(plot.X(mark.time_s)) / column}, mark);
    }
  }
  std::vector<Mark> marks;
  marks.reserve(by_place.size());
  for (const auto& [place, mark] : by_place) marks.push_back(mark);
  return marks;
}

// A process that is back at once would have its join hidden by its loss, so the join steps aside.
double PlaceOf(const Plot& plot, const Mark& mark, const std::vector<Mark>& marks) {
  constexpr double kClearance = 10;
  double x = plot.X(mark.time_s);
  if (mark.kind != Mark::kJoined) return x;
  for (const Mark& other : marks) {
    if (other.kind == Mark::kLost && other.time_s <= mark.time_s) {
      x = std::max(x, plot.X(other.time_s) + kClearance);
    }
  }
  return x;
}

std::string DrawMarks(const Plot& plot, const std::vector<Mark>& marks, int y, bool tooltips) {
  std::string svg;
  std::string path;
  for (size_t i = 0; i < marks.size(); ++i) {
    const Mark& mark = marks[i];
    const Symbol& symbol = kSymbols[mark.kind];
    Put(path, "M{:.0f} {}{}", PlaceOf(plot, mark, marks), y, symbol.outline);
    if (!tooltips && i + 1 < marks.size() && marks[i + 1].kind == mark.kind) continue;
    Put(svg, R"(<path class="mark {}" d="{}">)", symbol.style, std::exchange(path, ""));
    if (tooltips)
      Put(svg, "<title>{} at {}, step {}</title>", symbol.words, Lasting(mark.time_s),
          Grouped(mark.step));
    svg += "</path>";
  }
  return svg;
}

}  // namespace

std::string MarkIcon(Mark::Kind kind) {
  return fmt::format(R"(<svg class="icon {}" viewBox="-7 -7 14 14"><path d="M0 0{}"/></svg>)",
                     kSymbols[kind].style, kSymbols[kind].outline);
}

std::string DrawLanes(const History& history) {
  const std::vector<Row> rows = RowsOf(history);
  const int pitch = rows.size() <= kMostRoomyLanes ? 22 : 13;
  const int thickness = rows.size() <= kMostRoomyLanes ? 12 : 8;
  const Plot plot = TimePlot(history, Plot::kTop + pitch * rows.size() + Plot::kBottom, {});

  std::vector<std::vector<Mark>> marks(rows.size());
  size_t count = 0;
  int column = 2;
  do {
    column *= 2;
    count = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      marks[i] = VisibleMarks(plot, rows[i], column);
      count += marks[i].size();
    }
  } while (count > kMostMarks);

  std::string drawing = DrawBreaks(history, plot);
  std::set<Mark::Kind> kinds;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Row& row = rows[i];
    const int y = Plot::kTop + pitch * i + pitch / 2;
    Put(drawing, R"(<g class="lane"><text class="y" x="{}" y="{}">{}<title>{}</title></text>)",
        plot.X(0) - 10, y, Escape(Shorten(row.name, 16)), Escape(Shorten(row.name, 200)));
    std::vector<Span> spans;
    for (const Lane* lane : row.lanes) {
      spans.insert(spans.end(), lane->member.closed().begin(), lane->member.closed().end());
    }
    drawing += DrawSpans(plot, std::move(spans), row.style, y, thickness, column / 8.0);
    if (i == 0) drawing += DrawSpans(plot, history.replays.closed(), "replay", y, thickness, 0.5);
    drawing += DrawMarks(plot, marks[i], y, count <= kMostTooltips) + "</g>\n";
    for (const Mark& mark : marks[i]) kinds.insert(mark.kind);
  }

  std::string legend;
  for (const Mark::Kind kind : kinds)
    Put(legend, "<span>{}{}</span>", MarkIcon(kind), kSymbols[kind].words);
  if (!history.replays.closed().empty()) legend += Key("replay", "repeating steps");
  if (!history.breaks_s.empty()) legend += Key("gap", "time left out");
  return Card("lanes", "Processes <small>by running time</small>", legend,
              plot.Svg("What happened to each process", drawing), true);
}

}  // namespace pawl::report
