#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <glog/logging.h>

#include "proto/events.pb.h"
#include "tests/fuzz/target.h"
#include "tools/pawl/report/history.h"
#include "tools/pawl/report/page.h"

namespace pawl::fuzz {
namespace {

constexpr std::string_view kMarkup = "<script>";

bool RunEvents(std::string_view bytes) {
  const Result<report::LogReader> log = report::LogReader::Of("events", bytes);
  CHECK(log.ok()) << log.status().message();
  const Result<report::History> history = report::ReadHistory(*log);
  if (!history.ok()) {
    CHECK(history.status().code() == Status::Code::kBadInput) << history.status().message();
    return false;
  }
  CHECK_EQ(report::DrawPage("run", *history).find(kMarkup), std::string::npos);
  return history->bad_lines == 0;
}

std::string EventLine(std::string_view kind, int step) {
  return fmt::format(
      R"({{"time":{1}.5,"event":"{0}","step":{1},"loss":0.{1},"shard":1,"worker":"{2}"}})"
      "\n",
      kind, step, kMarkup);
}

std::vector<Seed> EventsSeeds() {
  const std::string start = EventLine("run_started", 0) + EventLine("step", 3);
  std::vector<Seed> seeds = {{"torn", start + start.substr(0, 20), false}};
  const google::protobuf::EnumDescriptor& kinds = *proto::Event::Kind_descriptor();
  for (int i = 0; i < kinds.value_count(); ++i) {
    const std::string kind = absl::AsciiStrToLower(kinds.value(i)->name());
    seeds.push_back({kind, start + EventLine(kind, 2) + EventLine("step", 9), std::nullopt});
  }
  seeds.push_back({"steps", start + EventLine("step", 4)});
  return seeds;
}

std::vector<std::string> EventsDictionary() {
  std::vector<std::string> words = {std::string(kMarkup), "null", "1e308", "9007199254740992"};
  const google::protobuf::FileDescriptor& file = *proto::Event::descriptor()->file();
  for (int i = 0; i < file.message_type_count(); ++i) {
    for (int k = 0; k < file.message_type(i)->field_count(); ++k) {
      const std::string& name = file.message_type(i)->field(k)->name();
      words.push_back(fmt::format(R"("{}")", name));
      words.push_back(fmt::format(R"("{}":1,)", name));
    }
  }
  for (const Seed& seed : EventsSeeds()) words.push_back(seed.name);
  return words;
}

}  // namespace

const Target kEventsTarget = {"events", RunEvents, EventsSeeds, EventsDictionary};

}  // namespace pawl::fuzz
