#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "engine/features/encoded_row.h"
#include "engine/memory/memory_plan.h"
#include "kernels/cpu/thread_pool.h"

namespace tessera::engine {

inline constexpr MemoryPlan::Purpose kBatchesPurpose{
    "batches in flight", "lower `training.train_batch_size` and `training.eval_batch_size`"};

// While the device runs one batch, the next is ready and a third is being filled.
inline constexpr size_t kBatchesInFlight = 3;
// Of those, how many may be unfinished on the device, the one being filled included. A CPU has finished a
// step once it is queued.
constexpr int UnfinishedBatches(DeviceKind device) {
  return device == DeviceKind::kCpu ? 2 : kBatchesInFlight;
}

struct BatchCapacity {
  int examples = 0;
  uint64_t bag_keys = 0;
  uint64_t note_bytes = 0;

  // Room for `examples` rows of `planned_bag_keys` each, and for the longest row beyond that.
  static BatchCapacity For(const RowFormat& format, int examples, int planned_bag_keys);
  // The part of rows' size that varies.
  static uint64_t ExtraBytes(uint64_t bag_keys, uint64_t note_bytes) {
    return bag_keys * sizeof(uint64_t) + note_bytes;
  }

  // Room for one rank's rows. Where rows differ in size, it may get twice its share of their number or size.
  BatchCapacity ShareOf(const RowFormat& format, int ranks) const;
  // Of its rows as they are encoded.
  uint64_t MostWords(const RowFormat& format) const;
  uint64_t Keys(const RowFormat& format) const {
    return static_cast<uint64_t>(examples) * format.single_tables + bag_keys;
  }
};

// For a graph that takes `count` keys: `padded` if that is enough, and otherwise a count that later batches
// are likely to stay below.
uint32_t PaddedCount(uint32_t padded, uint32_t count, uint64_t capacity);

// The largest batch of a job.
struct BatchLimits {
  RowFormat format;
  BatchCapacity whole;
  BatchCapacity share;  // Of one rank.
};

// One rank's examples of a step, on the host and the device, with the step's results.
class Batch {
 public:
  // How much of a batch lies before a row.
  struct Place {
    int example = 0;
    uint32_t bag_keys = 0;
    uint32_t note_bytes = 0;
  };

  // `slot` tells the batches in flight apart.
  Batch(MemoryPlan& plan, const RowFormat& format, BatchCapacity capacity, size_t slot, int outputs = 1);

  size_t slot() const { return slot_; }

  // ---- Filling, on the host and within the capacity ----

  // Before any rows. Keys that the host will neither read nor change are written only as a GPU takes them.
  void set_keys_are_final(bool are_final) { narrows_at_once_ = are_final && !narrow_keys_.host.empty(); }
  // Where the rows' sizes are known. Write moves `place` behind the row, and threads may call it at once.
  void Resize(Place end);
  void Write(Place& place, EncodedRow& row);
  // Otherwise these, in this order.
  void Clear(int most_examples);
  void Append(EncodedRow& row) { Write(end_, row); }
  void Seal();
  KeyBatch host_keys() const { return KeysIn(keys_, bag_starts_.host, bag_weights_.host); }
  // Also where keys are final. A missing one is then only sure to be beyond its table.
  uint64_t host_key(size_t position) const {
    return narrows_at_once_ ? narrow_keys_.host[position] : keys_[position];
  }
  uint64_t* mutable_host_keys() { return keys_.data(); }
  Matrix<float> host_numbers() {
    return {numbers_.host.data(), end_.example, format_.numbers, format_.numbers};
  }
  // Finite predictions are held within these, until the batch is filled again.
  void LimitPredictions(float low, float high) { prediction_limits_ = {low, high}; }
  // Of the key at `position`, in a bag. Requires that the format has weights.
  void set_bag_weight(uint32_t position, float weight) {
    bag_weights_.host[position - static_cast<uint32_t>(end_.example * format_.single_tables)] = weight;
  }
  // Queues the copies to the device, on the key stream.
  void Upload(ThreadPool& pool, Backend& backend) const;
  // On a GPU, raises the count in keys() to one that later batches are likely to stay below.
  void PadKeys();

  // ---- On the device ----

  int examples() const { return end_.example; }
  KeyBatch keys() const;
  Matrix<const float> numbers() const {
    return {numbers_.device.data(), end_.example, format_.numbers, format_.numbers};
  }
  // Set the batch's parts of `op`.
  void Attach(Routing& op) const;
  void Attach(LossOperands& op, int first, int most) const;  // To up to `most` examples from `first` on.
  ScoredExamples Scored(LossKind kind) const;
  // These queue on the compute stream. The last two copy to the host what the first adds up, and each
  // example's results.
  void Tally(Backend& backend, LossKind kind) const { backend.Tally(Scored(kind), totals_.device.data()); }
  void DownloadTotals(Backend& backend) const { totals_.Download(backend, Stream::kCompute, 1); }
  void DownloadResults(Backend& backend) const;

  // ---- On the host, once the step has run ----

  const BatchTotals& totals() const { return totals_.host[0]; }
  float label(int example) const { return labels_.host[example]; }
  float weight(int example) const { return weights_.host[example]; }
  // With several outputs, the number of the likeliest class.
  float prediction(int example) const {
    const float value = predictions_.host[example];
    return std::isfinite(value) ? std::clamp(value, prediction_limits_.first, prediction_limits_.second)
                                : value;
  }
  // Of each class; none with one output.
  std::span<const float> probabilities(int example) const {
    return probabilities_.host.subspan(example * classes_, classes_);
  }
  float loss(int example) const { return losses_.host[example]; }
  bool is_bad(int example) const { return origins_[example].is_bad; }
  std::string_view note(int example) const;

 private:
  struct Origin {
    uint32_t note_end;
    bool is_bad;
  };

  KeyBatch KeysIn(std::span<const uint64_t> keys, std::span<const uint32_t> bag_starts,
                  std::span<const float> bag_weights) const;

  RowFormat format_;
  size_t slot_;
  size_t classes_;
  int most_examples_ = 0;
  Place end_;
  bool narrows_at_once_ = false;
  bool is_padded_ = false;
  uint32_t padded_keys_ = 0;  // It only grows.
  std::pair<float, float> prediction_limits_;

  std::span<uint64_t> keys_;
  Mirrored<uint32_t> narrow_keys_;  // Only with a GPU. By the time they go there, all keys fit.
  Mirrored<uint32_t> bag_starts_;
  Mirrored<float> bag_weights_;  // Empty if the format has none.
  Mirrored<float> numbers_;
  Mirrored<float> labels_;
  Mirrored<float> weights_;
  Mirrored<float> predictions_;
  Mirrored<float> probabilities_;
  Mirrored<float> losses_;
  Mirrored<BatchTotals> totals_;
  std::span<Origin> origins_;
  std::span<char> notes_;
};

}  // namespace tessera::engine
