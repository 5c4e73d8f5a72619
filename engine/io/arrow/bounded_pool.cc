#include "engine/io/arrow/bounded_pool.h"

#include <arrow/status.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

namespace tessera::engine {
namespace {

bool IsMapped(int64_t size) { return size >= 64 << 10; }

arrow::Status SystemRefused() { return arrow::Status::OutOfMemory("the system refused memory"); }

}  // namespace

arrow::Status BoundedPool::Admit(int64_t more) {
  if (more <= limit_ - bytes_allocated()) return arrow::Status::OK();
  has_refused_ = true;
  return arrow::Status::OutOfMemory("more memory is needed than was planned");
}

arrow::Status BoundedPool::Allocate(int64_t size, int64_t alignment, uint8_t** out) {
  ARROW_RETURN_NOT_OK(Admit(size));
  if (IsMapped(size)) {
    void* const block =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (block == MAP_FAILED) return SystemRefused();
    *out = static_cast<uint8_t*>(block);
  } else {
    ARROW_RETURN_NOT_OK(arrow::system_memory_pool()->Allocate(size, alignment, out));
  }
  counts_.DidAllocateBytes(size);
  return arrow::Status::OK();
}

arrow::Status BoundedPool::Reallocate(int64_t old_size, int64_t new_size, int64_t alignment,
                                      uint8_t** block) {
  if (IsMapped(old_size) && IsMapped(new_size)) {
    ARROW_RETURN_NOT_OK(Admit(new_size - old_size));
    void* const moved = mremap(*block, old_size, new_size, MREMAP_MAYMOVE);
    if (moved == MAP_FAILED) return SystemRefused();
    *block = static_cast<uint8_t*>(moved);
    counts_.DidReallocateBytes(old_size, new_size);
    return arrow::Status::OK();
  }
  uint8_t* fresh = nullptr;
  ARROW_RETURN_NOT_OK(Allocate(new_size, alignment, &fresh));
  std::memcpy(fresh, *block, std::min(old_size, new_size));
  Free(*block, old_size, alignment);
  *block = fresh;
  return arrow::Status::OK();
}

void BoundedPool::Free(uint8_t* block, int64_t size, int64_t alignment) {
  if (IsMapped(size)) {
    munmap(block, size);
  } else {
    arrow::system_memory_pool()->Free(block, size, alignment);
  }
  counts_.DidFreeBytes(size);
}

}  // namespace tessera::engine
