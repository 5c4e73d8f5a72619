#include "tools/tune/proposal.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <set>

#include "engine/base/random.h"
#include "tools/tune/gaussian_process.h"
#include "tools/tune/parameter.h"

namespace tessera::engine {
namespace {

using Point = GaussianProcess::Point;
using Values = std::vector<std::string>;

Point PointOf(const pb::Trial& trial) { return {trial.positions().begin(), trial.positions().end()}; }

double ExpectedGain(GaussianProcess::Prediction prediction, double best) {
  const double z = (prediction.mean - best) / prediction.deviation;
  const double below = std::erfc(-z / std::numbers::sqrt2) / 2;
  const double density = std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi);
  return prediction.deviation * (z * below + density);
}

class Proposer {
 public:
  Proposer(const pb::SearchSpace& space, const Trials& trials, uint64_t seed)
      : space_(space), trials_(trials), seed_(seed), random_(KeyedRandom(seed, trials.size() + 1)) {
    for (const pb::Trial& trial : trials) tried_.emplace(trial.values().begin(), trial.values().end());
  }

  std::optional<Point> Propose() {
    if (space_.algorithm() == pb::SearchSpace::GRID) return NextOnGrid();
    if (space_.algorithm() == pb::SearchSpace::MODEL) {
      const size_t first_trials = std::clamp(space_.parameters_size() + 1, 4, 10);
      std::optional<Point> point = trials_.size() < first_trials ? SpreadOut(first_trials) : MostPromising();
      if (point && IsNew(*point)) return point;
    }
    for (int attempt = 0; attempt < 100; ++attempt) {
      if (Point point = AtRandom(); IsNew(point)) return point;
    }
    return NextOnGrid();
  }

  Values ValuesAt(const Point& point) const {
    Values values;
    for (const pb::Parameter& parameter : space_.parameters())
      values.push_back(ValueAt(parameter, point[values.size()]));
    return values;
  }

 private:
  bool IsNew(const Point& point) const { return !tried_.contains(ValuesAt(point)); }

  Point AtRandom() {
    Point point;
    for (const pb::Parameter& parameter : space_.parameters())
      point.push_back(Snap(parameter, random_.Uniform()));
    return point;
  }

  // The last parameter changes fastest.
  std::optional<Point> NextOnGrid() {
    for (int64_t index = 0; index <= std::ssize(trials_); ++index) {
      Point point = AtRandom();
      int64_t rest = index;
      for (int axis = space_.parameters_size() - 1; axis >= 0; --axis) {
        const std::optional<int64_t> count = CountValues(space_.parameters(axis));
        if (!count) continue;
        point[axis] = PositionOfValue(space_.parameters(axis), rest % *count);
        rest /= *count;
      }
      if (IsNew(point)) return point;
    }
    return std::nullopt;
  }

  // A Latin hypercube: on every axis, the first `count` trials fall into as many equal strata.
  Point SpreadOut(size_t count) {
    Random shared(KeyedRandom(seed_, 0));
    Point point;
    for (const pb::Parameter& parameter : space_.parameters()) {
      std::vector<double> strata(count);
      std::iota(strata.begin(), strata.end(), 0);
      for (size_t i = 1; i < count; ++i) std::swap(strata[i], strata[shared.Below(i + 1)]);
      point.push_back(
          Snap(parameter, (strata[trials_.size()] + random_.Uniform()) / static_cast<double>(count)));
    }
    return point;
  }

  Point Near(Point point) {
    const double reach = 0.3 * std::pow(0.05, random_.Uniform());
    for (int axis = 0; axis < space_.parameters_size(); ++axis) {
      const pb::Parameter& parameter = space_.parameters(axis);
      const bool leaps = CountValues(parameter) && random_.Below(point.size() + 2) == 0;
      point[axis] = Snap(parameter, leaps ? random_.Uniform() : point[axis] + reach * random_.Normal());
    }
    return point;
  }

  double MeritOf(const pb::Trial* trial) const {
    return trial->has_metric() ? Merit(space_, trial->metric()) : -HUGE_VAL;
  }

