#ifndef PAWL_TESTS_CLUSTER_PROGRAMS_CUE_H_
#define PAWL_TESTS_CLUSTER_PROGRAMS_CUE_H_

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

// The files through which a test directs its processes. harness/cues.py is the other side.
//
//   SCRIPT          a cue a line, as key=value words; read again at each use
//   NAME.hits       a line for each time that the cue was taken, starting with the process id
//   NAME.released   nobody waits at the cue any more
//   NAME.PID        the action for that process to take, once, in place of waiting
namespace pawl::testing {

inline std::string CuePath(const std::string& name) {
  const char* folder = std::getenv("PAWL_TEST_CUES");
  return std::string(folder == nullptr ? "." : folder) + "/" + name;
}

inline std::optional<std::string> ReadCueFile(const std::string& name) {
  std::ifstream file(CuePath(name));
  if (!file) return std::nullopt;
  return std::string(std::istreambuf_iterator<char>(file), {});
}

// Appends this process's id and `note` as a line, unless the file has `limit` lines already.
inline bool AppendCueLine(const std::string& name, const std::string& note, int64_t limit = -1) {
  const int file = open(CuePath(name).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (file < 0) std::abort();
  bool room = true;
  if (limit >= 0) {
    flock(file, LOCK_EX);
    room = std::ranges::count(ReadCueFile(name).value_or(""), '\n') < limit;
  }
  const std::string line = std::to_string(getpid()) + " " + note + "\n";
  if (room && write(file, line.data(), line.size()) < 0) std::abort();
  close(file);
  return room;
}

class Cue {
 public:
  static std::vector<Cue> ReadScript(const std::string& script) {
    std::vector<Cue> cues;
    std::istringstream lines(ReadCueFile(script).value_or(""));
    for (std::string line; std::getline(lines, line);) {
      Cue& cue = cues.emplace_back();
      std::istringstream words(line);
      for (std::string word; words >> word;) {
        const size_t equals = word.find('=');
        cue.fields_[word.substr(0, equals)] = word.substr(equals + 1);
      }
    }
    return cues;
  }

  std::string Text(const std::string& key, const std::string& otherwise = "") const {
    const auto found = fields_.find(key);
    return found == fields_.end() ? otherwise : found->second;
  }

  int64_t Number(const std::string& key, int64_t otherwise) const {
    return fields_.contains(key) ? std::stoll(Text(key)) : otherwise;
  }

  // True if the cue leaves `key` open or asks for this value.
  bool Allows(const std::string& key, int64_t value) const { return Number(key, value) == value; }

  // Records a hit. False once the cue was taken `times` times, by any processes.
  bool Take(const std::string& note) const {
    return AppendCueLine(Text("name") + ".hits", note, Number("times", -1));
  }

  bool Released() const { return ReadCueFile(Text("name") + ".released").has_value(); }

  // What this process is to do in place of waiting, if anything yet.
  std::optional<std::string> TakeOrder() const {
    const bool released = Released();  // First, because an order given before the release wins.
    const std::string name = Text("name") + "." + std::to_string(getpid());
    std::optional<std::string> order = ReadCueFile(name);
    if (order) unlink(CuePath(name).c_str());
    return order || !released ? order : "go";
  }

  static void Nap() { std::this_thread::sleep_for(std::chrono::milliseconds(5)); }
  void Sleep() const { std::this_thread::sleep_for(std::chrono::milliseconds(Number("ms", 0))); }

 private:
  std::map<std::string, std::string> fields_;
};

}  // namespace pawl::testing

#endif  // PAWL_TESTS_CLUSTER_PROGRAMS_CUE_H_
