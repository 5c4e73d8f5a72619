#pragma once

#include <arrow/memory_pool.h>

#include <atomic>
#include <cstdint>
#include <string>

namespace tessera::engine {

// Memory for Arrow, up to a limit. Large blocks go back to the system as soon as they are freed; Arrow's own
// allocators would keep them, for each thread, beyond the plan.
class BoundedPool final : public arrow::MemoryPool {
 public:
  explicit BoundedPool(int64_t limit = INT64_MAX) : limit_(limit) {}

  int64_t limit() const { return limit_; }
  bool has_refused() const { return has_refused_; }

  arrow::Status Allocate(int64_t size, int64_t alignment, uint8_t** out) override;
  arrow::Status Reallocate(int64_t old_size, int64_t new_size, int64_t alignment, uint8_t** block) override;
  void Free(uint8_t* block, int64_t size, int64_t alignment) override;

  int64_t bytes_allocated() const override { return counts_.bytes_allocated(); }
  int64_t total_bytes_allocated() const override { return counts_.total_bytes_allocated(); }
  int64_t num_allocations() const override { return counts_.num_allocations(); }
  std::string backend_name() const override { return "tessera"; }

 private:
  arrow::Status Admit(int64_t more);

  const int64_t limit_;
  arrow::internal::MemoryPoolStats counts_;
  std::atomic<bool> has_refused_ = false;
};

}  // namespace tessera::engine
