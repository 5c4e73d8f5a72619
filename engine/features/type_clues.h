// How a type recognises its columns in a sample.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "engine/features/cell.h"
#include "proto/job.pb.h"

namespace tessera::engine {

// One that is not missing.
struct SampledCell {
  Cell cell;
  std::string_view text;
  NumberKind kind;
  double number;
  const Notation& notation;
};

// What the cells of one column say for a type.
class TypeClues {
 public:
  virtual ~TypeClues() = default;
  // Returns false once the column cannot be of the type.
  virtual bool Add(const SampledCell& cell) = 0;
  virtual bool Suggests(const pb::Column& column, int64_t cells) const = 0;
  // For a column of the type: fills in how its cells are written, where it leaves that open.
  virtual absl::Status Settle(const pb::FeatureDefaults& /*defaults*/, pb::Column& /*column*/) const {
    return absl::OkStatus();
  }

 protected:
  // A few cells that do not fit are mistakes, which the reader should report.
  static bool AreSlips(int64_t misfits, int64_t cells) {
    return misfits <= cells / 100 + (cells >= 20 ? 1 : 0);
  }
  // Enough of them to stop looking.
  static bool AreMany(int64_t misfits, int64_t fitting) { return misfits > 32 + fitting; }
};

// Estimates how many distinct hashes it has seen, by linear counting.
class DistinctCount {
 public:
  void Add(uint64_t hash) {
    bits_.resize(kBits);
    ++added_;
    set_ += bits_[hash % kBits] ? 0 : 1;
    bits_[hash % kBits] = true;
  }
  bool is_full() const { return set_ > kBits * 3 / 4; }
  double added() const { return added_; }
  double distinct() const { return -std::log1p(-set_ / (kBits + 1.0)) * kBits; }

 private:
  static constexpr int kBits = 1 << 14;

  std::vector<bool> bits_;
  double added_ = 0;
  int set_ = 0;
};

// Tells cells that are made of parts, such as tags or words, from categories that have a space or a comma.
class Recurrence {
 public:
  // Counts a cell of several parts. Returns whether those are still wanted.
  bool AddCell(std::string_view text) {
    constexpr int kEnough = 4096;
    if (++cells_ > kEnough || parts_.is_full()) return false;
    wholes_.Add(HashBytes(text));
    return true;
  }
  void AddPart(uint64_t hash) { parts_.Add(hash); }

  int64_t cells() const { return cells_; }
  double parts_in_a_cell() const { return parts_.added() / std::max(1.0, wholes_.added()); }
  // Whether the parts come again where whole cells do not.
  bool PartsRecur() const {
    const double wholes = wholes_.distinct();
    return wholes >= 30 && (2 * parts_.distinct() <= wholes ||
                            (wholes >= 0.7 * wholes_.added() && 2 * parts_.distinct() <= parts_.added()));
  }

 private:
  int64_t cells_ = 0;
  DistinctCount wholes_;
  DistinctCount parts_;
};

}  // namespace tessera::engine
