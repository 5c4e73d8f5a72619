#include "engine/model/tiles.h"

#include <algorithm>

#include "engine/embedding/routing/group_buffers.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/operations.h"

namespace tessera::engine {
namespace {

constexpr int64_t kMostWeights = 48 << 10;  // More leave the cache, and take too long to sum.
constexpr int kLeastTiles = 4;
constexpr int kMostTiles = 32;
constexpr int kLeastExamples = 128;  // Of a tile.

int CountTiles(int examples) {
  const int count = std::min(kMostTiles, examples / kLeastExamples);
  return count >= kLeastTiles ? count : 0;
}

}  // namespace

Tiles::Tiles(MemoryPlan& plan, Weights weights, int most_examples)
    : weights_(weights), backend_(CreateCpuBackend(no_threads_)) {
  if (plan.device() != DeviceKind::kCpu) return;
  for (size_t i = 0; i < weights.size(); ++i) floats_[i] = std::min(weights[i]->padded_count(), kMostWeights);
  plan.OnHost(kScratchPurpose, CountTiles(most_examples) * (floats_[0] + floats_[1]), gradients_);
}

bool Tiles::Repay(int examples, int64_t skipped) const {
  const int count = CountTiles(examples);
  // Tiles must not share the scratch, which a product takes only for more examples.
  return !gradients_.empty() && count > 0 && CeilDiv(examples, count) < 2 * cpu::kLeastSharedExamples &&
         weights_[0]->padded_count() - skipped + weights_[1]->padded_count() <= kMostWeights;
}

void Tiles::Run(ThreadPool& pool, const Pass& pass, int64_t skipped,
                absl::FunctionRef<void(const Pass&)> work) const {
  const int count = CountTiles(pass.examples);
  const auto gradients_of = [&](int64_t tile, size_t i) {
    return gradients_.subspan(tile * (floats_[0] + floats_[1]) + (i == 0 ? 0 : floats_[0]), floats_[i]);
  };
  pool.ParallelFor(count, [&](int tile) {
    const int first = pass.examples * tile / count;
    TrainingStep step = *pass.step;
    step.first_example += first;
    work({.backend = *backend_,
          .activations = pass.activations,
          .examples = pass.examples * (tile + 1) / count - first,
          .step = &step,
          .by_rows = pass.by_rows,
          .first_example = first,
          .last_gradients = {gradients_of(tile, 0), gradients_of(tile, 1)}});
  });
  constexpr int64_t kFloatsPerTask = 1 << 17;
  for (size_t i = 0; i < weights_.size(); ++i) {
    const std::span<float> sums = weights_[i]->DeviceGradients().subspan(i == 0 ? skipped : 0);
    pool.ParallelRanges(std::ssize(sums), kFloatsPerTask / count, [&](int64_t begin, int64_t end) {
      const std::span<float> own = sums.subspan(begin, end - begin);
      std::ranges::fill(own, 0.0F);
      for (int tile = 0; tile < count; ++tile)
        std::transform(own.begin(), own.end(), &gradients_of(tile, i).last(sums.size())[begin], own.begin(),
                       std::plus());
    });
  }
}

}  // namespace tessera::engine
