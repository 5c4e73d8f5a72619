#include "engine/features/feature_encoder.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <map>

#include "engine/base/text.h"
#include "engine/data/column_index.h"
#include "engine/features/cell.h"
#include "engine/features/csv_output.h"
#include "engine/features/number_encoder.h"
#include "kernels/sparse_operands.h"

namespace tessera::engine {
namespace {

using Cells = std::span<const std::string_view>;
using Kind = ColumnFeature::Kind;

// Where a layout has each column; -1 for one that is not read.
struct Binding {
  char delimiter = ',';
  int label = -1;
  int weight = -1;
  bool has_decimal_commas = false;  // In categories.
  std::vector<int> columns;
  std::vector<int> kept;
  std::vector<char> list_separators;  // For each of the layout's columns: that of its list, or 0.

  // The schema's columns, by what encodes them.
  struct PlainCategory {
    int cell;
    int table;
    uint64_t buckets;
    const Vocabulary* vocabulary;
  };
  NumberEncoder numbers;
  std::vector<PlainCategory> plain_categories;
  std::vector<int> other_columns;
};

std::string_view CategoryText(const Binding& binding, const ColumnFeature& column, std::string_view cell) {
  if (binding.has_decimal_commas) [[unlikely]] {
    cell = WithoutZeroFractionAfterComma(cell);
  }
  return column.boolean_spelling == BooleanSpelling::kNone ? cell : Respell(cell, column.boolean_spelling);
}

// Calls `use` with each id of a weighted bag and its weight, until it returns false. Returns the item at
// which it stopped, for that reason or because the item is malformed; or else an empty one.
// The weights that are numbers go to `use_number` instead, with their columns.
template <typename Use, typename UseNumber>
std::string_view ForEachWeightedId(const Binding& binding, const ColumnFeature& column, std::string_view cell,
                                   const Use& use, const UseNumber& use_number) {
  while (!cell.empty()) {
    const std::string_view item = TakeWord(cell);
    const std::optional<WeightedId> parsed = ParseWeightedId(item, binding.delimiter);
    if (!parsed) return item;
    if (column.number_ids != nullptr && parsed->weight != 0) {
      if (const uint64_t number = column.number_ids->NumberOf(HashCategory(parsed->id));
          number < column.number_ids->size()) {
        use_number(column.first_number_column + number, parsed->weight);
        continue;
      }
    }
    const auto weight = static_cast<float>(column.scale.log ? SignedLog(parsed->weight) : parsed->weight);
    if (weight != 0 && !use(parsed->id, weight)) return item;
  }
  return {};
}

[[gnu::noinline]] uint64_t HashLong(std::string_view bytes) { return HashBytes(bytes); }

// HashCategory, with the hash's code for short values inline, which is most of them.
[[gnu::always_inline, gnu::flatten]] inline uint64_t HashInline(std::string_view value) {
  constexpr size_t kShort = 16;
  value = WithoutZeroFraction(value);
  return value.size() <= kShort ? XXH3_64bits(value.data(), value.size()) : HashLong(value);
}

[[gnu::flatten]] void EncodePlainCategories(const Binding& binding, Cells cells, uint64_t* keys) {
  for (const Binding::PlainCategory category : binding.plain_categories)
    keys[category.table] = PlainIdOf(HashInline(cells[category.cell]), category.vocabulary, category.buckets);
}

// The id of a value that is there; kNoKey if it has none.
[[gnu::always_inline]] inline uint64_t CategoryId(const ColumnFeature& column, std::string_view value) {
  if (column.kind == Kind::kHashed) {
    return column.keys.kind == KeyScheme::Kind::kExact ? ExactKey(value)
                                                       : column.keys.IdOfHash(HashInline(value));
  }
  const uint64_t id = ParseId(value).value_or(kNoKey);
  return id < column.keys.size ? id : kNoKey;
}

RowFault BadId(const ColumnFeature& column, int cell, std::string_view value) {
  return {cell, absl::StrFormat("%s is not an id from 0 to %d (identity_rows)", Quote(value),
                                column.keys.size - 1)};
}

// Writes a key for each of the scheme's tables.
[[gnu::always_inline]] inline void SpreadId(const KeyScheme& scheme, uint64_t id, uint64_t* keys) {
  keys[0] = id;
  if (scheme.tables == 1) [[likely]] {
    return;
  }
  for (int table = 0; table < scheme.tables; ++table)
    keys[table] = id == kNoKey ? id : scheme.KeyOf(id, table);
}

// The same for each part of an address. Returns false for a malformed one.
bool EncodeAddress(const ColumnFeature& column, std::string_view cell, uint64_t* keys) {
  const std::optional<IpAddress> address = ParseIpAddress(cell);
  for (size_t i = 0; column.table >= 0 && i < column.address_parts.size(); ++i) {
    keys[column.table + i] = address ? column.address_parts[i].KeyOf(*address) : kNoKey;
  }
  return address || cell.empty();
}

// Calls `use` with what an address adds to a cross, until it returns false. Returns whether none did.
template <typename Use>
bool ForEachAddressValue(const ColumnFeature& column, int part, std::string_view cell, const Use& use) {
  const std::optional<IpAddress> address = ParseIpAddress(cell);
  if (part >= 0) return use(address ? column.address_parts[part].ValueOf(*address) : kNoKey);
  for (size_t i = 0; address && i < column.address_parts.size(); ++i) {
    const uint64_t value = column.address_parts[i].ValueOf(*address);
    if (value != kNoKey && !use(KeyedRandom(i, value))) return false;
  }
  return true;
}

class FeatureEncoder final : public RowEncoder {
 public:
  FeatureEncoder(const FeatureSchema& schema, std::vector<Binding> bindings, const EncoderOptions& options)
      : schema_(schema), bindings_(std::move(bindings)) {
    for (const std::string& name : schema.label.classes) class_numbers_.emplace(name, class_numbers_.size());
    for (size_t i = 0; i < letter_classes_.size(); ++i)
      letter_classes_[i] = ClassOf(std::string(1, static_cast<char>(i)));
    format_.single_tables = schema.single_tables;
    format_.numbers = schema.numbers;
    format_.bag_tables = schema.SparseFeatureCount() - schema.single_tables;
    format_.max_bag_keys = format_.bag_tables > 0 ? schema.max_ids_per_row : 0;
    format_.has_bag_weights =
        format_.bag_tables > 0 && std::any_of(schema.columns.begin(), schema.columns.end(),
                                              [](const ColumnFeature& column) { return column.is_weighted; });
    if (!options.kept_columns.empty()) {
      format_.max_note_bytes =
          CsvCellBytes(options.max_row_bytes) + options.kept_columns.size() * CsvCellBytes(0);
    }
  }

