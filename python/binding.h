#ifndef PAWL_PYTHON_BINDING_H_
#define PAWL_PYTHON_BINDING_H_

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <type_traits>

#include "common/base/status.h"
#include "python/gil.h"

// What the parts of pawl._native share.
namespace pawl::python {

namespace py = pybind11;

// Names and messages hold paths and users' text, which need not be UTF-8.
inline py::str Text(const std::string& bytes) {
  return py::bytes(bytes).attr("decode")("utf-8", "replace");
}

[[noreturn]] inline void Raise(const Status& status) {
  const bool input =
      status.code() == Status::Code::kBadInput || status.code() == Status::Code::kNotFound;
  const py::object kind = py::module_::import("pawl._errors").attr(input ? "InputError" : "Error");
  PyErr_SetObject(kind.ptr(), Text(status.message()).ptr());
  throw py::error_already_set();
}

// Memory for the buffer protocol. An array over it keeps its owner alive.
struct Floats {
  std::span<float> values;
  std::shared_ptr<void> owner;
};

template <typename Value>
std::span<Value> Elements(const py::buffer_info& info) {
  using Plain = std::remove_const_t<Value>;
  if (!py::detail::compare_buffer_info<Plain>::compare(info) || info.ndim != 1 ||
      (info.size > 1 && info.strides[0] != sizeof(Value))) {
    throw py::type_error("an array is not flat and contiguous, or is of the wrong type");
  }
  return {static_cast<Value*>(info.ptr), static_cast<size_t>(info.size)};
}

template <typename Call>
auto WithoutGil(Call call) {
  const ReleasedGil released;
  return call();
}

// `memory` has the methods of pawl._native.Memory.
inline void ReadMemory(py::handle memory, uint64_t offset, std::span<std::byte> bytes) {
  const py::buffer piece = memory.attr("read")(offset, bytes.size());
  const py::buffer_info info = piece.request();
  const std::span<const std::byte> read = std::as_bytes(Elements<const uint8_t>(info));
  if (read.size() != bytes.size()) throw py::value_error("a frozen tensor has changed its size");
  std::ranges::copy(read, bytes.begin());
}

void DefineCheckpoint(py::module_& module);
void DefineDuty(py::module_& module);

}  // namespace pawl::python

#endif  // PAWL_PYTHON_BINDING_H_
