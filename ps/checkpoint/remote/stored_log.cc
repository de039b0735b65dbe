#include "ps/checkpoint/remote/stored_log.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "common/base/hash.h"
#include "common/base/strings.h"
#include "common/store/stores.h"

namespace pawl {
namespace {

constexpr std::string_view kLogFolder = "events";
constexpr uint64_t kLargestPiece = 4 << 20;
// Each of them finds that a piece it had listed has gone into a larger one.
constexpr int kLogAttempts = 5;

struct Piece {
  std::string Name(std::string_view log) const { return fmt::format("{}_{}_{}", log, from, to); }
  uint64_t size() const { return to - from; }

  uint64_t from = 0;
  uint64_t to = 0;
};

struct Log {
  std::vector<Piece> pieces;  // End to end, from 0.
  std::vector<Piece> superseded;
};

Result<std::map<std::string, Log>> ListLogs(Store& store, const Path& folder) {
  PAWL_ASSIGN_OR_RETURN(const std::vector<Store::Object> objects, store.List(folder));
  std::map<std::string, std::vector<Piece>> all;
  for (const Store::Object& object : objects) {
    const std::vector<std::string> parts = absl::StrSplit(object.name, '_');
    const auto from = parts.size() == 3 ? ParseNumber<uint64_t>(parts[1]) : std::nullopt;
    if (from && Piece{*from, *from + object.bytes}.Name(parts[0]) == object.name)
      all[parts[0]].push_back({*from, *from + object.bytes});
  }
  std::map<std::string, Log> logs;
  for (auto& [name, pieces] : all) {
    std::ranges::sort(pieces, {}, [](Piece piece) { return std::pair(piece.from, ~piece.to); });
    Log& log = logs[name];
    for (const Piece& piece : pieces) {
      const bool next = piece.from == (log.pieces.empty() ? 0 : log.pieces.back().to);
      (next ? log.pieces : log.superseded).push_back(piece);
    }
  }
  return logs;
}

Result<std::string> ReadPart(FileReader& file, uint64_t from, uint64_t most) {
  std::string bytes(std::min(most, file.size() - from), '\0');
  PAWL_RETURN_IF_ERROR(file.Read(from, bytes));
  return bytes;
}

// A line starts with {"time":.
double TimeOf(std::string_view lines) {
  const std::string_view rest = lines.substr(std::min(lines.find(':') + 1, lines.size()));
  double time = 0;
  std::from_chars(rest.data(), rest.data() + rest.size(), time);
  return time;
}

// Each log keeps its own order, even if its clock went back.
std::string Interleave(const std::vector<std::string>& logs) {
  std::vector<std::string_view> rests(logs.begin(), logs.end());
  std::string merged;
  while (std::erase(rests, ""), !rests.empty()) {
    std::string_view& earliest = *std::ranges::min_element(rests, {}, TimeOf);
    const size_t size = std::min(earliest.find('\n'), earliest.size() - 1) + 1;
    merged += earliest.substr(0, size);
    earliest.remove_prefix(size);
  }
  return merged;
}

Result<std::string> TryFetchEvents(Store& store, const Path& folder, uint64_t tail_bytes) {
  PAWL_ASSIGN_OR_RETURN(const auto logs, ListLogs(store, folder));
  std::vector<std::string> texts;
  for (const auto& [name, log] : logs) {
    std::string& text = texts.emplace_back();
    for (const Piece& piece : log.pieces) {
      if (log.pieces.back().to - piece.to >= tail_bytes) continue;
      PAWL_ASSIGN_OR_RETURN(const std::string bytes,
                            GetBytes(store, folder / piece.Name(name), piece.size()));
      text += bytes;
    }
  }
  return Interleave(texts);
}

}  // namespace

Status SendEvents(Store& store, const Path& root, FileReader& events) {
  PAWL_ASSIGN_OR_RETURN(const std::string start, ReadPart(events, 0, 1 << 16));
  if (start.find('\n') == std::string::npos) return {};
  const std::string name = ToHex(Hash(start.substr(0, start.find('\n'))));
  const Path folder = root / kLogFolder;
  PAWL_ASSIGN_OR_RETURN(auto logs, ListLogs(store, folder));
  Log& log = logs[name];
  for (uint64_t end = log.pieces.empty() ? 0 : log.pieces.back().to; end < events.size();) {
    // It takes in the pieces before it that are not much larger, so that they stay few.
    Piece piece = {end, events.size()};
    size_t kept = log.pieces.size();
    while (kept > 0 && log.pieces[kept - 1].size() <= 2 * piece.size() &&
           piece.to - log.pieces[kept - 1].from <= kLargestPiece) {
      piece.from = log.pieces[--kept].from;
    }
    PAWL_ASSIGN_OR_RETURN(std::string bytes, ReadPart(events, piece.from, kLargestPiece));
    bytes.resize(bytes.rfind('\n') + 1);
    piece.to = piece.from + bytes.size();
    if (piece.to <= end) break;
    PAWL_RETURN_IF_ERROR(PutBytes(store, folder / piece.Name(name), bytes));
    for (; log.pieces.size() > kept; log.pieces.pop_back())
      log.superseded.push_back(log.pieces.back());
    end = log.pieces.emplace_back(piece).to;
  }
  for (const Piece& piece : log.superseded)
    PAWL_RETURN_IF_ERROR(store.Remove(folder / piece.Name(name)));
  return {};
}

Result<std::string> FetchEvents(Store& store, const Path& root, uint64_t tail_bytes) {
  for (int attempt = 1;; ++attempt) {
    Result<std::string> events = TryFetchEvents(store, root / kLogFolder, tail_bytes);
    if (events.status().code() != Status::Code::kNotFound || attempt == kLogAttempts) return events;
  }
}

}  // namespace pawl
