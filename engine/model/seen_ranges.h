#pragma once

#include <vector>

#include "absl/types/span.h"
#include "engine/batches/batch.h"
#include "engine/comm/host_communicator.h"
#include "engine/features/schema.h"

namespace tessera::engine {

// The least and the most that training has seen of each number, of each bag's weights and of the label.
// Layers carry a trend on without end, so scoring holds all three within them, as a tree would.
// Likewise, an hour, weekday, day or month that training never saw is scored as the last that it did: a
// month that was the same in all rows has become part of the bias.
//
// They are taken from batches rather than from the parser, which runs ahead, so that they are exactly those
// of a step.
class SeenRanges {
 public:
  struct Range {
    float low;
    float high;
  };

  // `schema` must outlive it.
  explicit SeenRanges(const FeatureSchema& schema);

  void Observe(ThreadPool& pool, Batch& batch);
  // Takes in what the other ranks have observed. All of them call it.
  absl::Status Share(HostCommunicator& peers);
  // Takes in what a saved model had, as in Manifest.lows.
  void Include(absl::Span<const float> lows, absl::Span<const float> highs);
  const std::vector<float>& lows() const { return lows_; }
  const std::vector<float>& highs() const { return highs_; }

  void Clamp(Batch& batch) const;
  // What Clamp applies; infinite where the job extrapolates, or nothing was seen.
  Range OfNumber(const ColumnFeature& column) const { return LimitsOf(column.number); }
  Range OfWeights(int feature) const;
  Range OfLabel() const;
  // The key as which it scores each key of a sparse feature. Empty unless that is a part of a time.
  std::vector<uint64_t> StandInsOf(int feature) const;

 private:
  // Each of its keys has a range: that of the times at which it was seen.
  struct TimePart {
    int feature;
    int number;  // Of the time itself, or -1.
    size_t first;
    size_t keys;
  };

  uint64_t StandIn(const TimePart& part, uint64_t key) const;
  Range LimitsOf(size_t index) const;
  size_t IndexOfFeature(int feature) const { return schema_.numbers + feature - schema_.single_tables; }

  const FeatureSchema& schema_;
  std::vector<const ColumnFeature*> numbers_;
  int weighted_features_ = 0;  // All bags, or none.
  size_t label_ = 0;           // The index of its range.
  std::vector<TimePart> time_parts_;
  std::vector<float> lows_;
  std::vector<float> highs_;
  std::vector<char> extrapolates_;
  bool has_news_ = false;  // The same on every rank.
};

}  // namespace tessera::engine
