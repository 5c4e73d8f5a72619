#include "engine/features/feature_encoder.h"

#include <algorithm>
#include <cfloat>

#include "engine/base/text.h"
#include "engine/data/column_index.h"
#include "engine/features/cell.h"
#include "engine/features/csv_output.h"
#include "kernels/sparse_operands.h"

namespace tessera {
namespace {

using Cells = std::span<const std::string_view>;
using Kind = ColumnFeature::Kind;

// Where a layout has each column; -1 for one that is not read.
struct Binding {
  char delimiter = ',';
  int label = -1;
  int weight = -1;
  std::vector<int> columns;
  std::vector<int> kept;
};

// Bin 0 is for missing cells. Without a branch on the value, which could not be predicted.
uint64_t BinOf(const std::vector<double>& boundaries, double value) {
  if (boundaries.empty()) return 1;
  size_t first = 0;
  for (size_t count = boundaries.size(); count > 1; count -= count / 2) {
    first += static_cast<size_t>(boundaries[first + count / 2] <= value) * (count / 2);
  }
  return 1 + first + static_cast<size_t>(boundaries[first] <= value);
}

// The key of a value that is there; kNoKey if it is no valid id.
uint64_t CategoryKey(const ColumnFeature& column, std::string_view value) {
  if (column.kind == Kind::kHashed) return BucketOf(HashCategory(value), column.rows);
  const uint64_t id = ParseId(value).value_or(kNoKey);
  return id < column.rows ? id : kNoKey;
}

RowFault BadId(const ColumnFeature& column, int cell, std::string_view value) {
  return {cell,
          absl::StrFormat("%s is not an id from 0 to %d (identity_rows)", Quote(value), column.rows - 1)};
}

class FeatureEncoder final : public RowEncoder {
 public:
  FeatureEncoder(const FeatureSchema& schema, std::vector<Binding> bindings, const EncoderOptions& options)
      : schema_(schema), bindings_(std::move(bindings)) {
    format_.single_tables = schema.single_tables;
    format_.numbers = schema.numbers;
    format_.bag_tables = static_cast<int>(schema.tables.size()) - schema.single_tables;
    format_.max_bag_keys = format_.bag_tables > 0 ? schema.max_ids_per_row : 0;
    if (!options.kept_columns.empty()) {
      format_.max_note_bytes =
          CsvCellBytes(options.max_row_bytes) + options.kept_columns.size() * CsvCellBytes(0);
    }
  }

  const RowFormat& format() const override { return format_; }

  std::optional<RowFault> Encode(int layout, Cells cells, EncodedRow& row) const override {
    const Binding& binding = bindings_[layout];
    row = {.weight = 1};
    if (auto fault = EncodeLabel(binding, cells, row)) return fault;
    if (auto fault = EncodeColumns(binding, cells, row)) return fault;
    for (const CrossFeature& cross : schema_.crosses) {
      if (auto fault = EncodeCross(binding, cells, cross, row)) return fault;
    }
    Finish(binding, cells, row);
    return std::nullopt;
  }

  void EncodeBad(int layout, Cells cells, EncodedRow& row) const override {
    row = {.is_bad = true};
    std::fill_n(RowFormat::SingleKeys(row), format_.single_tables, kNoKey);
    std::fill_n(format_.Numbers(row), format_.numbers, 0.0F);
    std::fill_n(format_.BagSizes(row), format_.bag_tables, 0);
    Finish(bindings_[layout], cells, row);
  }

 private:
  std::optional<float> ClassOf(std::string_view cell) const {
    const LabelSpec& label = schema_.label;
    if (std::find(label.negative.begin(), label.negative.end(), cell) != label.negative.end()) return 0;
    if (std::find(label.positive.begin(), label.positive.end(), cell) != label.positive.end()) return 1;
    return std::nullopt;
  }

