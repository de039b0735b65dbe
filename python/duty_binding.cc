// The duties of pawl._native: what a program does beside its tasks.

#include <vector>

#include "common/run_folder/event_log.h"
#include "python/binding.h"
#include "worker/client/declaration.h"
#include "worker/client/duty.h"

namespace pawl::python {
namespace {

Floats FloatsOf(Buffer buffer) {
  const auto owner = std::make_shared<Buffer>(std::move(buffer));
  return {owner->mutable_values(), owner};
}

py::dict DictOf(const google::protobuf::RepeatedPtrField<proto::Metric>& metrics) {
  py::dict values;
  for (const proto::Metric& metric : metrics) values[Text(metric.name())] = metric.value();
  return values;
}

std::vector<std::string> EventLines(const Duty& duty) {
  std::vector<std::string> lines;
  lines.reserve(duty.events.size());
  for (const proto::Event& event : duty.events) lines.push_back(EventToLine(event, UnixSeconds()));
  return lines;
}

}  // namespace

void DefineDuty(py::module_& module) {
  py::class_<Program>(module, "Program")
      .def(py::init<bool, bool, bool, bool, std::vector<std::string>>(), py::arg("replicated"),
           py::arg("streamed"), py::arg("hears_events"), py::arg("has_finale"),
           py::arg("settings"));
  py::class_<Snapshot>(module, "Snapshot")
      .def(py::init(&Snapshot::Allocate))
      .def("cut_to", &Snapshot::CutTo)
      .def_property_readonly("weights", [](const Snapshot& self) { return FloatsOf(self.weights); })
      .def_property_readonly("state", [](const Snapshot& self) { return FloatsOf(self.state); })
      .def_readonly("state_bytes", &Snapshot::state_bytes);
  py::enum_<Duty::Kind>(module, "DutyKind")
      .value("RESTORE", Duty::Kind::kRestore)
      .value("EVALUATED", Duty::Kind::kEvaluated)
      .value("UPDATE", Duty::Kind::kUpdate)
      .value("SNAPSHOT", Duty::Kind::kSnapshot)
      .value("EVENTS", Duty::Kind::kEvents)
      .value("FINALE", Duty::Kind::kFinale);
  using Self = const Duty&;
  py::class_<Duty>(module, "Duty")
      .def_readonly("kind", &Duty::kind)
      .def_readonly("step", &Duty::step)
      .def_readonly("seed", &Duty::seed)
      .def_readonly("present", &Duty::present)
      .def_readonly("snapshot_soon", &Duty::snapshot_soon)
      .def_readonly("snapshot", &Duty::snapshot)
      .def_readonly("has_final_weights", &Duty::has_final_weights)
      .def_property_readonly("sum", [](Self self) { return FloatsOf(self.sum); })
      .def_property_readonly("skipped", [](Self self) { return self.record.skipped(); })
      .def_property_readonly("loss", [](Self self) { return self.record.loss(); })
      .def_property_readonly("metrics", [](Self self) { return DictOf(self.record.metrics()); })
      .def_property_readonly("evaluation",
                             [](Self self) { return DictOf(self.record.evaluation().metrics()); })
      .def_property_readonly("events", &EventLines);
}

}  // namespace pawl::python
