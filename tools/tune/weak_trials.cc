#include "tools/tune/weak_trials.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "engine/base/text.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

const pb::Trial* FirstFinished(const Trials& trials) {
  const auto found = std::ranges::find(trials, pb::Trial::FINISHED, &pb::Trial::status);
  return found == trials.end() ? nullptr : &*found;
}

double RowsOf(const pb::Trial& finished) { return RowsAt(finished, finished.steps()); }

// Such a trial ends by itself once it gains no more, and a slow one may yet win. `finished` shows what a job
// without a length does.
bool MayFindItsLength(const pb::Training& training, const pb::Trial& finished) {
  const bool has_length = training.length_case() != pb::Training::LENGTH_NOT_SET;
  return training.has_patience() || training.refit() || finished.found_its_length() ||
         (!has_length && finished.epochs() > 0);
}

// Nothing if training itself decides when to end.
std::optional<double> RowsToTrain(const pb::Training& training, const pb::Trial& finished) {
  if (training.has_train_steps())
    return static_cast<double>(training.train_steps()) * training.train_batch_size();
  if (!training.has_epochs() || finished.epochs() == 0) return std::nullopt;
  return RowsOf(finished) * static_cast<double>(training.epochs()) / static_cast<double>(finished.epochs());
}

// Nothing if the trial has not got that far yet, or was not evaluated by then.
std::optional<double> BestMeritBy(const pb::SearchSpace& space, const pb::Trial& trial, double rows) {
  constexpr double kSlack = 1.05;  // Intervals are rounded to whole steps.
  if (trial.curve().empty() || (trial.status() != pb::Trial::FINISHED &&
                                RowsAt(trial, trial.curve().rbegin()->step()) * kSlack < rows)) {
    return std::nullopt;
  }
  std::optional<double> best;
  for (const pb::Trial::Point& point : trial.curve()) {
    if (RowsAt(trial, point.step()) <= rows * kSlack)
      best = std::max(best.value_or(-HUGE_VAL), Merit(space, point.value()));
  }
  return best;
}

}  // namespace

std::optional<int64_t> ChooseEvalEvery(const pb::Job& job, const Trials& trials) {
  const pb::Trial* finished = FirstFinished(trials);
  if (job.training().has_eval_every() || ChecksChangeTraining(job.training()) || finished == nullptr ||
      MayFindItsLength(job.training(), *finished) ||
      (finished->curve_size() > 1 && !finished->has_eval_every())) {
    return std::nullopt;
  }
  const double rows = RowsToTrain(job.training(), *finished).value_or(RowsOf(*finished));
  // Together, the further evaluations read no more rows than training does.
  const double true_rows =
      rows / std::max(1.0, RowsOf(*finished)) * static_cast<double>(finished->trained_rows());
  const double parts = std::clamp(
      std::floor(true_rows / std::max(1.0, static_cast<double>(finished->scored_rows()))) + 1, 2.0, 5.0);
  return static_cast<int64_t>(
      std::clamp(std::ceil(rows / parts / std::max(1, job.training().train_batch_size())), 1.0, 0x1p40));
}

std::optional<Weakness> FindWeakness(const pb::SearchSpace& space, const pb::Trial& trial, const pb::Job& job,
                                     const Trials& trials) {
  const pb::Trial* leader = BestTrial(space, trials);
  if (leader == nullptr || trial.curve().empty() || MayFindItsLength(job.training(), *leader))
    return std::nullopt;
  const double rows = RowsAt(trial, trial.curve().rbegin()->step());
  constexpr double kGrace = 0.15;
  if (rows < kGrace * RowsOf(*leader) ||
      rows > (1 - kGrace) * RowsToTrain(job.training(), *leader).value_or(RowsOf(*leader))) {
    return std::nullopt;
  }
  std::vector<double> others;
  for (const pb::Trial& other : trials) {
    if (other.number() == trial.number() || HasFailed(other)) continue;
    if (const std::optional<double> merit = BestMeritBy(space, other, rows)) others.push_back(*merit);
  }
  if (others.size() < 3) return std::nullopt;
  std::ranges::sort(others);
  const double median = others[(others.size() - 1) / 2];
  const double own = *BestMeritBy(space, trial, rows);
  // If the leader started as slowly, a slow start proves nothing.
  if (own >= std::min(median, BestMeritBy(space, *leader, rows).value_or(median))) return std::nullopt;
  return Weakness{
      Merit(space, own),
      absl::StrFormat("after step %s its best %s was %.5g, and the median of %d other trials was %.5g",
                      FormatCount(trial.curve().rbegin()->step()), space.metric(), Merit(space, own),
                      others.size(), Merit(space, median))};
}

}  // namespace tessera::engine
