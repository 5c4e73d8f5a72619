#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "engine/comm/rank.h"
#include "engine/embedding/tables/embedding_spec.h"
#include "engine/features/example_encoder.h"
#include "engine/runtime/batch_source.h"
#include "engine/spec/public_status.h"
#include "tessera/trainer.h"

namespace tessera::engine {

// A caller's examples. The ranks of a process get the same ones, and share them out.
class ExampleBatches final : public BatchSource {
 public:
  // `schema` must outlive it. `share` bounds a rank's part of a batch.
  ExampleBatches(const Rank& rank, const FeatureSchema& schema, const RowFormat& format, int batch_size,
                 BatchCapacity share)
      : locals_(rank.ranks_in_process),
        per_step_(CeilDiv<size_t>(batch_size * locals_, rank.peers.ranks())),
        share_(share),
        training_(schema, EncoderOptions::Labels::kTraining),
        scoring_(schema, EncoderOptions::Labels::kEvaluation),
        row_(format.MaxBytes() / sizeof(uint64_t)) {}

  // Starts on `examples`, if they have the shape and the columns for `use`. They must outlive the last Fill.
  absl::Status Bind(const ExampleRows& examples, Use use) {
    examples_ = examples;
    encoder_ = use == Use::kTraining ? &training_ : &scoring_;
    step_end_ = 0;
    all_ = {.has_more_steps = 1};
    skipped_.clear();
    return encoder_->Bind(examples);
  }

  absl::StatusOr<Step> Fill(HostCommunicator& peers, Batch& batch) override {
    const size_t local = peers.rank() % locals_;
    Step step{&batch};
    while (step.dealt.examples == 0 && all_.is_cut_short + all_.has_more_steps > 0) {
      if (all_.is_cut_short == 0) {
        const size_t first = std::exchange(step_end_, std::min(examples_.size(), step_end_ + per_step_));
        next_ = first + (step_end_ - first) * local / locals_;
        end_ = first + (step_end_ - first) * (local + 1) / locals_;
      }
      FillShare(batch);
      const Share own{batch.examples(), next_ < end_ ? 1 : 0, step_end_ < examples_.size() ? 1 : 0,
                      std::ssize(skipped_)};
      TESSERA_ASSIGN_OR_RETURN(const std::vector<Share> shares, peers.AllGatherValues(own));
      all_ = {};
      for (const Share& share : shares) {
        if (&share == &shares[peers.rank()]) step.dealt.first_example = all_.examples;
        all_ = {all_.examples + share.examples, all_.is_cut_short + share.is_cut_short,
                all_.has_more_steps + share.has_more_steps, all_.skipped + share.skipped};
      }
      step.dealt.examples = all_.examples;
    }
    return step;
  }
  bool reads_files() const override { return false; }

  // The bad examples of this rank, and how many all ranks have.
  std::vector<BadExample> TakeSkipped() { return std::exchange(skipped_, {}); }
  int64_t all_skipped() const { return all_.skipped; }

 private:
  struct Share {
    int examples;
    int is_cut_short;
    int has_more_steps;
    int64_t skipped;
  };

  // A stream cannot be mended and run again, so one example must not be able to overflow the optimizer's
  // sums.
  absl::Status Encode(size_t index, EncodedRow& row) {
    constexpr float kLargestWeight = 1e9;
    constexpr float kLargestLabel = 1e6;
    TESSERA_RETURN_IF_ERROR(encoder_->Encode(examples_, index, row));
    if (row.weight > kLargestWeight) return BadData("the weight %g is over %g", row.weight, kLargestWeight);
    if (std::abs(row.label) <= kLargestLabel) return absl::OkStatus();
    return BadData("the label is %g standard deviations from its mean, and the limit is %g", row.label,
                   kLargestLabel);
  }

  // Up to `end_`, unless the bags hold more ids than planned.
  void FillShare(Batch& batch) {
    auto& row = *reinterpret_cast<EncodedRow*>(row_.data());
    batch.Clear(share_.examples);
    for (uint64_t keys_left = share_.bag_keys; next_ < end_; ++next_) {
      if (const absl::Status status = Encode(next_, row); !status.ok()) {
        skipped_.push_back({next_, ToPublic(status)});
        continue;
      }
      if (row.bag_keys > keys_left) break;
      keys_left -= row.bag_keys;
      batch.Append(row);
    }
    batch.Seal();
  }

  const size_t locals_;
  const size_t per_step_;  // For this process.
  const BatchCapacity share_;
  ExampleEncoder training_;
  ExampleEncoder scoring_;
  std::vector<uint64_t> row_;
  ExampleRows examples_;
  ExampleEncoder* encoder_ = nullptr;
  size_t step_end_ = 0;
  size_t next_ = 0;
  size_t end_ = 0;
  Share all_{};
  std::vector<BadExample> skipped_;
};

}  // namespace tessera::engine
