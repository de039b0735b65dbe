// The checkpoint reader of pawl._native.

#include <utility>
#include <vector>

#include "common/model/model_spec.h"
#include "common/model/rows.h"
#include "ps/checkpoint/format/resolve.h"
#include "ps/checkpoint/remote/store_router.h"
#include "ps/checkpoint/tensors/state_file.h"
#include "ps/checkpoint/tensors/table_weights.h"
#include "ps/checkpoint/tensors/tensor_bytes.h"
#include "python/binding.h"

namespace pawl::python {
namespace {

py::bytes Resolve(const std::string& path) {
  const Result<Path> folder = WithoutGil([&] { return ResolveCheckpoint(AnyStorage(), path); });
  if (!folder.ok()) Raise(folder.status());
  return folder->string();
}

// pybind11 would try to copy a bare reader.
struct Checkpoint {
  std::unique_ptr<CheckpointReader> reader;
};

Checkpoint OpenCheckpoint(const std::string& path) {
  Result<CheckpointReader> reader =
      WithoutGil([&] { return CheckpointReader::Open(AnyStorage().storage(), path); });
  if (!reader.ok()) Raise(reader.status());
  return {std::make_unique<CheckpointReader>(*std::move(reader))};
}

// Each one's names, shape, dtype, whether it is an exact buffer, and its hash if it is local.
py::list ListTensors(const Checkpoint& checkpoint) {
  py::list tensors;
  for (const proto::TensorSpec& spec : checkpoint.reader->manifest().model().tensors()) {
    py::list names;
    for (const std::string& name : NamesOf(spec)) names.append(Text(name));
    tensors.append(py::make_tuple(names, std::vector(spec.shape().begin(), spec.shape().end()),
                                  DtypeOf(spec), IsExact(spec), py::bytes(spec.hash())));
  }
  return tensors;
}

py::bytearray ReadTensor(const Checkpoint& checkpoint, int tensor, const std::string& dtype) {
  constexpr size_t kBytesBetweenSignals = 16 << 20;
  CheckpointReader& reader = *checkpoint.reader;
  if (tensor < 0 || tensor >= reader.tensors() || IsLocal(reader.Spec(tensor))) {
    throw py::index_error();
  }
  const size_t size = ValueCount(reader.Spec(tensor)) * DtypeBytes(dtype);
  py::bytearray values(nullptr, size);
  const std::span bytes(reinterpret_cast<std::byte*>(PyByteArray_AsString(values.ptr())), size);
  const TensorBytes source = TensorBytes::Of(reader, tensor).As(dtype);
  for (size_t offset = 0; offset < size; offset += kBytesBetweenSignals) {
    const auto piece = bytes.subspan(offset, std::min(kBytesBetweenSignals, size - offset));
    const Status read = WithoutGil([&] { return source.read(offset, piece); });
    if (!read.ok()) Raise(read);
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  }
  return values;
}

py::bytearray ReadState(const Checkpoint& checkpoint) {
  StateFile file(*checkpoint.reader);
  py::bytearray state(nullptr, file.size());
  const std::span bytes(PyByteArray_AsString(state.ptr()), file.size());
  if (const Status read = WithoutGil([&] { return file.Read(0, bytes); }); !read.ok()) Raise(read);
  return state;
}

py::bytes HashLocal(py::handle memory, uint64_t size) {
  const auto read = [&](uint64_t offset, std::span<std::byte> bytes) {
    ReadMemory(memory, offset, bytes);
    return Status();
  };
  return *HashLocalTensor(read, size);
}

py::list ListTables(const Checkpoint& checkpoint) {
  py::list tables;
  for (const proto::TableSpec& table : checkpoint.reader->manifest().model().tables()) {
    tables.append(py::make_tuple(Text(table.name()), table.dim()));
  }
  return tables;
}

// The ids, each in the room of two floats, and their rows.
std::pair<Floats, Floats> ReadRows(const Checkpoint& checkpoint, int table) {
  constexpr size_t kRowsBetweenSignals = 1 << 16;
  CheckpointReader& reader = *checkpoint.reader;
  if (table < 0 || table >= reader.manifest().tables_size()) throw py::index_error();
  const uint64_t count = TotalsOf(reader.manifest(), RowsStore(table)).records;
  const auto ids = std::make_shared<std::vector<float>>();
  const auto rows = std::make_shared<std::vector<float>>();
  ids->reserve(count * kFloatsOf<int64_t>);
  rows->reserve(count * reader.manifest().model().tables(table).dim());
  Status read;
  {
    const ReleasedGil released;
    read = VisitRows(reader, table, [&](int64_t id, std::span<const float> row) {
      ids->resize(ids->size() + kFloatsOf<int64_t>);
      StoreNumber(id, &ids->back() + 1 - kFloatsOf<int64_t>);
      rows->insert(rows->end(), row.begin(), row.end());
      if (ids->size() % (kRowsBetweenSignals * kFloatsOf<int64_t>) != 0) return Status();
      return released.Retaken([] {
        if (PyErr_CheckSignals() != 0) throw py::error_already_set();
        return Status();
      });
    });
  }
  if (!read.ok()) Raise(read);
  return {{*ids, ids}, {*rows, rows}};
}

}  // namespace

void DefineCheckpoint(py::module_& module) {
  module.def("resolve_checkpoint", &Resolve);
  module.def("hash_local", &HashLocal);
  py::class_<Checkpoint>(module, "Checkpoint")
      .def(py::init(&OpenCheckpoint))
      .def("tensors", &ListTensors)
      .def("read", &ReadTensor)
      .def("state", &ReadState)
      .def("slices",
           [](const Checkpoint& self) { return self.reader->manifest().job().train().slices(); })
      .def("tables", &ListTables)
      .def("rows", &ReadRows);
}

}  // namespace pawl::python
