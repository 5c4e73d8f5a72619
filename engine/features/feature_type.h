// What the engine asks of a type of column. Each type is one file in types/.
#pragma once

#include <functional>

#include "engine/base/status.h"
#include "engine/features/column_sample.h"
#include "engine/features/schema.h"
#include "engine/features/type_clues.h"
#include "tessera/model.h"

namespace tessera::engine {

struct BoundColumn {
  const ColumnFeature* feature;
  int index;  // In the schema.
  int cell;   // In a row.
};

// Encodes several columns of a row in one loop, with the arguments of RowEncoder::Encode. Returns the index
// of the first whose cell is bad, or INT_MAX.
using GroupEncoder = std::function<int(Cells cells, CellSource source, RowWriter row)>;

// Goes through the sample, showing the cells of these columns. Returns how many rows it has.
using SamplePass = absl::FunctionRef<absl::StatusOr<double>(
    std::span<const std::string> columns, absl::FunctionRef<void(Cells, const Notation&)> visit)>;

// The functions are in the order in which a job calls them. All but observe, infer, describe, create and
// is_missing may be left out.
struct FeatureType {
  pb::Column::Type type;
  ColumnType public_type;
  bool has_categories = false;  // Its values are looked up as Column.encoding says.
  bool is_bag = false;
  bool takes_lists = false;

  // A column without a type gets this one if they suggest it.
  std::unique_ptr<TypeClues> (*clues)() = nullptr;
  // Looks at all columns of the type together.
  absl::Status (*survey)(std::span<ColumnSample* const> samples, const pb::FeatureDefaults& defaults,
                         SamplePass pass) = nullptr;
  void (*observe)(Cell cell, const Notation& notation, ColumnSample& sample) = nullptr;
  // For a column of which the job gives only the name: it may change the type. Returns whether the column
  // only names the rows.
  absl::StatusOr<bool> (*reconsider)(ColumnSample& sample, std::span<const HashedRow> rows,
                                     double rows_in_files) = nullptr;
  // Fills in the settings that the column leaves open. They are saved with the model.
  void (*infer)(ColumnSample& sample, SampleTotals& totals) = nullptr;
  // Those settings, for the job's notes.
  std::string (*describe)(const pb::Column& column, const pb::FeatureDefaults& defaults) = nullptr;

  absl::StatusOr<std::shared_ptr<ColumnFeature>> (*create)(const pb::Column& column,
                                                           const pb::FeatureDefaults& defaults,
                                                           const IpRangeTables& ranges) = nullptr;
  // NUMERIC columns that its cells fill, named "column/part". They become ColumnFeature::derived.
  std::vector<pb::Column> (*derive)(const pb::Column& column) = nullptr;
  // Takes from `columns` those that it can encode faster together.
  GroupEncoder (*group)(std::vector<BoundColumn>& columns, const Notation& notation,
                        const RowFormat& format) = nullptr;
  // Whether a good cell that is not empty stands for no value. `row` is its example, encoded.
  bool (*is_missing)(const ColumnFeature& feature, Cell cell, RowWriter row) = nullptr;
};

template <typename Clues>
std::unique_ptr<TypeClues> CreateClues() {
  return std::make_unique<Clues>();
}

// Of two that a column's cells suggest, the earlier wins.
std::span<const FeatureType* const> FeatureTypes();
// An ignored column, or one without a type, has no traits and no functions.
const FeatureType& TypeOf(const pb::Column& column);

// Whether a cell is empty, or is a usual way of saying so, such as NA.
inline bool SaysMissing(Cell cell) {
  double unused = 0;
  return cell.text_size() < 5 && ParseNumber(cell, ',', unused) == NumberKind::kMissing;
}

inline bool IsBag(const pb::Column& column) { return TypeOf(column).is_bag; }
inline bool HasCategories(const pb::Column& column) { return TypeOf(column).has_categories; }

}  // namespace tessera::engine
