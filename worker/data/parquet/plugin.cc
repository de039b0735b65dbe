#include "worker/data/parquet/plugin.h"

#include <dlfcn.h>

#include <filesystem>

namespace pawl {
namespace {

Result<OpenParquetFunction*> Load() {
  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return Status::Failed("cannot find this program's folder: " + error.message());
  const std::filesystem::path path =
      program.parent_path().parent_path() / "lib/pawl/libpawl_parquet.so";
  if (!std::filesystem::exists(path, error)) {
    return Status::BadInput(fmt::format(
        "this Pawl was built without Apache Arrow, which reads Parquet: there is no {}. Run "
        "tools/install_deps.sh, or update the conda environment from environment.yml, and build "
        "again; or install Pawl with pip",
        path.string()));
  }
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const symbol = library == nullptr ? nullptr : dlsym(library, kOpenParquetSymbol);
  if (symbol == nullptr) {
    return Status::BadInput(
        fmt::format("cannot load the Parquet reader: {}; build or install Pawl again", dlerror()));
  }
  return reinterpret_cast<OpenParquetFunction*>(symbol);
}

}  // namespace

Result<OpenParquetFunction*> LoadParquetPlugin() {
  static const Result<OpenParquetFunction*> loaded = Load();
  return loaded;
}

}  // namespace pawl
