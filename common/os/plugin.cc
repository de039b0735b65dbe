#include "common/os/plugin.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

namespace pawl {
namespace {

// In the Python package, this code is in a module beside that folder.
std::filesystem::path ProgramsFolder() {
  Dl_info info = {};
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&LoadPlugin), &info, reinterpret_cast<void**>(&object),
          RTLD_DL_LINKMAP);
  std::error_code ignored;
  if (object == nullptr || *object->l_name == '\0')
    return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  return weakly_canonical(std::filesystem::path(object->l_name).parent_path() / "bin", ignored);
}

}  // namespace

Result<void*> LoadPlugin(std::string_view name, const char* symbol, std::string_view purpose) {
  const std::filesystem::path path =
      ProgramsFolder().parent_path() / fmt::format("lib/pawl/libpawl_{}.so", name);
  if (std::error_code ignored; !exists(path, ignored)) {
    return Status::BadInput(fmt::format(
        "this Pawl was built without Apache Arrow, which {}: there is no {}. Run "
        "tools/install_deps.sh, or update the conda environment from environment.yml, and build "
        "again; or install Pawl with pip",
        purpose, path.string()));
  }
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (void* const found = library == nullptr ? nullptr : dlsym(library, symbol)) return found;
  return Status::BadInput(fmt::format(
      "cannot load the plugin which {}: {}; build or install Pawl again", purpose, dlerror()));
}

}  // namespace pawl
