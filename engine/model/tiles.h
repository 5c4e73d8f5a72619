#pragma once

#include <array>
#include <memory>

#include "engine/model/pass.h"

namespace tessera::engine {

// On a CPU, small layers are fastest if a thread takes a tile of examples through all of them and back: the
// tile stays in its cache, and no thread waits between layers. Each tile has gradients of its own, which are
// then summed in order. The cut depends on the shapes alone, so no result depends on the threads.
class Tiles {
 public:
  using Weights = std::array<const DenseWeights*, 2>;

  // The weights must outlive it.
  Tiles(MemoryPlan& plan, Weights weights, int most_examples);
  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;

  // `skipped` are the first of weights[0] whose gradients the pass does not set.
  bool Repay(int examples, int64_t skipped) const;
  // Calls `work` with a pass for each tile.
  void Run(ThreadPool& pool, const Pass& pass, int64_t skipped,
           absl::FunctionRef<void(const Pass&)> work) const;

 private:
  const Weights weights_;
  std::array<int64_t, 2> floats_{};  // Of a tile: the gradients of so many last weights.
  std::span<float> gradients_;
  ThreadPool no_threads_{1};
  std::unique_ptr<Backend> backend_;
};

}  // namespace tessera::engine
