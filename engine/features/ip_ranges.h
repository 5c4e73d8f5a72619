#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/features/ip_address.h"
#include "engine/io/file_system.h"

namespace tessera::engine {

// Maps an address to the number of the value of the narrowest range that holds it; 0 if none does.
class IpRanges {
 public:
  // The stored form is a record for each range of addresses, ascending from 0: its first address in 128
  // bits, and its number in 32.
  static constexpr size_t kRecordBytes = 20;

  struct Compiled {
    std::string stored;
    uint64_t peak_bytes = 0;  // That it took.
  };
  // Reads rows of "CIDR, value" or "first, last, value". Values are numbered from 1 as they first appear.
  static absl::StatusOr<Compiled> Compile(FileSystem& file_system, const std::string& path);
  // Null if the records are not in order.
  static std::shared_ptr<const IpRanges> FromStored(std::string stored);

  std::string_view stored() const { return stored_; }
  // All numbers are below this.
  uint64_t numbers() const { return numbers_; }
  uint32_t Find(IpAddress address) const;

 private:
  size_t size() const { return stored_.size() / kRecordBytes; }
  __uint128_t FirstOf(size_t record) const;
  uint32_t NumberOf(size_t record) const;

  std::string stored_;
  uint64_t numbers_ = 1;
};

// One for each of a job's files.
using IpRangeTables = std::vector<std::shared_ptr<const IpRanges>>;

// The name of the tensors of one in an export.
inline std::string RangesName(size_t number) { return "ranges" + std::to_string(number); }

inline bool AreSame(const IpRangeTables& a, const IpRangeTables& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](const auto& x, const auto& y) { return x->stored() == y->stored(); });
}

}  // namespace tessera::engine
