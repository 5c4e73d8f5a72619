#include "engine/config/training_defaults.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "engine/base/status.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

constexpr int64_t kMostEpochs = 100;

bool HasLength(const pb::Training& training) {
  return training.length_case() != pb::Training::LENGTH_NOT_SET;
}

// Many passes are then affordable, or one makes too few steps.
bool IsSmall(DataSize size) {
  constexpr double kFewRows = 1 << 15;
  constexpr double kFewValues = 12e6;
  return size.rows < kFewRows || size.rows * size.values_per_row < kFewValues;
}

// The rows are an estimate, so what follows from them moves in large steps.
int PowerOfTwoWithin(double value, int low, int high) {
  return static_cast<int>(std::bit_floor(static_cast<uint32_t>(std::clamp<double>(value, low, high))));
}

double StepsPerEpoch(DataSize size, const pb::Training& training) {
  return std::max(1.0, std::ceil(size.rows * (1 - training.holdout()) / training.train_batch_size()));
}

// To two digits, so that a printed job is easy to read.
float Rounded(double rate) {
  const double unit = std::pow(10, std::floor(std::log10(rate)) - 1);
  return static_cast<float>(std::round(rate / unit) * unit);
}

}  // namespace

bool FindsItsLength(const pb::Job& job, DataSize size) {
  constexpr double kFewestRows = 50;  // Of fewer, a held-out part says nothing.
  const pb::Training& training = job.training();
  return !HasLength(training) && !training.has_patience() && job.warm_start().empty() &&
         (!training.has_holdout() || training.holdout() > 0) && size.rows >= kFewestRows && IsSmall(size) &&
         !size.has_rare_class;
}

// A bin is learned from its own rows alone.
int DefaultBins(const pb::Job& job, DataSize size) {
  const int usual = job.features().numeric_bins();
  if (job.features().has_numeric_bins() || !FindsItsLength(job, size)) return usual;
  constexpr double kFewestRows = 1000;
  return size.rows < kFewestRows ? 0 : PowerOfTwoWithin(std::sqrt(size.rows) / 4, 8, usual);
}

void ChooseLength(DataSize size, pb::Job& job) {
  const bool finds_length = FindsItsLength(job, size);
  pb::Training& training = *job.mutable_training();
  if (!training.has_train_batch_size() && !training.has_train_steps()) {
    // Small data needs enough steps in an epoch. Large data has plenty, and large batches are faster.
    const int usual = training.train_batch_size();
    training.set_train_batch_size(finds_length ? PowerOfTwoWithin(size.rows / 32, 16, usual)
                                               : PowerOfTwoWithin(size.rows / 8192, usual, 4096));
  }
  const bool needs_rows = finds_length || training.refit() || !training.holdout_by().empty() ||
                          (ChecksChangeTraining(training) && job.input().eval_files().empty());
  if (needs_rows && !training.has_holdout()) {
    constexpr double kFewRows = 1e4;
    constexpr double kMostHeldRows = 1e6;
    const double share = size.rows < kFewRows ? 0.2 : 0.1;
    training.set_holdout(share * size.rows > kMostHeldRows ? 0.01 : share);
  }
  if (finds_length) {
    // A short epoch gains too little to show above the noise.
    training.set_patience(StepsPerEpoch(size, training) < 64 ? 8 : 3);
    if (!training.has_refit()) training.set_refit(true);
  }
  if (!HasLength(training)) training.set_epochs(training.has_patience() ? kMostEpochs : 1);
}

absl::Status ChooseDecaySteps(DataSize size, pb::Training& training) {
  if (!Decays(training) || training.has_decay_steps()) return absl::OkStatus();
  if (size.rows == 0)
    return BadJob("a stream has no end for the rates to decay to; set training.decay_steps");
  const double steps = training.has_train_steps()
                           ? static_cast<double>(training.train_steps())
                           : static_cast<double>(training.epochs()) * StepsPerEpoch(size, training);
  constexpr double kMostSteps = 1e15;
  training.set_decay_steps(
      std::max<int64_t>(1, std::llround(std::min(steps, kMostSteps)) - training.warmup_steps()));
  return absl::OkStatus();
}

// Adagrad and its kin move each weight by about the rate when they first meet it, and a row's prediction by
// the sum over all its ids. So the more ids a row has, the less each may move.
void ChooseRates(DataSize size, pb::Job& job) {
  pb::Training& training = *job.mutable_training();
  if (training.optimizer().has_learning_rate()) return;
  const auto choose = [&](Part part, double rate) {
    const pb::Optimizer::Type type = OptimizerOf(training, part).type();
    if (HasPart(job.model(), part) && type != pb::Optimizer::SGD && type != pb::Optimizer::ADAM &&
        !OwnOptimizer(training, part).has_learning_rate()) {
      OwnOptimizer(training, part).set_learning_rate(Rounded(rate));
    }
  };
  const double inputs = std::max(1.0, size.inputs_per_row);
  choose(Part::kWide, std::clamp(4 / std::pow(inputs, 1.2), 0.004, 0.15));
  // The embeddings of rare values learn their rows by heart from the second epoch on. Slower ones let a job
  // stop nearer to its best.
  choose(Part::kEmbedding, std::clamp(3 / inputs, 0.01, training.has_patience() ? 0.05 : 0.1));
  constexpr int kNarrow = 128;
  const bool is_plain = job.model().type() == pb::Model::WIDE_DEEP || job.model().type() == pb::Model::DEEP;
  if (is_plain && inputs <= kNarrow && std::ranges::max(HiddenLayers(job.model())) <= kNarrow)
    choose(Part::kDense, 0.02);
}

}  // namespace tessera::engine
