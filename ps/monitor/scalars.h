#ifndef PAWL_PS_MONITOR_SCALARS_H_
#define PAWL_PS_MONITOR_SCALARS_H_

#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "common/base/json.h"
#include "proto/events.pb.h"

// The numbers in events, for those who show them.
namespace pawl {

// Users' names are any bytes, and other programs want UTF-8.
inline std::string ReplaceInvalidUtf8(const std::string& bytes) {
  return nlohmann::json::parse(DumpJson(bytes));
}

// Of a `step` or an `eval` event, by name.
inline std::map<std::string, double> ScalarsOf(const proto::Event& event) {
  std::map<std::string, double> scalars;
  if (event.event() == proto::Event::STEP) {
    scalars = {{"loss", event.loss()}, {"lr", event.lr()}, {"grad_norm", event.grad_norm()}};
    if (!event.has_lr()) scalars.erase("lr");
  }
  for (const proto::Metric& metric : event.metrics())
    scalars.emplace(ReplaceInvalidUtf8(metric.name()), metric.value());
  return scalars;
}

// Of a `step` event, in milliseconds.
inline std::array<std::pair<const char*, double>, 4> PartsOfStep(const proto::Event& event) {
  return {{{"pull", event.pull_ms()},
           {"compute", event.compute_ms()},
           {"push", event.push_ms()},
           {"barrier", event.barrier_ms()}}};
}

}  // namespace pawl

#endif  // PAWL_PS_MONITOR_SCALARS_H_