  std::optional<RowFault> EncodeLabel(const Binding& binding, Cells cells, EncodedRow& row) const {
    if (binding.label < 0) return std::nullopt;
    const LabelSpec& label = schema_.label;
    const std::string_view cell = cells[binding.label];
    double value = 0;
    if (label.is_class) {
      std::optional<float> found = ClassOf(cell);
      if (!found) found = ClassOf(NormalizeLabel(cell));
      if (!found) {
        return RowFault{binding.label,
                        absl::StrFormat("the label %s is neither positive (%s) nor negative (%s); "
                                        "--positive-label and --negative-label add spellings",
                                        Quote(cell), QuoteSome(label.positive), QuoteSome(label.negative))};
      }
      row.label = *found;
    } else if (ParseNumber(cell, binding.delimiter, value) == NumberKind::kNumber &&
               std::abs(value) <= FLT_MAX) {
      row.label = static_cast<float>((value - label.mean) / label.stddev);
    } else {
      return RowFault{binding.label, "the label " + Quote(cell) + " is not a number"};
    }
    if (binding.weight < 0) return std::nullopt;
    if (ParseNumber(cells[binding.weight], binding.delimiter, value) != NumberKind::kNumber || value < 0 ||
        value > FLT_MAX) {
      return RowFault{binding.weight,
                      "the weight " + Quote(cells[binding.weight]) + " is not a number from 0 up"};
    }
    row.weight = static_cast<float>(value);
    return std::nullopt;
  }

  std::optional<RowFault> EncodeColumns(const Binding& binding, Cells cells, EncodedRow& row) const {
    uint64_t* keys = RowFormat::SingleKeys(row);
    float* numbers = format_.Numbers(row);
    const int* position = binding.columns.data();
    for (const ColumnFeature& column : schema_.columns) {
      const int index = *position++;
      const std::string_view cell = cells[index];
      if (column.kind == Kind::kNumber) {
        double value = 0;
        const NumberKind kind = ParseNumber(cell, binding.delimiter, value);
        if (kind == NumberKind::kInvalid) {
          return RowFault{index,
                          Quote(cell) + " is not a finite number (--categorical reads a column as text)"};
        }
        numbers[column.number] =
            kind == NumberKind::kNumber ? column.scale.Apply(value) : column.scaled_missing;
        if (column.table >= 0) {
          keys[column.table] = kind == NumberKind::kNumber ? BinOf(column.bin_boundaries, value) : 0;
        }
      } else if (column.is_bag) {
        if (auto fault = EncodeBag(column, index, cell, row)) return fault;
      } else {
        const uint64_t key = CategoryKey(column, cell);
        if (key == kNoKey && !cell.empty()) return BadId(column, index, cell);
        if (column.table >= 0) keys[column.table] = key;
      }
    }
    return std::nullopt;
  }

  RowFault TooManyIds(int cell) const {
    return {cell,
            absl::StrFormat("the row's bags hold over %d ids (input.max_ids_per_row)", format_.max_bag_keys)};
  }

  std::optional<RowFault> EncodeBag(const ColumnFeature& column, int index, std::string_view cell,
                                    EncodedRow& row) const {
    uint64_t* keys = format_.BagKeys(row);
    uint32_t count = row.bag_keys;
    std::optional<RowFault> fault;
    ForEachBagValue(cell, schema_.multi_separator, [&](std::string_view value) {
      const uint64_t key = CategoryKey(column, value);
      if (key == kNoKey) {
        fault = BadId(column, index, value);
      } else if (column.table >= 0 && count == format_.max_bag_keys) {
        fault = TooManyIds(index);
      } else if (column.table >= 0) {
        keys[count++] = key;
      }
      return !fault;
    });
    if (column.table >= 0) format_.BagSizes(row)[column.table - format_.single_tables] = count - row.bag_keys;
    row.bag_keys = count;
    return fault;
  }

