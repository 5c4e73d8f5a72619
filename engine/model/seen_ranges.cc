#include "engine/model/seen_ranges.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <utility>

#include "engine/base/wire.h"
#include "engine/features/feature_type.h"

namespace tessera::engine {
namespace {

constexpr SeenRanges::Range kUnlimited{-HUGE_VALF, HUGE_VALF};

// Boundaries that a job gives may lie beyond its data, and nothing is learned of those bins.
uint64_t BinOfScaled(const ColumnFeature& column, float value) {
  const auto& boundaries = column.bin_boundaries;
  const auto is_below = [&](double boundary) { return column.scale.Apply(boundary) <= value; };
  return 1 + (std::ranges::partition_point(boundaries, is_below) - boundaries.begin());
}

}  // namespace

SeenRanges::SeenRanges(const FeatureSchema& schema) : schema_(schema), numbers_(schema.numbers) {
  if (schema.HasWeightedBags()) weighted_features_ = schema.SparseFeatureCount() - schema.single_tables;
  label_ = schema.numbers + weighted_features_;
  size_t count = label_ + 1;
  for (const auto& column : schema.columns) {
    if (column->type->type != pb::Column::TIME || column->table < 0 || column->table >= schema.single_tables)
      continue;
    for (int feature = column->table; const TableSpec& part : column->parts) {
      time_parts_.push_back({feature++, column->derived.empty() ? -1 : column->derived[0]->number,
                             std::exchange(count, count + part.rows), part.rows});
    }
  }
  lows_.assign(count, HUGE_VALF);
  highs_.assign(count, -HUGE_VALF);
  extrapolates_.assign(schema.numbers, 1);  // Until its column says otherwise.
  extrapolates_.resize(count);
  const auto free_weights = [&](int first_feature, const KeyScheme& keys) {
    if (first_feature >= 0) std::fill_n(&extrapolates_[IndexOfFeature(first_feature)], keys.tables, 1);
  };
  for (const auto& each : schema.columns) {
    const ColumnFeature& column = *each;
    if (column.number >= 0) {
      numbers_[column.number] = &column;
      extrapolates_[column.number] = static_cast<char>(column.extrapolates);
    }
    if (column.is_weighted && column.extrapolates) free_weights(column.table, column.keys);
  }
  for (const CrossFeature& cross : schema.crosses) {
    for (const CrossFeature::Member& member : cross.members) {
      const ColumnFeature& column = *schema.columns[member.column];
      if (column.is_weighted && column.extrapolates) free_weights(cross.table, cross.keys);
    }
  }
  extrapolates_[label_] = static_cast<char>(schema.label.extrapolates);
}

void SeenRanges::Observe(ThreadPool& pool, Batch& batch) {
  has_news_ = true;
  const Matrix<float> numbers = batch.host_numbers();
  const KeyBatch keys = batch.host_keys();
  constexpr int64_t kValuesPerTask = 16 << 10;
  const int64_t values = static_cast<int64_t>(label_ + 1 + time_parts_.size()) * batch.examples() +
                         (weighted_features_ > 0 ? keys.key_count : 0);
  std::mutex mutex;
  pool.ParallelRanges(
      batch.examples(), 1 + kValuesPerTask * batch.examples() / (values + 1), [&](int begin, int end) {
        std::vector<float> lows(lows_.size(), HUGE_VALF);
        std::vector<float> highs(lows_.size(), -HUGE_VALF);
        const auto widen = [low = lows.data(), high = highs.data()](size_t index, float value) {
          low[index] = value < low[index] ? value : low[index];
          high[index] = value > high[index] ? value : high[index];
        };
        for (int example = begin; example < end; ++example) {
          if (batch.weight(example) == 0) continue;
          const float* const row = numbers.Row(example);
#pragma omp simd
          for (int i = 0; i < numbers.columns; ++i) widen(i, row[i]);
          for (int feature = keys.single_tables; feature < keys.single_tables + weighted_features_;
               ++feature) {
            const Bag bag = keys.BagOf(example, feature);
            for (uint32_t i = bag.begin; i < bag.end; ++i) widen(IndexOfFeature(feature), keys.WeightOf(i));
          }
          if (!schema_.label.is_class) widen(label_, batch.label(example));
          for (const TimePart& part : time_parts_) {
            const uint64_t key = batch.host_key(keys.BagOf(example, part.feature).begin);
            if (key < part.keys) widen(part.first + key, part.number < 0 ? 0 : row[part.number]);
          }
        }
        const std::lock_guard lock(mutex);
        Include(lows, highs);
      });
}

absl::Status SeenRanges::Share(HostCommunicator& peers) {
  if (!std::exchange(has_news_, false) || peers.ranks() == 1) return absl::OkStatus();
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> all,
                           peers.AllGather(WireWriter().List<float>(lows_).List<float>(highs_).bytes()));
  for (const std::string& each : all) {
    WireReader reader(each);
    const std::vector<float> lows = reader.List<float>();
    Include(lows, reader.List<float>());
  }
  return absl::OkStatus();
}

