#pragma once

#include <cstddef>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace tessera {

// The most that `bytes` from AllocateHost can add to the resident size.
size_t HostFootprint(size_t bytes);

// Zeroed pages that take memory only once touched, and go back to the system when freed. Large allocations
// ask for huge pages.
absl::StatusOr<Allocation> AllocateHost(size_t bytes);

}  // namespace tessera
