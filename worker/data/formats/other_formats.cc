#include "worker/data/formats/other_formats.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/bytes.h"
#include "common/base/strings.h"

namespace pawl {
namespace {

using namespace std::string_view_literals;
using Data = proto::DataSettings;

constexpr std::string_view kConvert = "save it as Parquet or csv";
constexpr std::string_view kRepack = "unpack it, or compress it with gzip or zstd";
constexpr std::string_view kUnpack = "unpack it";

struct Signature {
  std::string_view magic;
  std::string_view name;
  std::string_view advice = kConvert;
  size_t offset = 0;
};

constexpr Signature kSignatures[] = {
    {"PARE", "encrypted Parquet", "save it without encryption"},
    {"ORC", "ORC"},
    {"Obj\x01", "Avro"},
    {"ARROW1", "Arrow IPC (Feather)"},
    {"FEA1", "Feather"},
    {"\xff\xff\xff\xff", "an Arrow IPC stream"},
    {"PK\x03\x04", "a zip archive, such as an xlsx or npz file", "unpack it, or save it as csv"},
    {"\xd0\xcf\x11\xe0", "an xls file"},
    {"BZh", "bzip2", kRepack},
    {"\xfd\x37zXZ", "xz", kRepack},
    {"\x04\x22\x4d\x18", "lz4", kRepack},
    {"sNaPpY", "Snappy", kRepack, 4},
    {"7z\xbc\xaf", "a 7z archive", kUnpack},
    {"Rar!", "a rar archive", kUnpack},
    {"ustar", "a tar archive", kUnpack, 257},
    {"\x89HDF", "HDF5"},
    {"\x93NUMPY", "a NumPy array"},
    {"\x80\x04\x95", "a pickle"},
    {"\x80\x05\x95", "a pickle"},
    {"SEQ\x06", "a Hadoop sequence file"},
    {"SQLite format 3", "an SQLite database"},
    {"DUCK", "a DuckDB database", kConvert, 8},
};

// Text may start with "ORC" too.
bool IsBinary(std::string_view start) {
  return std::ranges::any_of(
      start, [](unsigned char c) { return c < ' ' && c != '\t' && c != '\n' && c != '\r'; });
}

// A record's length, a checksum, and the tag that starts a tf.train.Example.
bool IsTfRecord(std::string_view start) {
  if (start.size() < 13 || start[12] != '\n') return false;
  const auto length = LoadNumber<uint64_t>(start.data());
  return length > 0 && length < (1 << 30);
}

bool IsJson(std::string_view start) {
  const size_t first = start.find_first_not_of("[ \t\r\n");
  if (first == start.npos || start[first] != '{') return false;
  const size_t key = start.find_first_not_of(" \t\r\n", first + 1);
  return key != start.npos && start[key] == '"';
}

// By the second word of the first line.
std::optional<Data::Format> SparseFormatOf(std::string_view start) {
  const std::string_view line = start.substr(0, start.find_first_of("\r\n"));
  const size_t blank = line.find(' ');
  if (blank == line.npos || line.find_first_not_of("0123456789+-.e: ") != line.npos) return {};
  const std::string_view word = line.substr(blank + 1, line.find(' ', blank + 1) - blank - 1);
  const auto colons = std::ranges::count(word, ':');
  if (colons == 0 || colons > 2) return {};
  return colons == 1 ? Data::LIBSVM : Data::LIBFFM;
}

std::optional<Data::Format> OwnFormatOf(std::string_view start, Data::Format expected) {
  if (IsBinary(start)) {
    if (start.starts_with("PAR1")) return Data::PARQUET;
    const bool idx = start.starts_with("\0\0"sv) && start.size() > 3 && start[2] >= 0x08 &&
                     start[2] <= 0x0e && start[3] > 0;
    return idx ? std::optional(Data::IDX) : std::nullopt;
  }
  // Their readers tell each from the other, and say where.
  if (expected == Data::LIBSVM || expected == Data::LIBFFM) return {};
  if (const auto sparse = SparseFormatOf(start)) return sparse;
  if (expected == Data::PARQUET && start.find('\n') != start.npos) return Data::CSV;
  return {};
}

}  // namespace

std::optional<std::string> NameOtherFormat(std::string_view start, Data::Format expected) {
  const auto unread = [](std::string_view name, std::string_view advice) {
    return fmt::format("it is {}, which Pawl does not read; {}", name, advice);
  };
  if (IsBinary(start)) {
    for (const Signature& known : kSignatures) {
      if (start.substr(std::min(known.offset, start.size())).starts_with(known.magic)) {
        return unread(known.name, known.advice);
      }
    }
    if (IsTfRecord(start)) return unread("TFRecord", kConvert);
  } else if (IsJson(start)) {
    return unread("JSON or JSON lines", kConvert);
  }
  const std::optional<Data::Format> found = OwnFormatOf(start, expected);
  if (!found || found == expected) return std::nullopt;
  return fmt::format(R"(it looks like a file for data.format = "{}", and the job has "{}")",
                     LowerCase(Data::Format_Name(*found)), LowerCase(Data::Format_Name(expected)));
}

}  // namespace pawl
