#include <algorithm>
#include <map>

#include "common/model/model_spec.h"
#include "ps/checkpoint/tensors/state_file.h"
#include "tools/pawl/ckpt/subcommands.h"
#include "tools/pawl/command/terminal.h"

namespace pawl::ckpt {
namespace {

Result<bool> HaveSameBytes(StateFile& first, const SafeTensor& a, StateFile& second,
                           const SafeTensor& b) {
  constexpr uint64_t kBytesAtOnce = 1 << 20;
  if (a.dtype != b.dtype || !std::ranges::equal(a.spec.shape(), b.spec.shape())) return false;
  const uint64_t size = ValueCount(a.spec) * DtypeBytes(a.dtype);
  std::string ours;
  std::string theirs;
  for (uint64_t done = 0; done < size && ours == theirs; done += ours.size()) {
    ours.resize(std::min(kBytesAtOnce, size - done));
    theirs.resize(ours.size());
    PAWL_RETURN_IF_ERROR(first.Read(a.offset + done, ours));
    PAWL_RETURN_IF_ERROR(second.Read(b.offset + done, theirs));
  }
  return ours == theirs;
}

}  // namespace

Result<std::vector<SafeTensor>> ListState(CheckpointReader& reader) {
  StateFile file(reader);
  if (file.size() == 0) return std::vector<SafeTensor>();
  Result<std::vector<SafeTensor>> tensors = ReadSafetensorsHeader(file);
  if (!tensors.ok())
    return tensors.status().Within("the workers' state in " + reader.folder().string());
  return tensors;
}

Status DiffState(CheckpointReader& first, CheckpointReader& second, std::string& output) {
  PAWL_ASSIGN_OR_RETURN(const std::vector<SafeTensor> in_first, ListState(first));
  PAWL_ASSIGN_OR_RETURN(const std::vector<SafeTensor> in_second, ListState(second));
  std::map<std::string, const SafeTensor*> unmatched;
  for (const SafeTensor& tensor : in_second) unmatched[tensor.spec.name()] = &tensor;
  const auto report = [&](const std::string& name, std::string_view difference) {
    output += fmt::format("state: {}: {}\n", Printable(name), difference);
  };
  StateFile a(first);
  StateFile b(second);
  for (const SafeTensor& tensor : in_first) {
    const auto other = unmatched.extract(tensor.spec.name());
    if (other.empty()) {
      report(tensor.spec.name(), "only in the first");
      continue;
    }
    PAWL_ASSIGN_OR_RETURN(const bool same, HaveSameBytes(a, tensor, b, *other.mapped()));
    if (!same) report(tensor.spec.name(), "differs");
  }
  for (const auto& [name, tensor] : unmatched) report(name, "only in the second");
  return {};
}

}  // namespace pawl::ckpt