  const RowFormat& format() const override { return format_; }

  std::optional<RowFault> Encode(int layout, Cells cells, std::string_view text,
                                 EncodedRow& row) const override {
    const Binding& binding = bindings_[layout];
    row = {.weight = 1};
    if (auto fault = EncodeLabel(binding, cells, row)) return fault;
    if (auto fault = EncodeColumns(binding, cells, text, row)) return fault;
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
    if (cell.size() == 1 && letter_classes_[static_cast<uint8_t>(cell[0])])
      return letter_classes_[static_cast<uint8_t>(cell[0])];
    if (const auto found = class_numbers_.find(cell); found != class_numbers_.end()) return found->second;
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
      if (!found && binding.has_decimal_commas) found = ClassOf(WithoutZeroFractionAfterComma(cell));
      if (!found && !label.classes.empty()) {
        return RowFault{
            binding.label,
            absl::StrFormat(
                "the label %s is none of the %d classes (%s); list them all with `label.classes=a,b,c`",
                Quote(cell), label.classes.size(), QuoteSome(label.classes))};
      }
      if (!found) {
        return RowFault{binding.label,
                        absl::StrFormat("the label %s is neither positive (%s) nor negative (%s); "
                                        "`label.positive` and `label.negative` add spellings",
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
        value / label.weight_scale > FLT_MAX) {
      return RowFault{binding.weight,
                      "the weight " + Quote(cells[binding.weight]) + " is not a number from 0 up"};
    }
    row.weight = static_cast<float>(value / label.weight_scale);
    return std::nullopt;
  }

  // Of several faults, that of the first column.
  std::optional<RowFault> EncodeColumns(const Binding& binding, Cells cells, std::string_view text,
                                        EncodedRow& row) const {
    uint64_t* keys = RowFormat::SingleKeys(row);
    const std::optional<int> bad_number = binding.numbers.Encode(cells, text, format_.Numbers(row), keys);
    EncodePlainCategories(binding, cells, keys);
    for (const int other : binding.other_columns) {
      if (bad_number && other > *bad_number) break;
      const ColumnFeature& column = schema_.columns[other];
      const int index = binding.columns[other];
      const std::string_view cell = cells[index];
      if (column.is_bag) {
        if (auto fault = EncodeBag(binding, column, index, cell, row)) return fault;
      } else if (column.kind == Kind::kAddress) {
        if (!EncodeAddress(column, cell, keys)) {
          return RowFault{
              index,
              Quote(cell) + " is not an IP address (`columns.type=CATEGORICAL` reads a column as text)"};
        }
      } else {
        const uint64_t id = CategoryId(column, CategoryText(binding, column, cell));
        if (id == kNoKey && !cell.empty()) return BadId(column, index, cell);
        if (column.table >= format_.single_tables) [[unlikely]] {
          if (!AddBagOfOne(column, id, row)) return TooManyIds(index);
        } else if (column.table >= 0) {
          SpreadId(column.keys, id, keys + column.table);
        }
      }
    }
    if (!bad_number) return std::nullopt;
    const int index = binding.columns[*bad_number];
    return RowFault{index, Quote(cells[index]) +
                               " is not a finite number (`columns.type=CATEGORICAL` reads a column as text)"};
  }

  RowFault TooManyIds(int cell) const {
    return {cell,
            absl::StrFormat("the row's bags hold over %d ids (input.max_ids_per_row)", format_.max_bag_keys)};
  }

  // Turns the `count` ids behind the row's bags into a bag for each of the scheme's tables, if there is room.
  bool CloseBags(const KeyScheme& scheme, int first_table, uint32_t count, EncodedRow& row) const {
    if (row.bag_keys + uint64_t{count} * scheme.tables > format_.max_bag_keys) return false;
    uint64_t* ids = format_.BagKeys(row) + row.bag_keys;
    for (int table = scheme.tables - 1; scheme.tables > 1 && table >= 0; --table) {
      for (uint32_t i = 0; i < count; ++i) ids[table * count + i] = scheme.KeyOf(ids[i], table);
    }
    for (int table = 1; format_.has_bag_weights && table < scheme.tables; ++table) {
      float* weights = format_.DraftBagWeights(row) + row.bag_keys;
      std::copy_n(weights, count, weights + size_t{count} * table);
    }
    std::fill_n(format_.BagSizes(row) + first_table - format_.single_tables, scheme.tables, count);
    row.bag_keys += count * scheme.tables;
    return true;
  }

  // A shared table takes only bags. Returns whether there is room.
  bool AddBagOfOne(const ColumnFeature& column, uint64_t id, EncodedRow& row) const {
    if (id == kNoKey) return CloseBags(column.keys, column.table, 0, row);
    if (row.bag_keys == format_.max_bag_keys) return false;
    format_.BagKeys(row)[row.bag_keys] = id;
    if (format_.has_bag_weights) format_.DraftBagWeights(row)[row.bag_keys] = 1;
    return CloseBags(column.keys, column.table, 1, row);
  }

  char SeparatorOf(const Binding& binding, int index) const {
    return binding.list_separators[index] != 0 ? binding.list_separators[index] : schema_.multi_separator;
  }

  std::optional<RowFault> EncodeBag(const Binding& binding, const ColumnFeature& column, int index,
                                    std::string_view cell, EncodedRow& row) const {
    uint64_t* keys = format_.BagKeys(row);
    float* weights = format_.has_bag_weights ? format_.DraftBagWeights(row) : nullptr;
    uint32_t count = row.bag_keys;
    std::optional<RowFault> fault;
    const auto add = [&](std::string_view value, float weight = 1) {
      const uint64_t key = CategoryId(column, value);
      if (key == kNoKey) {
        fault = BadId(column, index, value);
      } else if (column.table >= 0 && count == format_.max_bag_keys) {
        fault = TooManyIds(index);
      } else if (column.table >= 0) {
        if (weights != nullptr) weights[count] = weight;
        keys[count++] = key;
      }
      return !fault;
    };
    const auto set_number = [&](size_t own, std::optional<double> value) {
      const ColumnFeature& number = schema_.columns[own];
      format_.Numbers(row)[number.number] = value ? number.scale.Apply(*value) : number.scaled_missing;
      if (number.table >= 0)
        RowFormat::SingleKeys(row)[number.table] = value ? BinOf(number.bin_boundaries, *value) : 0;
    };
    for (size_t i = 0; column.number_ids != nullptr && i < column.number_ids->size(); ++i)
      set_number(column.first_number_column + i, std::nullopt);
    if (!column.is_weighted) {
      ForEachBagValue(cell, SeparatorOf(binding, index), add);
    } else if (const std::string_view item = ForEachWeightedId(binding, column, cell, add, set_number);
               !item.empty() && !fault) {
      fault = {index, Quote(item) + " is not an id, a colon and a finite number"};
    }
    if (fault || column.table < 0 || CloseBags(column.keys, column.table, count - row.bag_keys, row))
      return fault;
    return TooManyIds(index);
  }

  // Calls `use` with the hash and the weight of each combination of the values of `members`, which are known
  // to be valid.
  template <typename Use>
  bool Combine(const Binding& binding, Cells cells, std::span<const CrossFeature::Member> members,
               uint64_t hash, float weight, const Use& use) const {
    if (members.empty()) return use(hash, weight);
    const ColumnFeature& column = schema_.columns[members.front().column];
    const int index = binding.columns[members.front().column];
    const std::string_view cell = cells[index];
    const auto extend = [&](uint64_t value, float factor = 1) {
      return Combine(binding, cells, members.subspan(1), KeyedRandom(hash, value),
                     std::clamp(weight * factor, -FLT_MAX, FLT_MAX), use);
    };
    const auto extend_category = [&](std::string_view value, float factor = 1) {
      return extend(column.kind == Kind::kHashed ? HashCategory(value) : CategoryId(column, value), factor);
    };
    if (column.is_weighted)
      return ForEachWeightedId(binding, column, cell, extend_category, [](size_t, double) {}).empty();
    if (column.is_bag) return ForEachBagValue(cell, SeparatorOf(binding, index), extend_category);
    if (column.kind == Kind::kAddress)
      return ForEachAddressValue(column, members.front().address_part, cell, extend);
    if (column.kind != Kind::kNumber) return extend_category(CategoryText(binding, column, cell));
    double value = 0;
    const bool present = ParseMeasure(cell, binding.delimiter, value) == NumberKind::kNumber;
    return extend(present ? BinOf(column.bin_boundaries, value) : 0);
  }

  std::optional<RowFault> EncodeCross(const Binding& binding, Cells cells, const CrossFeature& cross,
                                      EncodedRow& row) const {
    uint32_t count = 0;
    const bool fits = Combine(binding, cells, cross.members, 0, 1, [&](uint64_t hash, float weight) {
      const uint64_t id = cross.keys.IdOfHash(hash);
      if (!cross.is_bag) {
        SpreadId(cross.keys, id, RowFormat::SingleKeys(row) + cross.table);
      } else if (row.bag_keys + count < format_.max_bag_keys) {
        if (format_.has_bag_weights) format_.DraftBagWeights(row)[row.bag_keys + count] = weight;
        format_.BagKeys(row)[row.bag_keys + count++] = id;
      } else {
        return false;
      }
      return true;
    });
    if (fits && (!cross.is_bag || CloseBags(cross.keys, cross.table, count, row))) return std::nullopt;
    return TooManyIds(-1);
  }

  void Finish(const Binding& binding, Cells cells, EncodedRow& row) const {
    format_.SettleBagWeights(row);
    char* const note = format_.Note(row);
    char* end = note;
    for (const size_t index : binding.kept) {
      end = WriteCsvCell(index < cells.size() ? cells[index] : "", end,
                         {binding.list_separators[index], schema_.multi_separator});
    }
    row.note_bytes = static_cast<uint32_t>(end - note);
    row.bytes = static_cast<uint32_t>(format_.Bytes(row.bag_keys, row.note_bytes));
  }

  const FeatureSchema& schema_;
  std::vector<Binding> bindings_;
  std::map<std::string_view, float> class_numbers_;
  // Of labels of one byte, so that finding one takes no branch on it.
  std::array<std::optional<float>, 256> letter_classes_;
  RowFormat format_;
};

void SortColumns(const FeatureSchema& schema, Binding& binding) {
  binding.numbers = NumberEncoder(schema.InputColumns(), binding.columns, binding.delimiter);
  for (int i = 0; i < std::ssize(schema.InputColumns()); ++i) {
    const ColumnFeature& column = schema.columns[i];
    const bool is_as_written =
        !binding.has_decimal_commas && column.boolean_spelling == BooleanSpelling::kNone;
    const bool has_one_key = column.keys.kind == KeyScheme::Kind::kPlain && column.table >= 0 &&
                             column.table < schema.single_tables;
    if (column.kind == Kind::kHashed && is_as_written && has_one_key) {
      binding.plain_categories.push_back(
          {binding.columns[i], column.table, column.keys.size, column.keys.vocabulary.get()});
    } else if (column.kind != Kind::kNumber) {
      binding.other_columns.push_back(i);
    }
  }
}

absl::StatusOr<Binding> Bind(const FeatureSchema& schema, const TextFiles& files, int layout,
                             const EncoderOptions& options) {
  ColumnIndex index(files, layout);
  const Layout& own = files.layouts[layout];
  Binding binding{.delimiter = own.dialect.delimiter,
                  .has_decimal_commas = !own.is_raw && own.dialect.delimiter == ';'};
  for (size_t i = 0; i < own.columns.size(); ++i) binding.list_separators.push_back(own.ListSeparatorOf(i));
  if (options.labels != EncoderOptions::Labels::kNone) {
    TESSERA_ASSIGN_OR_RETURN(binding.label, index.Find(schema.label.column));
    const std::string& weight = schema.label.weight_column;
    if (!weight.empty() && (options.labels == EncoderOptions::Labels::kTraining || index.Has(weight))) {
      TESSERA_ASSIGN_OR_RETURN(binding.weight, index.Find(weight));
    }
  }
  for (const ColumnFeature& column : schema.InputColumns()) {
    TESSERA_ASSIGN_OR_RETURN(binding.columns.emplace_back(), index.Find(column.name));
    const ColumnKind kind = own.KindOf(binding.columns.back());
    const bool is_multi = column.is_bag && !column.is_weighted;
    if ((kind == ColumnKind::kList && !is_multi) || (kind == ColumnKind::kWeighted && !column.is_weighted)) {
      return BadData("%s: the column %s holds %s, so its type must be %s or IGNORE",
                     files.FirstFileOf(layout).path, Quote(column.name),
                     kind == ColumnKind::kList ? "lists" : "ids with values",
                     kind == ColumnKind::kList ? "MULTI" : "WEIGHTED");
    }
  }
  SortColumns(schema, binding);
  ColumnIndex kept_index(files, layout);  // Its names are the first file's, not the job's.
  for (const std::string& name : options.kept_columns) {
    TESSERA_ASSIGN_OR_RETURN(binding.kept.emplace_back(), kept_index.Find(name));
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

}  // namespace tessera::engine