  // The trials to learn from, best first. Of very many: the best, and an even sample of the others.
  std::vector<const pb::Trial*> Evidence() const {
    std::vector<const pb::Trial*> ended;
    for (const pb::Trial& trial : trials_) {
      // What kills a trial from outside says nothing of its values.
      if (HasEnded(trial) && trial.status() != pb::Trial::KILLED) ended.push_back(&trial);
    }
    std::ranges::sort(ended, {},
                      [&](const pb::Trial* trial) { return std::pair(-MeritOf(trial), trial->number()); });
    constexpr size_t kHalf = 64;
    if (ended.size() <= 2 * kHalf) return ended;
    for (size_t i = 0; i < kHalf; ++i) ended[kHalf + i] = ended[kHalf + i * (ended.size() - kHalf) / kHalf];
    ended.resize(2 * kHalf);
    return ended;
  }

  // The model learns ranks, spread like a bell curve. One dreadful result then cannot flatten the differences
  // among the good ones, and a failure is simply last.
  GaussianProcess Learn(const std::vector<const pb::Trial*>& ranked) const {
    std::vector<Point> points;
    std::vector<double> scores;
    for (const pb::Trial* trial : ranked) {
      double beaten = 0;
      for (const pb::Trial* other : ranked)
        beaten += MeritOf(other) == MeritOf(trial) ? 0.5 : MeritOf(other) < MeritOf(trial) ? 1 : 0;
      constexpr double kLogisticDeviation = std::numbers::pi / std::numbers::sqrt3;
      scores.push_back(std::log(beaten / (static_cast<double>(ranked.size()) - beaten)) / kLogisticDeviation);
      points.push_back(PointOf(*trial));
    }
    std::vector<bool> is_unordered;
    for (const pb::Parameter& parameter : space_.parameters())
      is_unordered.push_back(parameter.type() == pb::Parameter::CATEGORICAL);
    return {std::move(points), std::move(scores), std::move(is_unordered)};
  }

  std::optional<Point> MostPromising() {
    const std::vector<const pb::Trial*> ranked = Evidence();
    if (ranked.size() < 2 || !ranked[0]->has_metric()) return std::nullopt;
    GaussianProcess model = Learn(ranked);
    double best = model.Predict(PointOf(*ranked[0])).mean;
    constexpr int kMostAssumed = 128;
    int assumed = 0;
    for (auto trial = trials_.rbegin(); trial != trials_.rend() && assumed < kMostAssumed; ++trial) {
      if (HasEnded(*trial)) continue;
      best = std::max(best, model.Predict(PointOf(*trial)).mean);
      model.Assume(PointOf(*trial));
      ++assumed;
    }
    std::optional<Point> chosen;
    double most_gain = -1;
    constexpr int kCandidates = 600;
    for (int i = 0; i < kCandidates; ++i) {
      // A third from anywhere, a third from near the leaders, and the rest to refine the choice.
      const Point point = i < kCandidates / 3 ? AtRandom()
                          : i < 2 * kCandidates / 3 || !chosen
                              ? Near(PointOf(*ranked[random_.Below(std::min<size_t>(3, ranked.size()))]))
                              : Near(*chosen);
      if (const double gain = ExpectedGain(model.Predict(point), best); gain > most_gain && IsNew(point)) {
        most_gain = gain;
        chosen = point;
      }
    }
    return chosen;
  }

  const pb::SearchSpace& space_;
  const Trials& trials_;
  uint64_t seed_;
  Random random_;
  std::set<Values> tried_;
};

}  // namespace

std::optional<pb::Trial> ProposeTrial(const pb::SearchSpace& space, const Trials& trials, uint64_t seed) {
  Proposer proposer(space, trials, seed);
  const std::optional<Point> point = proposer.Propose();
  if (!point) return std::nullopt;
  pb::Trial trial;
  trial.set_number(static_cast<int>(trials.size()) + 1);
  trial.mutable_positions()->Assign(point->begin(), point->end());
  for (const std::string& value : proposer.ValuesAt(*point)) trial.add_values(value);
  return trial;
}

}  // namespace tessera::engine
