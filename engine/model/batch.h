#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "engine/data/encoded_row.h"
#include "engine/plan/memory_plan.h"

namespace tessera {

struct BatchCapacity {
  int examples = 0;
  uint64_t bag_keys = 0;
  uint64_t note_bytes = 0;

  // Room for `examples` rows of `planned_bag_keys` each, and for the longest row beyond that.
  static BatchCapacity For(const RowFormat& format, int examples, int planned_bag_keys);
  uint64_t Keys(const RowFormat& format) const {
    return static_cast<uint64_t>(examples) * format.single_tables + bag_keys;
  }
};

// One step's examples on the host and the device, with the step's results.
class Batch {
 public:
  Batch(MemoryPlan& plan, const RowFormat& format, BatchCapacity capacity, bool has_groups);

  // ---- Filling, on the host ----

  // The batch will take at most `limit`, which is within the capacity.
  void Clear(BatchCapacity limit);
  bool is_full() const { return examples_ == limit_.examples; }
  // Returns false, and takes nothing, if the row's bags or note do not fit. They always fit an empty batch.
  bool Append(EncodedRow& row);
  // Queues the copies to the device, on the key stream.
  void Upload(Backend& backend);

  // ---- On the device ----

  int examples() const { return examples_; }
  KeyBatch keys() const;
  KeyGroups groups() const { return {rows_.data(), row_count_.data(), uses_.data(), stretches_.data()}; }
  Matrix<const float> numbers() const {
    return {numbers_.device.data(), examples_, format_.numbers, format_.numbers};
  }
  // Sets the per-example parts of `op`.
  void Attach(LossOperands& op) const;
  // Queues the copies of the results to the host, on the compute stream.
  void DownloadResults(Backend& backend) const;

  // ---- On the host, once the step has run ----

  float label(int example) const { return labels_.host[example]; }
  float weight(int example) const { return weights_.host[example]; }
  float prediction(int example) const { return predictions_.host[example]; }
  float loss(int example) const { return losses_.host[example]; }
  bool is_bad(int example) const { return origins_[example].is_bad; }
  std::string_view note(int example) const;

 private:
  struct Origin {
    uint32_t note_end;
    bool is_bad;
  };

  RowFormat format_;
  BatchCapacity limit_;
  int examples_ = 0;
  uint32_t bag_keys_ = 0;
  uint32_t note_bytes_ = 0;

  Mirrored<uint64_t> keys_;
  Mirrored<uint32_t> bag_starts_;
  Mirrored<float> numbers_;
  Mirrored<float> labels_;
  Mirrored<float> weights_;
  Mirrored<float> predictions_;
  Mirrored<float> losses_;
  std::span<Origin> origins_;
  std::span<char> notes_;

  std::span<RowUses> rows_;
  std::span<uint32_t> row_count_;
  std::span<uint32_t> uses_;
  std::span<RowUses> stretches_;
};

}  // namespace tessera
