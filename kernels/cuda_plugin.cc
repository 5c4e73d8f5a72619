#include "kernels/cuda_plugin.h"

#include <dlfcn.h>

#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace tessera {
namespace {

// Plug-ins lie in lib/, beside the program's bin/. They stay loaded: CUDA does not survive being unloaded.
template <typename Function>
absl::StatusOr<Function*> LoadFunction(const char* library, const char* name) {
  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  const std::filesystem::path path = program.parent_path().parent_path() / "lib" / library;
  if (!std::filesystem::exists(path, error)) {
    return absl::UnavailableError(absl::StrCat("this build has no CUDA back end (", path.string(),
                                               " is missing); build again with the CUDA toolkit installed"));
  }
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = handle == nullptr ? nullptr : dlsym(handle, name);
  if (function == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the message for each thread.
    return absl::UnavailableError(absl::StrCat("the CUDA back end cannot be loaded: ", dlerror()));
  }
  return reinterpret_cast<Function*>(function);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> CreateCudaBackend(int ordinal, Precision precision) {
  const auto count_gpus =
      LoadFunction<decltype(TesseraCountGpus)>("libtessera_cuda_probe.so", "TesseraCountGpus");
  if (!count_gpus.ok()) return count_gpus.status();
  std::string reason;
  if ((*count_gpus)(&reason) == 0) return absl::UnavailableError(reason);

  const auto create =
      LoadFunction<decltype(TesseraCreateCudaBackend)>("libtessera_cuda.so", "TesseraCreateCudaBackend");
  if (!create.ok()) return create.status();
  absl::StatusOr<std::unique_ptr<Backend>> backend;
  (*create)(ordinal, precision, &backend);
  return backend;
}

}  // namespace tessera
