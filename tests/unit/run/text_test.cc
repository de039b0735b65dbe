#include <gtest/gtest.h>

#include <csignal>

#include "common/run_folder/event_log.h"
#include "tools/pawl/run/policy/coordinator_events.h"
#include "tools/pawl/run/policy/departure.h"
#include "tools/pawl/run/process/line_splitter.h"
#include "tools/pawl/run/progress_bar.h"

namespace pawl::run {
namespace {

using Lines = std::vector<std::string>;

TEST(LineSplitter, YieldsTheSameLinesHoweverTheBytesArrive) {
  const std::string longest(LineSplitter::kLongestLine, 'x');
  const std::pair<std::string, Lines> cases[] = {
      {"one\n\ntwo\r\nhalf", {"one", "", "two", "half"}},
      {"\r10%\r99%\rdone\n", {"done"}},
      {longest + "\n" + longest + "y", {longest, longest, "y"}},
  };
  for (const auto& [bytes, expected] : cases) {
    for (const size_t piece : {size_t{1}, bytes.size()}) {
      Lines lines;
      const auto sink = [&](std::string_view line) { lines.emplace_back(line); };
      LineSplitter splitter;
      for (size_t i = 0; i < bytes.size(); i += piece) splitter.Add(bytes.substr(i, piece), sink);
      splitter.Flush(sink);
      EXPECT_EQ(lines, expected);
    }
  }
}

TEST(LastWords, PicksTheLineThatExplainsTheEnd) {
  const struct {
    Lines lines;
    Exit exit;
    std::string expected;
  } cases[] = {
      {{"error: no file", "wrapper: done"}, Exit::WithStatus(1), "no file"},
      {{"error: old", "a", "b", "c", "KeyError", ""}, Exit::WithStatus(1), "KeyError"},
      {{"Check failed", "*** trace ***", "    @ 0x1"}, Exit::BySignal(SIGABRT), "Check failed"},
      {{"using the CPU"}, Exit::BySignal(SIGKILL), ""},
      {{"using the CPU"}, Exit::WithStatus(128 + SIGTERM), ""},
  };
  for (const auto& [lines, exit, expected] : cases) {
    LastWords words;
    for (const std::string& line : lines) words.Hear(line);
    EXPECT_EQ(words.Explain(exit), expected);
  }
}

TEST(Events, AreRecognisedInTheLogAndOnTheConsole) {
  using proto::Event;
  const Path folder = Path(testing::TempDir()) / fmt::format("pawl-events-{}", getpid());
  std::filesystem::create_directories(folder);
  EventLog log = *EventLog::Open(folder);
  for (int kind = Event::Kind_MIN; kind <= Event::Kind_MAX; ++kind) {
    Event event;
    event.set_event(static_cast<Event::Kind>(kind));
    event.set_step(12);
    event.set_shard(0);
    event.set_cause("why");
    const std::string line = DescribeEvent(event);
    const uint64_t from = CoordinatorEvents::EndOfLog(folder);
    ASSERT_TRUE(log.Append(event, 1.5).ok());
    const CoordinatorEvents heard = CoordinatorEvents::Read(folder, from);
    EXPECT_EQ(IsStepLine(line), kind == Event::STEP) << line;
    EXPECT_EQ(heard.has_checkpoint,
              kind == Event::CHECKPOINT || kind == Event::RESUMED || kind == Event::FAILED_OVER)
        << line;
    EXPECT_EQ(heard.reported_own_loss, kind == Event::SHARD_LOST) << line;
    EXPECT_EQ(heard.reported_failure, kind == Event::RUN_FAILED ? "why" : "") << line;
  }
  EXPECT_FALSE(IsStepLine("step 12 is tried again"));
  std::filesystem::remove_all(folder);
}

TEST(Progress, ShowsSpeedWhileStepsAreMadeAndTheWaitOtherwise) {
  const auto at = [](double seconds) { return Time() + FromSeconds(seconds); };
  ProgressBar progress;
  EXPECT_EQ(progress.Render(at(0), 79), "waiting for the coordinator");
  proto::RunStatus status;
  status.set_total_steps(1000);
  status.set_loss(0.25);
  status.set_waiting_for("worker\n0");
  const auto show = [&](double seconds, uint64_t step, size_t columns) {
    status.set_step(step);
    progress.OnStatus(at(seconds), status);
    return progress.Render(at(seconds), columns);
  };
  EXPECT_EQ(show(0, 400, 70), " 40%  step 400/1000  loss 0.2500");
  EXPECT_EQ(show(1, 500, 76),
            "[#####.....]  50%  step 500/1000  loss 0.2500  100 steps/s  5.0s left");
  EXPECT_EQ(show(3, 500, 70), " 50%  step 500/1000  waiting for worker?0");
  EXPECT_EQ(show(3, 500, 10), " 50%  step");
  show(4, 100, 70);  // A rollback.
  show(5, 110, 70);
  EXPECT_EQ(show(6, 112, 70), " 11%  step 112/1000  loss 0.2500  2.00 steps/s  7m24s left");
}

}  // namespace
}  // namespace pawl::run
