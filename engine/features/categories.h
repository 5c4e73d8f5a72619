// What crosses and the types whose values are categories have in common.
#pragma once

#include <cmath>

#include "engine/features/feature_type.h"

namespace tessera::engine {

// These four take a column or a cross.

template <typename Settings>
uint64_t BucketsOf(const Settings& own, const pb::FeatureDefaults& defaults) {
  return own.has_hash_buckets() ? own.hash_buckets() : defaults.hash_buckets();
}

template <typename Settings>
pb::Pooling PoolingOf(const Settings& own, const pb::FeatureDefaults& defaults) {
  return own.has_pooling() ? own.pooling() : defaults.pooling();
}

template <typename Settings>
int TablesOfEncoding(const Settings& own) {
  if (own.encoding() == pb::MULTI_HASH) return own.hashes();
  return own.encoding() == pb::QUOTIENT_REMAINDER ? 2 : 1;
}

template <typename Settings>
KeyScheme KeySchemeOf(const Settings& own, uint64_t ids) {
  using Kind = KeyScheme::Kind;
  if (own.encoding() == pb::EXACT) return {Kind::kExact, static_cast<uint64_t>(own.capacity())};
  if (own.encoding() == pb::MULTI_HASH) return {Kind::kMultiHash, ids, 1, own.hashes()};
  if (own.encoding() == pb::QUOTIENT_REMAINDER) {
    const auto root = static_cast<uint64_t>(std::ceil(std::sqrt(std::max(1.0, static_cast<double>(ids)))));
    return {Kind::kQuotientRemainder, ids, own.has_remainder_rows() ? own.remainder_rows() : root, 2};
  }
  KeyScheme plain{Kind::kPlain, ids};
  if (std::optional<Vocabulary> known = Vocabulary::FromText(own.vocabulary()); known && known->size() > 0)
    plain.vocabulary = std::make_shared<Vocabulary>(*std::move(known));
  return plain;
}

// Adds its fields to an export's settings.
void ExportKeyScheme(const KeyScheme& keys, Json& json);

// Of a bag; 0 if it has none of its own.
inline char SeparatorOf(const pb::Column& column) {
  return column.list_separator().empty() ? '\0' : column.list_separator()[0];
}

class CategoryFeature : public ColumnFeature {
 public:
  CategoryFeature(const pb::Column& column, const pb::FeatureDefaults& defaults);
  void Export(Json& json) const override;

 protected:
  char separator() const { return separator_; }
  // kNoKey if it has none.
  [[gnu::always_inline]] uint64_t IdOf(Cell value) const {
    if (is_hashed)
      return keys.kind == KeyScheme::Kind::kExact ? ExactKeyInline(value) : keys.IdOfHash(HashInline(value));
    const uint64_t id = ParseId(value).value_or(kNoKey);
    return id < keys.size ? id : kNoKey;
  }
  // A cross takes the whole value, whatever the encoding.
  uint64_t CrossedValueOf(Cell value) const { return is_hashed ? HashCategory(value) : IdOf(value); }
  std::string BadId(Cell value) const;

 private:
  char separator_;
};

// FeatureType::create for a subclass.
template <typename Feature>
absl::StatusOr<std::shared_ptr<ColumnFeature>> CreateCategories(const pb::Column& column,
                                                                const pb::FeatureDefaults& defaults,
                                                                const IpRangeTables& /*ranges*/) {
  return std::make_shared<Feature>(column, defaults);
}

// FeatureType::is_missing for a type of bags.
bool IsEmptyBag(const ColumnFeature& feature, Cell cell, RowWriter row);

// Keeps a hash for each run of equal values.
void ObserveCategory(Cell value, ColumnSample& sample);
// `weights` is the sum of those of a bag's ids.
void InferCategories(ColumnSample& sample, double weights, SampleTotals& totals);
std::string DescribeCategories(const pb::Column& column, const pb::FeatureDefaults& defaults);

}  // namespace tessera::engine
