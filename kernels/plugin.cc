#include "kernels/plugin.h"

#include <dlfcn.h>

#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace tessera {

// Plug-ins lie in lib/, beside the program's bin/. They stay loaded: CUDA does not survive being unloaded.
absl::StatusOr<void*> LoadPluginSymbol(const Plugin& plugin, const char* name) {
  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  const std::filesystem::path path = program.parent_path().parent_path() / "lib" / plugin.library;
  if (!std::filesystem::exists(path, error)) {
    return absl::UnavailableError(absl::StrCat("this build has no ", plugin.provides, " (", path.string(),
                                               " is missing); build again with ", plugin.needs,
                                               " installed"));
  }
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* symbol = handle == nullptr ? nullptr : dlsym(handle, name);
  if (symbol != nullptr) return symbol;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the message for each thread.
  return absl::UnavailableError(absl::StrCat("the ", plugin.provides, " cannot be loaded: ", dlerror()));
}

}  // namespace tessera
