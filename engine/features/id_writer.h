#pragma once

#include <algorithm>

#include "absl/strings/str_format.h"
#include "engine/features/encoded_row.h"
#include "engine/features/key_scheme.h"

namespace tessera::engine {

// Writes a feature's ids as keys of each of its tables: one id to single tables, and any number to bags.
// Features with bags must come in the order of their tables.
class IdWriter {
 public:
  // Without a table, which is -1, it writes nothing.
  IdWriter(RowWriter out, const KeyScheme& scheme, int table)
      : format_(out.format),
        row_(out.row),
        scheme_(scheme),
        table_(table),
        ids_(format_.BagKeys(row_) + row_.bag_keys),
        weights_(format_.has_bag_weights ? format_.DraftBagWeights(row_) + row_.bag_keys : nullptr),
        most_(table < format_.single_tables ? 0 : format_.max_bag_keys - row_.bag_keys) {}

  // Returns false if the row is full.
  [[gnu::always_inline]] bool Add(uint64_t id, float weight = 1) {
    if (count_ < most_) [[likely]] {
      if (weights_ != nullptr) weights_[count_] = weight;
      ids_[count_++] = id;
      return true;
    }
    is_full_ = table_ >= format_.single_tables;
    for (int i = 0; !is_full_ && table_ >= 0 && i < scheme_.tables; ++i)
      RowFormat::SingleKeys(row_)[table_ + i] = id == kNoKey ? id : scheme_.KeyOf(id, i);
    return !is_full_;
  }

  // Returns the fault, if the ids do not fit.
  [[gnu::always_inline]] std::optional<std::string> Close() const {
    if (table_ < format_.single_tables) return std::nullopt;
    if (is_full_ || count_ * scheme_.tables > most_)
      return absl::StrFormat("the row's bags hold over %d ids (input.max_ids_per_row)", format_.max_bag_keys);
    for (int table = scheme_.tables - 1; scheme_.tables > 1 && table >= 0; --table) {
      for (size_t i = 0; i < count_; ++i) ids_[table * count_ + i] = scheme_.KeyOf(ids_[i], table);
      if (weights_ != nullptr && table > 0) std::copy_n(weights_, count_, weights_ + table * count_);
    }
    std::fill_n(format_.BagSizes(row_) + table_ - format_.single_tables, scheme_.tables, count_);
    row_.bag_keys += count_ * scheme_.tables;
    return std::nullopt;
  }

 private:
  const RowFormat& format_;
  EncodedRow& row_;
  const KeyScheme& scheme_;
  const int table_;
  uint64_t* const ids_;
  float* const weights_;
  const size_t most_;
  size_t count_ = 0;
  bool is_full_ = false;
};

}  // namespace tessera::engine
