// pawl._native: the C++ client, for the package beside this file.

#include "python/binding.h"

#include <map>
#include <optional>
#include <stdexcept>
#include <utility>
#include <variant>
#include <vector>

#include "common/base/json.h"
#include "common/job/duration.h"
#include "common/job/format.h"
#include "common/job/script_settings.h"
#include "common/math/cpu_kind.h"
#include "common/os/fork_count.h"
#include "common/run_folder/run_record.h"
#include "python/checksum.h"
#include "worker/client/participant.h"

namespace pawl::python {
namespace {

struct DeclaredTensor {
  Tensor tensor;
  py::object values;  // The initial floats, or a Memory.
};

DeclaredTensor Declare(std::string name, std::vector<uint64_t> shape, py::object values,
                       Tensor::Role role, std::string dtype, std::vector<std::string> aliases) {
  Tensor tensor = {std::move(name),  std::move(shape),  {}, role,
                   std::move(dtype), std::move(aliases)};
  return {std::move(tensor), std::move(values)};
}

// A task that owns its samples.
struct OwnedTask : Task {
  py::bytearray samples;
};

void LeaveAndDelete(Participant* participant) {
  // In a forked child the threads and sockets are the parent's, and waiting for them would hang.
  if (participant->forked()) return;
  participant->Depart(std::nullopt);
  delete participant;
}

template <typename Call>
auto AsInputError(Call call) {
  try {
    return call();
  } catch (const std::logic_error& error) {
    Raise(Status::BadInput(error.what()));
  }
}

// Lets go of the GIL while the client waits, and lets Python's signal handlers end the wait.
class PythonClient {
 public:
  PythonClient(std::string job, std::vector<std::string> overrides, std::string name,
               const std::vector<DeclaredTensor>& tensors, std::vector<Table> tables,
               uint64_t samples, uint64_t eval_samples, std::string data_version,
               std::string arithmetic, const Program& program, py::object watch)
      : watch_(std::move(watch)) {
    ModelDeclaration model = {{},
                              samples,
                              eval_samples,
                              std::move(tables),
                              std::move(data_version),
                              std::move(arithmetic)};
    std::vector<py::buffer_info> initial;
    for (const DeclaredTensor& declared : tensors) {
      Tensor& tensor = model.tensors.emplace_back(declared.tensor);
      if (tensor.role == Tensor::Role::kFrozen || tensor.role == Tensor::Role::kLocal) {
        Attach(memories_.emplace_back(declared.values), tensor);
      } else {
        tensor.initial =
            Elements<const float>(initial.emplace_back(py::buffer(declared.values).request()));
      }
    }
    const ClientOptions options = {std::move(job), std::move(overrides), std::move(name),
                                   [this] { return HandleSignals(); }};
    Wait([&] {
      Result<std::unique_ptr<Participant>> joined = Participant::Join(options, model, program);
      if (!joined.ok()) return joined.status();
      client_ = {joined->release(), &LeaveAndDelete};
      return Status();
    });
  }

  // Raises unless this process and thread may use the client now.
  Participant& client() const {
    if (forked()) Raise(Status::BadInput("a forked child cannot use its parent's run"));
    if (waiting_) Raise(Status::BadInput("the run is waiting in another thread or call"));
    return *client_;
  }

  std::variant<std::monostate, OwnedTask, Duty> Next() {
    Participant::Work work;
    Wait([&, &client = client()] {
      PAWL_ASSIGN_OR_RETURN(work, client.Next());
      return Status();
    });
    if (auto* duty = std::get_if<Duty>(&work)) return std::move(*duty);
    if (std::holds_alternative<std::monostate>(work)) return {};
    const Task& task = *std::get<const Task*>(work);
    return OwnedTask{task, py::bytearray(reinterpret_cast<const char*>(task.indices.data()),
                                         task.indices.size_bytes())};
  }

  // It empties `duty`, so that the memory of its sum can be used again.
  void EndDuty(Duty& duty, bool stop, std::optional<Snapshot> snapshot) {
    duty = {duty.kind};
    Wait([&, &client = client()] {
      return client.EndDuty({stop, std::move(snapshot).value_or(Snapshot())});
    });
  }

  Floats Weights(size_t tensor) const { return Lend(client().Weights(tensor)); }
  Floats AllWeights() const { return Lend(client().weights()); }

