#pragma once

#include <memory>

#include "kernels/backend.h"
#include "kernels/cpu/thread_pool.h"

namespace tessera {

// Its operations have finished when they return. `pool` must outlive it.
std::unique_ptr<Backend> CreateCpuBackend(ThreadPool& pool);

}  // namespace tessera
