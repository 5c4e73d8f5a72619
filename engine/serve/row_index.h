#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>

#include "engine/base/status.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/formulas/keyed_random.h"
#include "kernels/host_memory.h"

namespace tessera::engine {

// A table's packed rows in memory, by key. It is filled once, and then any number of threads read it.
class RowIndex {
 public:
  static uint64_t Bytes(uint64_t rows, size_t row_bytes) {
    return HostFootprint(BucketsFor(rows) * sizeof(uint32_t) + rows * (sizeof(uint64_t) + row_bytes));
  }

  absl::Status Allocate(uint64_t rows, size_t row_bytes) {
    TESSERA_ASSIGN_OR_RETURN(memory_, AllocateHost(Bytes(rows, row_bytes)));
    buckets_ = {static_cast<uint32_t*>(memory_.get()), BucketsFor(rows)};
    records_ = reinterpret_cast<char*>(buckets_.data() + buckets_.size());
    record_bytes_ = sizeof(uint64_t) + row_bytes;
    shift_ = 64 - std::countr_zero(buckets_.size());
    number_mask_ = static_cast<uint32_t>(std::bit_ceil(rows + 1) - 1);
    return absl::OkStatus();
  }

  // `key` is new, and there is room.
  void Add(uint64_t key, const char* row) {
    size_t bucket = FirstBucket(key);
    while (buckets_[bucket] != 0) bucket = After(bucket);
    buckets_[bucket] = TagOf(key) | ++rows_;
    std::memcpy(Record(rows_), &key, sizeof(key));
    std::memcpy(Record(rows_) + sizeof(key), row, record_bytes_ - sizeof(key));
  }

  // Finding a row misses the cache twice. These let the misses of a batch's keys overlap.
  void PrefetchBucket(uint64_t key) const { cpu::PrefetchLine(&buckets_[FirstBucket(key)]); }
  void PrefetchRow(uint64_t key) const {
    if (const uint32_t number = buckets_[NextMatch(FirstBucket(key), key)] & number_mask_; number != 0) {
      cpu::PrefetchLine(Record(number));
      cpu::PrefetchLine(Record(number) + record_bytes_ - 1);
    }
  }

  // Null if there is none.
  const char* Find(uint64_t key) const {
    for (size_t bucket = NextMatch(FirstBucket(key), key); buckets_[bucket] != 0;
         bucket = NextMatch(After(bucket), key)) {
      const char* record = Record(buckets_[bucket] & number_mask_);
      if (std::memcmp(record, &key, sizeof(key)) == 0) return record + sizeof(key);
    }
    return nullptr;
  }

 private:
  static uint64_t BucketsFor(uint64_t rows) { return std::bit_ceil(2 * rows + 2); }
  size_t FirstBucket(uint64_t key) const { return KeyedRandom(0, key) >> shift_; }
  size_t After(size_t bucket) const { return (bucket + 1) & (buckets_.size() - 1); }
  uint32_t TagOf(uint64_t key) const { return static_cast<uint32_t>(KeyedRandom(0, key)) & ~number_mask_; }
  // The first from `bucket` on that is empty or has the key's tag. So other keys' rows are rarely fetched.
  size_t NextMatch(size_t bucket, uint64_t key) const {
    while (buckets_[bucket] != 0 && (buckets_[bucket] & ~number_mask_) != TagOf(key)) bucket = After(bucket);
    return bucket;
  }
  char* Record(uint32_t number) const { return records_ + (number - 1) * record_bytes_; }

  Allocation memory_;
  std::span<uint32_t> buckets_;  // A row's number, from 1, and in the bits that it leaves a tag of its key.
  uint32_t number_mask_ = 0;
  char* records_ = nullptr;
  size_t record_bytes_ = 0;
  int shift_ = 0;
  uint32_t rows_ = 0;
};

}  // namespace tessera::engine