  // Calls `use` with the hash of each combination of the values of `columns`, which are known to be valid.
  template <typename Use>
  bool Combine(const Binding& binding, Cells cells, std::span<const int> columns, uint64_t hash,
               const Use& use) const {
    if (columns.empty()) return use(hash);
    const ColumnFeature& column = schema_.columns[columns.front()];
    const std::string_view cell = cells[binding.columns[columns.front()]];
    const auto extend = [&](uint64_t value) {
      return Combine(binding, cells, columns.subspan(1), KeyedRandom(hash, value), use);
    };
    const auto extend_category = [&](std::string_view value) {
      return extend(column.kind == Kind::kHashed ? HashCategory(value) : CategoryKey(column, value));
    };
    if (column.is_bag) return ForEachBagValue(cell, schema_.multi_separator, extend_category);
    if (column.kind != Kind::kNumber) return extend_category(cell);
    double value = 0;
    const bool present = ParseNumber(cell, binding.delimiter, value) == NumberKind::kNumber;
    return extend(present ? BinOf(column.bin_boundaries, value) : 0);
  }

  std::optional<RowFault> EncodeCross(const Binding& binding, Cells cells, const CrossFeature& cross,
                                      EncodedRow& row) const {
    const uint32_t before = row.bag_keys;
    const bool fits = Combine(binding, cells, cross.columns, 0, [&](uint64_t hash) {
      if (cross.is_bag && row.bag_keys == format_.max_bag_keys) return false;
      (cross.is_bag ? format_.BagKeys(row)[row.bag_keys++] : RowFormat::SingleKeys(row)[cross.table]) =
          BucketOf(hash, cross.rows);
      return true;
    });
    if (!fits) return TooManyIds(-1);
    if (cross.is_bag) format_.BagSizes(row)[cross.table - format_.single_tables] = row.bag_keys - before;
    return std::nullopt;
  }

  void Finish(const Binding& binding, Cells cells, EncodedRow& row) const {
    char* const note = format_.Note(row);
    char* end = note;
    for (const size_t index : binding.kept) end = WriteCsvCell(index < cells.size() ? cells[index] : "", end);
    row.note_bytes = static_cast<uint32_t>(end - note);
    row.bytes = static_cast<uint32_t>(format_.Bytes(row.bag_keys, row.note_bytes));
  }

  const FeatureSchema& schema_;
  std::vector<Binding> bindings_;
  RowFormat format_;
};

absl::StatusOr<Binding> Bind(const FeatureSchema& schema, const TextFiles& files, int layout,
                             const EncoderOptions& options) {
  const ColumnIndex index(files, layout);
  Binding binding{.delimiter = files.layouts[layout].dialect.delimiter};
  if (options.labels != EncoderOptions::Labels::kNone) {
    TESSERA_ASSIGN_OR_RETURN(binding.label, index.Find(schema.label.column));
    const std::string& weight = schema.label.weight_column;
    if (!weight.empty() && (options.labels == EncoderOptions::Labels::kTraining || index.Has(weight))) {
      TESSERA_ASSIGN_OR_RETURN(binding.weight, index.Find(weight));
    }
  }
  for (const ColumnFeature& column : schema.columns) {
    TESSERA_ASSIGN_OR_RETURN(binding.columns.emplace_back(), index.Find(column.name));
  }
  for (const std::string& name : options.kept_columns) {
    TESSERA_ASSIGN_OR_RETURN(binding.kept.emplace_back(), index.Find(name));
  }
  return binding;
}

}  // namespace

absl::StatusOr<std::unique_ptr<RowEncoder>> CreateFeatureEncoder(const FeatureSchema& schema,
                                                                 const TextFiles& files,
                                                                 const EncoderOptions& options) {
  std::vector<Binding> bindings;
  for (int layout = 0; layout < std::ssize(files.layouts); ++layout) {
    TESSERA_ASSIGN_OR_RETURN(bindings.emplace_back(), Bind(schema, files, layout, options));
  }
  return std::make_unique<FeatureEncoder>(schema, std::move(bindings), options);
}

}  // namespace tessera