void SeenRanges::Include(absl::Span<const float> lows, absl::Span<const float> highs) {
  const auto widen = [&](size_t index, float low, float high) {
    // Adding 0 turns -0 into it, so that the order decides nothing.
    lows_[index] = std::min(lows_[index], low + 0.0F);
    highs_[index] = std::max(highs_[index], high + 0.0F);
  };
  if (lows.empty()) {  // Of a model that kept none, this is all that its scales tell.
    constexpr float kDeviations = 3;
    for (int i = 0; i < schema_.numbers; ++i) widen(i, -kDeviations, kDeviations);
    if (!schema_.label.is_class) widen(label_, -kDeviations, kDeviations);
  }
  for (size_t i = 0; i < std::min({lows.size(), highs.size(), lows_.size()}); ++i)
    widen(i, lows[i], highs[i]);
}

SeenRanges::Range SeenRanges::LimitsOf(size_t index) const {
  return extrapolates_[index] == 0 && lows_[index] <= highs_[index] ? Range{lows_[index], highs_[index]}
                                                                    : kUnlimited;
}

SeenRanges::Range SeenRanges::OfWeights(int feature) const {
  return weighted_features_ > 0 && feature >= schema_.single_tables ? LimitsOf(IndexOfFeature(feature))
                                                                    : kUnlimited;
}

// Scaling rounded the labels. One step inwards, and a least label of 0 cannot come back as -1e-7.
SeenRanges::Range SeenRanges::OfLabel() const {
  const Range seen = LimitsOf(label_);
  if (std::isinf(seen.low)) return seen;
  const float low = std::nextafter(seen.low, seen.high);
  return {low, std::nextafter(seen.high, low)};
}

uint64_t SeenRanges::StandIn(const TimePart& part, uint64_t key) const {
  const std::span last_times = std::span(highs_).subspan(part.first, part.keys);
  if (key >= part.keys || last_times[key] > -HUGE_VALF) return key;
  const auto latest = std::ranges::max_element(last_times);
  return *latest > -HUGE_VALF ? latest - last_times.begin() : key;
}

std::vector<uint64_t> SeenRanges::StandInsOf(int feature) const {
  std::vector<uint64_t> keys;
  const auto part = std::ranges::find(time_parts_, feature, &TimePart::feature);
  while (part != time_parts_.end() && keys.size() < part->keys) keys.push_back(StandIn(*part, keys.size()));
  return keys;
}

void SeenRanges::Clamp(Batch& batch) const {
  const Matrix<float> numbers = batch.host_numbers();
  const KeyBatch keys = batch.host_keys();
  for (int example = 0; example < batch.examples(); ++example) {
    float* const row = numbers.Row(example);
    for (int i = 0; i < numbers.columns; ++i) {
      if (row[i] >= lows_[i] && row[i] <= highs_[i]) continue;
      const Range limits = LimitsOf(i);
      if (std::isinf(limits.low)) continue;
      row[i] = std::clamp(row[i], limits.low, limits.high);
      const ColumnFeature& column = *numbers_[i];
      if (column.table < 0) continue;
      uint64_t& bin = batch.mutable_host_keys()[keys.BagOf(example, column.table).begin];
      if (bin != 0 && bin != kNoKey) bin = BinOfScaled(column, row[i]);
    }
    for (const TimePart& part : time_parts_) {
      uint64_t& key = batch.mutable_host_keys()[keys.BagOf(example, part.feature).begin];
      key = StandIn(part, key);
    }
    for (int feature = keys.single_tables; feature < keys.single_tables + weighted_features_; ++feature) {
      const Range limits = OfWeights(feature);
      const Bag bag = keys.BagOf(example, feature);
      for (uint32_t i = bag.begin; i < bag.end; ++i)
        batch.set_bag_weight(i, std::clamp(keys.WeightOf(i), limits.low, limits.high));
    }
  }
  const Range label = OfLabel();
  batch.LimitPredictions(label.low, label.high);
}

}  // namespace tessera::engine