  template <bool kBuffer>
  Floats Output(size_t tensor) const {
    return {AsInputError([&] { return client().Output(tensor, kBuffer); }), client_};
  }
  Floats AllGradients() const { return {contribution().memory(), client_}; }
  Contribution& contribution() const {
    return *AsInputError([&] { return &client().contribution(); });
  }

  void Prefetch(const std::vector<std::pair<size_t, py::buffer>>& tables) {
    std::vector<py::buffer_info> held;
    std::vector<TableIds> wanted;
    wanted.reserve(tables.size());
    for (const auto& [table, ids] : tables)
      wanted.push_back({table, Elements<const int64_t>(held.emplace_back(ids.request()))});
    Wait([&, &client = client()] { return client.Prefetch(wanted); });
  }

  void Lookup(size_t table, const py::buffer& ids, const py::buffer& rows) {
    const py::buffer_info in = ids.request();
    const py::buffer_info out = rows.request(true);
    Wait([&client = client(), table, ids = Elements<const int64_t>(in),
          rows = Elements<float>(out)] { return client.Lookup(table, ids, rows); });
  }

  void AddRowGradients(size_t table, const py::buffer& ids, const py::buffer& gradients) const {
    AsInputError([&] {
      client().AddRowGradients(table, Elements<const int64_t>(ids.request()),
                               Elements<const float>(gradients.request()));
    });
  }

  bool RecheckFrozen(size_t tensor) {
    bool changed = false;
    Wait([&, &client = client()] {
      const Result<bool> outcome = client.RecheckFrozen(tensor);
      changed = outcome.ok() && *outcome;
      return outcome.status();
    });
    return changed;
  }

  void SetWeight(double weight) const {
    if (const Status set = client().SetWeight(weight); !set.ok()) Raise(set);
  }

  void Push(double loss, const Metrics& metrics, const Metrics& weights) {
    Wait([&, &client = client()] { return client.Push(loss, metrics, weights); });
  }

  // `pairs` has the logits and the labels of each AUC.
  void Report(
      const Metrics& metrics, const Metrics& weights,
      const std::map<std::string, std::pair<std::vector<float>, std::vector<int32_t>>>& pairs) {
    std::vector<AucSamples> aucs;
    aucs.reserve(pairs.size());
    for (const auto& [name, pair] : pairs) aucs.push_back({name, pair.first, pair.second});
    Wait([&, &client = client()] { return client.Report(metrics, weights, aucs); });
  }

  // A forked child may unwind through its parent's `with` block, and must not end the membership.
  void Depart(const std::optional<std::string>& error) {
    if (forked()) return;
    Wait([&, &client = client()] {
      client.Depart(error);
      return Status();
    });
  }

 private:
  // PyTorch has no read-only tensors. The package never hands out a view that can be written.
  Floats Lend(std::span<const float> values) const {
    return {{const_cast<float*>(values.data()), values.size()}, client_};
  }

  template <typename Call>
  void Wait(Call call) {
    Status status;
    {
      waiting_ = true;
      const std::unique_ptr<bool, void (*)(bool*)> reset(&waiting_,
                                                         [](bool* flag) { *flag = false; });
      const ReleasedGil released;
      released_ = &released;
      status = call();
    }
    if (raised_) throw *std::exchange(raised_, std::nullopt);
    if (!status.ok()) Raise(status);
  }

