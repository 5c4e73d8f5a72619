#include "engine/features/feature_encoder.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <climits>
#include <map>

#include "engine/base/text.h"
#include "engine/data/column_index.h"
#include "engine/features/feature_type.h"
#include "engine/features/id_writer.h"
#include "engine/features/number_marks.h"

namespace tessera::engine {
namespace {

// Where a layout has each column; -1 for one that is not read.
struct Binding {
  Notation notation;
  Notation plain_notation;  // For text that is plainly spelled.
  int label = -1;
  int weight = -1;
  std::vector<BoundColumn> columns;
  std::vector<int> kept;
  // Between them, these two encode the columns.
  std::vector<GroupEncoder> groups;
  std::vector<BoundColumn> ungrouped;
};

class FeatureEncoder final : public RowEncoder {
 public:
  FeatureEncoder(const FeatureSchema& schema, std::vector<Binding> bindings, const EncoderOptions& options)
      : schema_(schema), bindings_(std::move(bindings)), format_(RowFormatOf(schema, options)) {
    for (const std::string& name : schema.label.classes) class_numbers_.emplace(name, class_numbers_.size());
    for (size_t i = 0; i < letter_classes_.size(); ++i)
      letter_classes_[i] = ClassOf(std::string(1, static_cast<char>(i)));
  }

  const RowFormat& format() const override { return format_; }

