#include "ps/monitor/tensorboard.h"

#include <fcntl.h>
#include <isa-l/crc.h>
#include <unistd.h>

#include <bit>
#include <charconv>

#include "common/base/bytes.h"
#include "proto/tensorboard.pb.h"
#include "ps/monitor/scalars.h"

namespace pawl {
namespace {

constexpr std::string_view kBoardFilePrefix = "events.out.tfevents.";

// CRC-32C, masked as in a TFRecord.
uint32_t MaskedCrc(std::string_view bytes) {
  auto* const data = reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));
  const uint32_t crc = crc32_iscsi(data, static_cast<int>(bytes.size()), ~0U);
  return std::rotr(~crc, 15) + 0xa282ead8U;
}

}  // namespace

Status TensorBoardLog::Append(const proto::Event& event, double unix_seconds) {
  const proto::Event::Kind kind = event.event();
  // Only what follows shows whether a new coordinator goes on from its checkpoint, or fails over.
  if (kind == proto::Event::RUN_STARTED || (kind == proto::Event::FAILED_OVER && resumed_step_)) {
    resumed_step_ = event.step();
    return {};
  }
  if (kind == proto::Event::RESUMED) {
    resumed_step_ = event.step();
  } else if (kind != proto::Event::STEP && kind != proto::Event::EVAL) {
    return {};
  }
  if (size_ == 0) PAWL_RETURN_IF_ERROR(Open(unix_seconds));
  proto::BoardEvent record;
  record.set_wall_time(unix_seconds);
  if (resumed_step_) {
    proto::BoardEvent start = record;
    start.set_step(static_cast<int64_t>(*resumed_step_ + 1));
    start.mutable_session_log()->set_status(proto::BoardEvent::SessionLog::START);
    PAWL_RETURN_IF_ERROR(Write(start));
    resumed_step_.reset();
  }

  const auto add = [&](const std::string& tag, double value) {
    proto::BoardEvent::Scalar& scalar = *record.mutable_summary()->add_scalars();
    scalar.set_tag(tag);
    scalar.set_value(static_cast<float>(value));
  };
  for (const auto& [name, value] : ScalarsOf(event)) {
    add((kind == proto::Event::STEP ? "train/" : "eval/") + name, value);
  }
  if (kind == proto::Event::STEP) {
    for (const auto& [part, ms] : PartsOfStep(event)) add(fmt::format("time/{}_ms", part), ms);
  }
  record.set_step(static_cast<int64_t>(event.step()));
  return record.has_summary() ? Write(record) : Status();
}

// Readers take the files in the order of their names, which the clock must not decide.
Status TensorBoardLog::Open(double unix_seconds) {
  PAWL_RETURN_IF_ERROR(run_.files().MakeFolder(folder_));
  PAWL_ASSIGN_OR_RETURN(const std::vector<std::string> names, run_.files().List(folder_));
  uint64_t last = 0;
  for (const std::string& name : names) {
    if (!name.starts_with(kBoardFilePrefix) || !name.ends_with(".pawl")) continue;
    std::from_chars(name.data() + kBoardFilePrefix.size(), name.data() + name.size(), last);
  }
  if (!file_.valid()) {
    PAWL_ASSIGN_OR_RETURN(const Path pinned, run_.Pin());
    const Path path =
        pinned / folder_.filename() / fmt::format("{}{:010}.pawl", kBoardFilePrefix, last + 1);
    file_ = Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    if (!file_.valid()) return SystemError("cannot write in " + folder_.string(), errno);
  }
  proto::BoardEvent version;
  version.set_wall_time(unix_seconds);
  version.set_file_version("brain.Event:2");
  return Write(version);
}

Status TensorBoardLog::Write(const proto::BoardEvent& record) {
  const std::string body = record.SerializeAsString();
  std::string bytes;
  AppendNumber<uint64_t>(body.size(), bytes);
  AppendNumber(MaskedCrc(bytes), bytes);
  bytes += body;
  AppendNumber(MaskedCrc(body), bytes);
  if (file_.WriteAll(bytes)) {
    size_ += std::ssize(bytes);
    return {};
  }
  const int error_number = errno;
  std::ignore = ftruncate(file_.get(), size_);
  return SystemError("cannot write in " + folder_.string(), error_number);
}

}  // namespace pawl