  // Only handles go to the client, which may be destroyed without the GIL.
  void Attach(py::handle memory, Tensor& tensor) {
    tensor.read = [this, memory, name = tensor.name](uint64_t offset, std::span<std::byte> bytes) {
      return CallBack(name, [&] { ReadMemory(memory, offset, bytes); });
    };
    tensor.write = [this, memory, name = tensor.name](uint64_t offset,
                                                      std::span<const std::byte> bytes) {
      return CallBack(name, [&] {
        memory.attr("write")(
            offset, py::bytearray(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
      });
    };
  }

  // During a wait, which then raises what Python raised.
  template <typename Call>
  Status CallBack(const std::string& tensor, Call call) {
    return released_->Retaken([&] {
      std::string cause;
      try {
        call();
        return Status();
      } catch (const py::error_already_set& error) {
        cause = error.what();
        raised_ = error;
      } catch (const py::builtin_exception& error) {
        cause = error.what();
      }
      return Status::Failed(fmt::format("cannot copy frozen tensor '{}': {}", tensor, cause));
    });
  }

  bool forked() const { return ForkCount() != forks_at_join_; }

  bool HandleSignals() {
    return released_->Retaken([&] {
      try {
        if (PyErr_CheckSignals() != 0) throw py::error_already_set();
        if (!watch_.is_none()) watch_();
      } catch (const py::error_already_set& error) {
        raised_ = error;
      }
      return raised_.has_value();
    });
  }

  const uint64_t forks_at_join_ = ForkCount();
  const py::object watch_;  // Called now and then during a wait, which it ends by raising.
  std::vector<py::object> memories_;
  std::shared_ptr<Participant> client_;
  bool waiting_ = false;                   // Guarded by the GIL.
  const ReleasedGil* released_ = nullptr;  // Valid during a wait, for the waiting thread.
  std::optional<py::error_already_set> raised_;
};

// `address` is a tensor's, which the caller keeps alive.
std::span<std::byte> BytesAt(uintptr_t address, size_t size) {
  return {reinterpret_cast<std::byte*>(address), size};  // NOLINT(performance-no-int-to-ptr)
}

// As JSON: a worker's job, and the keys that it sets.
py::str ReadJob(std::string job, std::vector<std::string> overrides) {
  const Result<LoadedJob> loaded = LoadWorkerJob({std::move(job), std::move(overrides)});
  if (!loaded.ok()) Raise(loaded.status());
  nlohmann::ordered_json json = {{"settings", JobToJson(loaded->settings)},
                                 {"set", nlohmann::ordered_json::array()}};
  for (const auto& [key, origin] : loaded->origins) json["set"].push_back(key);
  return DumpJson(json);
}

void DefineClient(py::module_& module) {
  using Self = const PythonClient&;
  module.def("describe_cpu", &DescribeCpu);
  py::class_<PythonClient>(module, "Client")
      .def(py::init<std::string, std::vector<std::string>, std::string,
                    const std::vector<DeclaredTensor>&, std::vector<Table>, uint64_t, uint64_t,
                    std::string, std::string, const Program&, py::object>())
      .def("next", &PythonClient::Next)
      .def("end_duty", &PythonClient::EndDuty)
      .def("stream_position", [](Self self) { return py::bytes(self.client().StreamPosition()); })
      .def("set_stream_position",
           [](Self self, std::string position, bool ended) {
             const Status set = self.client().SetStreamPosition(std::move(position), ended);
             if (!set.ok()) Raise(set);
           })
      .def("note_leftover",
           [](Self self, std::string name) { self.client().NoteLeftover(std::move(name)); })
      .def("sizes",
           [](Self self) {
             std::vector<uint64_t> sizes;
             for (const Extent& tensor : self.client().model().tensors)
               sizes.push_back(tensor.size);
             return sizes;
           })
      .def("preview",
           [](Self self, uint64_t step, uint32_t slice) -> py::object {
             const std::optional<SlicePreview> preview = self.client().Preview(step, slice);
             if (!preview) return py::none();
             return py::make_tuple(preview->seed, preview->epoch, preview->indices);
           })
      .def("weights", &PythonClient::Weights)
      .def("gradient", &PythonClient::Output<false>)
      .def("new_values", &PythonClient::Output<true>)
      .def("all_weights", &PythonClient::AllWeights)
      .def("all_gradients", &PythonClient::AllGradients)
      .def("take_shortcut",
           [](Self self, bool may_sum) {
             Contribution& contribution = self.contribution();
             return std::pair(contribution.TakeShortcut(may_sum),
                              contribution.weight() == 0 ? 0 : contribution.Share());
           })
      .def_property_readonly("took_shortcut",
                             [](Self self) { return self.contribution().took_shortcut(); })
      .def_property_readonly("slices_in_task",
                             [](Self self) { return self.contribution().slices(); })
      .def_property_readonly("slices_summed",
                             [](Self self) { return self.client().slices_summed(); })
      .def("withhold",
           [](Self self, std::map<size_t, float> magnitudes) {
             if (!magnitudes.empty() &&
                 magnitudes.rbegin()->first >= self.client().model().tensors.size())
               Raise(Status::BadInput("no such tensor"));
             self.contribution().Withhold(std::move(magnitudes));
             return self.contribution().IsLastSlice();
           })
      .def_property_readonly("memory_version",
                             [](Self self) { return self.client().memory_version(); })
      .def_property_readonly("weights_version",
                             [](Self self) { return self.client().weights_version(); })
      .def("send_ahead", [](Self self, size_t tensor) { self.client().SendAhead(tensor); })
      .def("prefetch", &PythonClient::Prefetch)
      .def("lookup", &PythonClient::Lookup)
      .def("add_row_gradients", &PythonClient::AddRowGradients)
      .def("recheck_frozen", &PythonClient::RecheckFrozen)
      .def("set_weight", &PythonClient::SetWeight)
      .def("push", &PythonClient::Push)
      .def("report", &PythonClient::Report)
      .def("pause",
           [](Self self, const std::string& reason, double seconds) {
             self.client().SetPause(Now() + FromSeconds(seconds), reason);
           })
      .def("resume", [](Self self) { self.client().SetPause(Time(), {}); })
      .def("depart", &PythonClient::Depart)
      .def_property_readonly("slices", [](Self self) { return self.client().slices(); })
      .def_property_readonly("name",
                             [](Self self) { return Text(self.client().identity().hello.name()); })
      .def_property_readonly(
          "run_dir", [](Self self) { return py::bytes(self.client().identity().job.run().dir()); })
      .def_property_readonly(
          "home",
          [](Self self) { return py::bytes(HomeOf(self.client().identity().job).string()); })
      .def_property_readonly(
          "finished", [](Self self) { return self.client().state() == Client::State::kFinished; })
      .def_property_readonly("has_final_weights",
                             [](Self self) { return self.client().has_final_weights(); });
}

void Define(py::module_& module) {
  module.attr("__version__") = PAWL_VERSION;
  py::enum_<Tensor::Role>(module, "Role")
      .value("TRAINED", Tensor::Role::kTrained)
      .value("FROZEN", Tensor::Role::kFrozen)
      .value("AVERAGED", Tensor::Role::kAveraged)
      .value("EXACT", Tensor::Role::kExact)
      .value("LOCAL", Tensor::Role::kLocal);
  py::enum_<Contribution::Shortcut>(module, "Shortcut")
      .value("NONE", Contribution::Shortcut::kNone)
      .value("SUM", Contribution::Shortcut::kSum)
      .value("PACK", Contribution::Shortcut::kPack);
  py::class_<Floats>(module, "Floats", py::buffer_protocol())
      .def_buffer([](Floats& floats) {
        return py::buffer_info(floats.values.data(), std::ssize(floats.values));
      })
      .def_property_readonly("nbytes",
                             [](const Floats& floats) { return floats.values.size_bytes(); })
      .def_property_readonly("address", [](const Floats& floats) {
        return reinterpret_cast<uintptr_t>(floats.values.data());
      });
  py::class_<DeclaredTensor>(module, "Tensor")
      .def(py::init(&Declare), py::arg("name"), py::arg("shape"), py::arg("values"),
           py::arg("role"), py::arg("dtype") = "", py::arg("aliases") = std::vector<std::string>());
  py::class_<Table>(module, "Table")
      .def(py::init([](std::string name, uint32_t dim, double init_scale, bool frozen) {
        return Table{std::move(name), dim, init_scale, frozen};
      }));
  py::class_<OwnedTask>(module, "Task")
      .def_readonly("evaluation", &OwnedTask::evaluation)
      .def_readonly("step", &OwnedTask::step)
      .def_readonly("epoch", &OwnedTask::epoch)
      .def_readonly("slice", &OwnedTask::slice)
      .def_readonly("seed", &OwnedTask::seed)
      .def_readonly("indices", &OwnedTask::samples);
  DefineDuty(module);
  DefineClient(module);
  module.def("may_come_from_script", &MayComeFromScript);
  module.def("read_job", &ReadJob);
  module.def("parse_seconds", &ParseSeconds);
  module.def("checksum",
             [](uintptr_t address, size_t size) { return Checksum(BytesAt(address, size)); });
  module.def("overwrite", [](uintptr_t target, uintptr_t source, size_t size) {
    return Overwrite(BytesAt(target, size), BytesAt(source, size));
  });
  DefineCheckpoint(module);
  ReleasedGil::GuardExit();
}

}  // namespace
}  // namespace pawl::python

PYBIND11_MODULE(_native, module) { pawl::python::Define(module); }