  std::optional<RowFault> Encode(int layout, Cells cells, CellSource source, EncodedRow& row) const override {
    const Binding& binding = bindings_[layout];
    row = {.weight = 1};
    if (auto fault = EncodeLabel(binding, cells, row)) return fault;
    if (auto fault = EncodeColumns(binding, cells, source, row)) return fault;
    for (const CrossFeature& cross : schema_.crosses) {
      IdWriter ids({format_, row}, cross.keys, cross.table);
      Combine({binding, cells, cross, ids}, 0, 0, 1);
      if (auto cause = ids.Close()) return RowFault{-1, *std::move(cause)};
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

  std::vector<CellHash> HashesOf(int layout) const override {
    const Binding& binding = bindings_[layout];
    std::vector<CellHash> hashes;
    for (const BoundColumn& column : binding.columns) {
      hashes.resize(std::max<size_t>(hashes.size(), column.cell + 1));
      if (std::ranges::count(binding.kept, column.cell) == 0) hashes[column.cell] = column.feature->hash();
    }
    return hashes;
  }

 private:
  [[gnu::always_inline]] std::optional<float> ClassOf(std::string_view cell) const {
    const LabelSpec& label = schema_.label;
    if (cell.size() == 1 && letter_classes_[static_cast<uint8_t>(cell[0])])
      return letter_classes_[static_cast<uint8_t>(cell[0])];
    if (const auto found = class_numbers_.find(cell); found != class_numbers_.end()) return found->second;
    if (std::find(label.negative.begin(), label.negative.end(), cell) != label.negative.end()) return 0;
    if (std::find(label.positive.begin(), label.positive.end(), cell) != label.positive.end()) return 1;
    return std::nullopt;
  }

  [[gnu::noinline]] std::optional<float> ClassOfOtherSpelling(const Binding& binding, Cell cell) const {
    const std::string text = cell.ToString();
    if (const std::optional<float> found = ClassOf(text)) return found;
    if (const std::optional<float> found = ClassOf(NormalizeLabel(text))) return found;
    return ClassOf(binding.notation.CategoryOf(cell).ToString());
  }

  [[gnu::always_inline]] std::optional<RowFault> EncodeLabel(const Binding& binding, Cells cells,
                                                             EncodedRow& row) const {
    if (binding.label < 0) return std::nullopt;
    const LabelSpec& label = schema_.label;
    const Cell cell = cells[binding.label];
    double value = 0;
    if (label.has_rates) {
      if (ParseAmount(cell, binding.notation.delimiter, value) != NumberKind::kNumber || value < 0 ||
          value > 1)
        return RowFault{binding.label, "the label " + Quote(cell.ToString()) + " is not a rate from 0 to 1"};
      row.label = static_cast<float>(value);
    } else if (label.is_class) {
      std::optional<float> found = cell.is_text() ? ClassOf(cell.text()) : std::nullopt;
      if (cell.kind() == Cell::Kind::kInteger && static_cast<uint64_t>(cell.integer()) < 10)
        found = letter_classes_['0' + cell.integer()];
      if (!found) [[unlikely]]
        found = ClassOfOtherSpelling(binding, cell);
      if (!found && !label.classes.empty()) {
        return RowFault{
            binding.label,
            absl::StrFormat(
                "the label %s is none of the %d classes (%s); list them all with `label.classes=a,b,c`",
                Quote(cell.ToString()), label.classes.size(), QuoteSome(label.classes))};
      }
      if (!found) {
        return RowFault{
            binding.label,
            absl::StrFormat("the label %s is neither positive (%s) nor negative (%s); "
                            "`label.positive` and `label.negative` add spellings",
                            Quote(cell.ToString()), QuoteSome(label.positive), QuoteSome(label.negative))};
      }
      row.label = *found;
    } else if (ParseAmount(cell, binding.notation.delimiter, value) == NumberKind::kNumber &&
               std::abs(value) <= FLT_MAX) {
      row.label = static_cast<float>((value - label.mean) / label.stddev);
    } else {
      return RowFault{binding.label, "the label " + Quote(cell.ToString()) + " is not a number"};
    }
    if (binding.weight < 0) return std::nullopt;
    if (ParseAmount(cells[binding.weight], binding.notation.delimiter, value) != NumberKind::kNumber ||
        value < 0 || value / label.weight_scale > FLT_MAX) {
      return RowFault{binding.weight,
                      "the weight " + Quote(cells[binding.weight].ToString()) + " is not a number from 0 up"};
    }
    row.weight = static_cast<float>(value / label.weight_scale);
    return std::nullopt;
  }

  // Of several faults, that of the first column.
  [[gnu::always_inline]] std::optional<RowFault> EncodeColumns(const Binding& binding, Cells cells,
                                                               CellSource source, EncodedRow& row) const {
    const RowWriter writer{format_, row};
    int first_bad = INT_MAX;
    for (const GroupEncoder& group : binding.groups)
      first_bad = std::min(first_bad, group(cells, source, writer));
    for (const BoundColumn& column : binding.ungrouped) {
      if (column.index > first_bad) break;
      if (auto cause = column.feature->Encode(
              cells[column.cell], source.is_plain ? binding.plain_notation : binding.notation, writer))
        return RowFault{column.cell, *std::move(cause)};
    }
    if (first_bad == INT_MAX) return std::nullopt;
    const BoundColumn& bad = binding.columns[first_bad];  // By itself, it says why.
    return RowFault{bad.cell, bad.feature->Encode(cells[bad.cell], binding.notation, writer).value_or("")};
  }

  struct Crossing {
    const Binding& binding;
    Cells cells;
    const CrossFeature& cross;
    IdWriter& ids;
  };

  // Adds each combination of `hash` with the values of the members from `next` on. Returns whether they fit.
  static bool Combine(const Crossing& at, size_t next, uint64_t hash, float weight) {
    if (next == at.cross.members.size()) return at.ids.Add(at.cross.keys.IdOfHash(hash), weight);
    const CrossFeature::Member member = at.cross.members[next];
    const BoundColumn& column = at.binding.columns[member.column];
    return column.feature->Cross(at.cells[column.cell], at.binding.notation, member.part,
                                 [&](uint64_t value, float factor) {
                                   return Combine(at, next + 1, KeyedRandom(hash, value),
                                                  std::clamp(weight * factor, -FLT_MAX, FLT_MAX));
                                 });
  }

  [[gnu::always_inline]] void Finish(const Binding& binding, Cells cells, EncodedRow& row) const {
    format_.SettleBagWeights(row);
    char* const note = format_.Note(row);
    char* end = note;
    for (const size_t index : binding.kept) end = (index < cells.size() ? cells[index] : Cell()).Pack(end);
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

absl::StatusOr<Binding> Bind(const FeatureSchema& schema, const TextFiles& files, int layout,
                             const EncoderOptions& options) {
  ColumnIndex index(files, layout);
  const Layout& own = files.layouts[layout];
  Binding binding{{own.dialect.delimiter, schema.multi_separator}};
  binding.notation.has_decimal_commas &= !own.is_raw;
  binding.notation.folds = schema.folds_spellings;
  (binding.plain_notation = binding.notation).is_plain = true;
  if (options.labels != EncoderOptions::Labels::kNone) {
    TESSERA_ASSIGN_OR_RETURN(binding.label, index.Find(schema.label.column));
    const std::string& weight = schema.label.weight_column;
    if (!weight.empty() && (options.labels == EncoderOptions::Labels::kTraining || index.Has(weight))) {
      TESSERA_ASSIGN_OR_RETURN(binding.weight, index.Find(weight));
    }
  }
  for (const auto& column : schema.InputColumns()) {
    TESSERA_ASSIGN_OR_RETURN(const int cell, index.Find(column->name));
    binding.columns.push_back({column.get(), static_cast<int>(binding.columns.size()), cell});
    const ColumnKind kind = own.KindOf(cell);
    const char* const types =
        kind == ColumnKind::kList && !column->type->takes_lists ? "lists, so its type must be MULTI, VECTOR"
        : kind == ColumnKind::kWeighted && !column->is_weighted
            ? "ids with values, so its type must be WEIGHTED"
        : kind == ColumnKind::kVector && !column->is_weighted && column->type->type != pb::Column::VECTOR
            ? "vectors, so its type must be VECTOR, WEIGHTED"
            : nullptr;
    if (types != nullptr)
      return BadData("%s: the column %s holds %s or IGNORE", files.FirstFileOf(layout).path,
                     Quote(column->name), types);
  }
  binding.ungrouped = binding.columns;
  for (const FeatureType* type : FeatureTypes()) {
    if (type->group == nullptr) continue;
    const size_t before = binding.ungrouped.size();
    GroupEncoder group = type->group(binding.ungrouped, binding.notation, RowFormatOf(schema));
    if (binding.ungrouped.size() < before) binding.groups.push_back(std::move(group));
  }
  ColumnIndex kept_index(files, layout);  // Its names are the first file's, not the job's.
  for (const std::string& name : options.kept_columns) {
    TESSERA_ASSIGN_OR_RETURN(binding.kept.emplace_back(), kept_index.Find(name));
  }
  return binding;
}

}  // namespace

RowFormat RowFormatOf(const FeatureSchema& schema, const EncoderOptions& options) {
  const int bags = schema.SparseFeatureCount() - schema.single_tables;
  const size_t kept = options.kept_columns.size();
  return {.single_tables = schema.single_tables,
          .numbers = schema.numbers,
          .bag_tables = bags,
          .max_bag_keys = bags > 0 ? schema.max_ids_per_row : 0,
          .max_note_bytes =
              static_cast<uint32_t>(kept > 0 ? 2 * options.max_row_bytes + kept * Cell::kPackingBytes : 0),
          .has_bag_weights = bags > 0 && schema.HasWeightedBags()};
}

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
