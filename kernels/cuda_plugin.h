// The CUDA back end is a plug-in, because its libraries cost every start over 200 MiB. A second, small
// plug-in links only the runtime, and says whether there is a GPU worth loading them for.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace tessera {

// Opens GPU number `ordinal`, or says why it cannot be used.
absl::StatusOr<std::unique_ptr<Backend>> CreateCudaBackend(int ordinal, Precision precision);

// The plug-ins' entry points. They are built together with their host, so C++ types may cross.
extern "C" {
// Sets `reason` when the count is zero.
[[gnu::visibility("default")]] int TesseraCountGpus(std::string* reason);
[[gnu::visibility("default")]] void TesseraCreateCudaBackend(
    int ordinal, Precision precision, absl::StatusOr<std::unique_ptr<Backend>>* result);
}

}  // namespace tessera
