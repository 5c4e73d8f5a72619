// VECTOR: so many numbers in each cell, such as another model's embedding. Each is scaled by itself.
#include <nlohmann/json.hpp>

#include "engine/base/text.h"
#include "engine/features/derived_numbers.h"
#include "engine/features/feature_type.h"
#include "engine/features/list_text.h"

namespace tessera::engine {
namespace {

class VectorClues final : public TypeClues {
 public:
  bool Add(const SampledCell& cell) override {
    bool has_fraction = false;
    bool is_small = true;
    const bool may_be_one =
        cell.kind == NumberKind::kInvalid || cell.text == "[]" || cell.cell.kind() == Cell::Kind::kList;
    const std::optional<size_t> size =
        !may_be_one ? std::nullopt : ForEachVectorEntry(cell.cell, [&](size_t /*index*/, double value) {
          has_fraction |= std::isfinite(value) && value != std::trunc(value);
          is_small &= !(std::abs(value) > 1);
        });
    if (size == 0) return true;
    // A majority vote, so that a first cell that is cut short decides nothing.
    if (size && lead_ == 0) size_ = *size;
    if (size) lead_ += *size == size_ ? 1 : -1;
    if (size != size_) return !AreMany(++misfits_, fitting_);
    ++fitting_;
    with_fractions_ += has_fraction || IsSparseVector(cell.cell) ? 1 : 0;
    are_small_ &= is_small;
    return true;
  }

  // Whole numbers are ids, unless they are flags.
  bool Suggests(const pb::Column& /*column*/, int64_t /*cells*/) const override {
    return size_ >= 2 && size_ <= kMostVectorSize && AreSlips(misfits_, fitting_) &&
           (10 * with_fractions_ >= fitting_ || (are_small_ && size_ > 2));
  }

  absl::Status Settle(const pb::FeatureDefaults& /*defaults*/, pb::Column& column) const override {
    if (column.has_vector_size()) return absl::OkStatus();
    if (size_ == 0)
      return BadData(
          "column %s is a VECTOR, but no cell of the sample is a list of numbers; give its vector_size",
          Quote(column.name()));
    if (size_ > kMostVectorSize) {
      return BadData(
          "column %s has vectors of %d numbers, and the limit is %d; the type WEIGHTED takes sparse ones of "
          "any size",
          Quote(column.name()), size_, kMostVectorSize);
    }
    column.set_vector_size(static_cast<int>(size_));
    return absl::OkStatus();
  }

 private:
  size_t size_ = 0;
  int64_t lead_ = 0;
  int64_t fitting_ = 0;
  int64_t misfits_ = 0;
  int64_t with_fractions_ = 0;
  bool are_small_ = true;
};

// Calls use(index, value) for the entries of a cell, some of them twice. Returns whether it has `size` of
// them, or none.
template <typename Use>
bool ReadVector(Cell cell, size_t size, const Use& use) {
  const double unlisted = IsSparseVector(cell) ? 0 : NAN;
  const bool is_missing = SaysMissing(cell);
  for (size_t i = 0; (is_missing || unlisted == 0) && i < size; ++i) use(i, unlisted);
  const std::optional<size_t> found =
      is_missing ? size : ForEachVectorEntry(cell, [&](size_t index, double value) {
        if (index < size) use(index, value);
      });
  for (size_t i = 0; found == 0 && i < size; ++i) use(i, NAN);
  return found == size || found == 0;
}

struct Entries {
  std::vector<double> last;
  std::vector<RunningMoments> moments;
};

void Observe(Cell cell, const Notation& /*notation*/, ColumnSample& sample) {
  auto& [last, moments] = sample.Own<Entries>();
  last.resize(sample.column->vector_size());
  moments.resize(last.size());
  sample.further_bytes = last.size() * (sizeof(double) + sizeof(RunningMoments));
  if (!ReadVector(cell, last.size(), [&values = last](size_t index, double value) { values[index] = value; }))
    return;
  for (size_t i = 0; i < last.size(); ++i) {
    if (!std::isnan(last[i])) moments[i].Add(last[i]);
  }
}

void Infer(ColumnSample& sample, SampleTotals& totals) {
  pb::Column& column = *sample.column;
  std::vector<RunningMoments>& moments = sample.Own<Entries>().moments;
  moments.resize(column.vector_size());
  totals.inputs_per_row += column.vector_size();
  if (!column.numbers().empty()) return;
  for (const RunningMoments& entry : moments) {
    pb::Column::Number& number = *column.add_numbers();
    // Scaling would blow a rare flag up.
    const double stddev = entry.are_flags ? 1 : std::sqrt(entry.Variance());
    number.set_id(std::to_string(column.numbers_size() - 1));
    number.set_mean(entry.are_flags || !std::isfinite(entry.mean) ? 0 : entry.mean);
    number.set_stddev(std::isnormal(stddev) ? stddev : 1);
  }
}

std::string Describe(const pb::Column& column, const pb::FeatureDefaults& /*defaults*/) {
  return absl::StrFormat("%d numbers", column.vector_size());
}

class Vector final : public ColumnFeature {
 public:
  std::optional<std::string> Encode(Cell cell, const Notation& /*notation*/, RowWriter row) const override {
    const bool fits = ReadVector(cell, derived.size(), [&](size_t index, double value) {
      derived[index]->SetNumber(std::isnan(value) ? std::nullopt : std::optional(value), row);
    });
    if (fits) return std::nullopt;
    if (IsCutShort(cell)) return Quote(cell.text()) + kCutShort;
    return absl::StrFormat("%s is not a vector of %d numbers", Quote(cell.ToString(',')), derived.size());
  }

  // The schema refuses such a cross.
  bool Cross(Cell /*cell*/, const Notation& /*notation*/, int /*part*/, CrossedValue /*use*/) const override {
    return true;
  }

  void Export(Json& json) const override {
    json["type"] = "vector";
    json["size"] = derived.size();
  }
};

absl::StatusOr<std::shared_ptr<ColumnFeature>> Create(const pb::Column& column,
                                                      const pb::FeatureDefaults& /*defaults*/,
                                                      const IpRangeTables& /*ranges*/) {
  if (column.numbers_size() != column.vector_size()) {
    return BadJob("column %s: vector_size is %d, but it has %d numbers; leave those out",
                  Quote(column.name()), column.vector_size(), column.numbers_size());
  }
  return std::make_shared<Vector>();
}

bool IsMissing(const ColumnFeature& /*feature*/, Cell cell, RowWriter /*row*/) {
  return SaysMissing(cell) || cell.bytes() == "[]";
}

}  // namespace

extern const FeatureType kVectorType = {.type = pb::Column::VECTOR,
                                        .public_type = ColumnType::kVector,
                                        .takes_lists = true,
                                        .clues = CreateClues<VectorClues>,
                                        .observe = Observe,
                                        .infer = Infer,
                                        .describe = Describe,
                                        .create = Create,
                                        .derive = DerivePlainNumbers,
                                        .is_missing = IsMissing};

}  // namespace tessera::engine
