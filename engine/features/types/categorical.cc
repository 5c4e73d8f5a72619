// CATEGORICAL: one category in each cell.
#include <climits>
#include <nlohmann/json.hpp>

#include "engine/features/categories.h"
#include "engine/features/id_writer.h"
#include "engine/features/integer_codes.h"
#include "engine/features/short_hashes.h"

namespace tessera::engine {
namespace {

// Whether all categories are booleans or missing, and how they are spelled.
struct Booleans {
  enum Family : uint8_t { kDigits = 1, kTrueFalse = 2, kYesNo = 4 };

  BooleanSpelling words = BooleanSpelling::kNone;
  unsigned families = 0;
  bool has_others = false;

  // F, N, T and Y may be four codes.
  BooleanSpelling Spelling() const {
    if (has_others || (words == BooleanSpelling::kNone && !std::has_single_bit(families)))
      return BooleanSpelling::kNone;
    return words != BooleanSpelling::kNone ? words
           : families == kDigits           ? BooleanSpelling::kDigits
                                           : BooleanSpelling::kLowerCase;
  }
};

void Observe(Cell cell, const Notation& notation, ColumnSample& sample) {
  ObserveCategory(cell = notation.CategoryOf(cell), sample);
  auto& seen = sample.Own<Booleans>();
  double unused = 0;
  const NumberKind kind = seen.has_others ? NumberKind::kMissing : ParseNumber(cell, ',', unused);
  if (kind == NumberKind::kMissing) return;
  seen.has_others = !BooleanOf(cell, notation.folds);
  if (const BooleanSpelling spelling = BooleanSpellingOf(cell); spelling != BooleanSpelling::kNone) {
    seen.words = seen.words == BooleanSpelling::kNone ? spelling : std::min(seen.words, spelling);
  } else if (!seen.has_others) {
    seen.families |= kind == NumberKind::kNumber              ? Booleans::kDigits
                     : cell.text().find_first_of("tfTF") == 0 ? Booleans::kTrueFalse
                                                              : Booleans::kYesNo;
  }
}

absl::StatusOr<bool> NamesTheRows(ColumnSample& sample, std::span<const HashedRow> rows,
                                  double rows_in_files) {
  std::vector<uint64_t> hashes(sample.hashes().begin(), sample.hashes().end());
  std::ranges::sort(hashes);
  const auto distinct = static_cast<double>(std::ranges::unique(hashes).begin() - hashes.begin());
  return IsNearlyUnique(static_cast<double>(rows.size()), distinct, rows_in_files);
}

void Infer(ColumnSample& sample, SampleTotals& totals) {
  const BooleanSpelling spelling = sample.Own<Booleans>().Spelling();
  if (spelling != BooleanSpelling::kNone && !sample.column->has_boolean_spelling())
    sample.column->set_boolean_spelling(static_cast<pb::Column::BooleanSpelling>(spelling));
  InferCategories(sample, 0, totals);
}

class Categorical final : public CategoryFeature {
 public:
  Categorical(const pb::Column& column, const pb::FeatureDefaults& defaults)
      : CategoryFeature(column, defaults),
        booleans_(
            static_cast<BooleanSpelling>(column.has_boolean_spelling() ? column.boolean_spelling() : 0)),
        folds_(defaults.fold_spellings()) {}

  bool respells() const { return booleans_ != BooleanSpelling::kNone; }
  bool folds() const { return folds_; }

  std::optional<std::string> Encode(Cell cell, const Notation& notation, RowWriter row) const override {
    const Cell value = ValueOf(cell, notation);
    const uint64_t id = IdOf(value);
    if (id == kNoKey && !value.empty()) return BadId(cell);
    IdWriter ids(row, keys, table);
    // In a shared table it is a bag, of one or none.
    if (id != kNoKey || table < row.format.single_tables) ids.Add(id);
    return ids.Close();
  }

  bool Cross(Cell cell, const Notation& notation, int /*part*/, CrossedValue use) const override {
    return use(CrossedValueOf(ValueOf(cell, notation)), 1);
  }

  CellHash hash() const override {
    if (!is_hashed || respells() || keys.kind == KeyScheme::Kind::kExact) return nullptr;
    return folds_ ? [](Cell cell) { return HashInline(MayFold(cell) ? FoldSpelling(cell) : cell); }
                  : HashCategory;
  }

  void Export(Json& json) const override {
    CategoryFeature::Export(json);
    if (!respells()) return;
    for (const bool value : {false, true}) json["booleans"].push_back(Spell(value, booleans_));
  }

 private:
  Cell ValueOf(Cell cell, const Notation& notation) const {
    cell = notation.CategoryOf(cell);
    if (!respells() ||
        (booleans_ == BooleanSpelling::kDigits && cell.text_size() == 1 && cell.text()[0] <= '9'))
      return cell;
    const std::optional<bool> value = BooleanOf(cell, folds_);
    return value ? Spell(*value, booleans_) : cell;
  }

  BooleanSpelling booleans_;
  bool folds_;
};

// Those that take their cells as they are, into one table.
struct PlainGroup {
  struct Column {
    int cell;
    int table;
    uint64_t buckets;
    const Vocabulary* vocabulary;
  };

  [[gnu::flatten]] int operator()(Cells cells, CellSource source, RowWriter row) const {
    if (source.is_plain || !folds)
      return Encode(row.keys(), source.text, [&](int cell) { return cells[cell]; });
    return Encode(row.keys(), {},
                  [&](int cell) { return MayFold(cells[cell]) ? FoldSpelling(cells[cell]) : cells[cell]; });
  }

  // Calls use(column, hash). Unless `text` is empty, the cells lie in it.
  template <typename CellAt, typename Use>
  static void Hash(std::span<const Column> columns, std::string_view text, const CellAt& cell_at,
                   const Use& use) {
    constexpr size_t kGroup = 8 * kShortTextsAtOnce;
    std::array<uint64_t, kGroup + kShortTextsAtOnce> bytes;
    std::array<uint64_t, kGroup + kShortTextsAtOnce> lengths;
    std::array<uint64_t, kGroup> hashes;
    while (!text.empty() && columns.size() >= kShortTextsAtOnce / 2) {
      const size_t count = std::min(kGroup, columns.size());
      for (size_t i = 0; i < count; ++i) LoadShortText(cell_at(columns[i].cell), text, bytes[i], lengths[i]);
      std::fill_n(&bytes[count], kShortTextsAtOnce, 0);
      std::fill_n(&lengths[count], kShortTextsAtOnce, 0);
      if (HashShortTexts(bytes.data(), lengths.data(),
                         RoundUp<int>(static_cast<int>(count), kShortTextsAtOnce), hashes.data())) {
        for (size_t i = 0; i < count; ++i) {
          if (hashes[i] == 0) hashes[i] = HashInline(cell_at(columns[i].cell));
        }
      }
      for (size_t i = 0; i < count; ++i) use(columns[i], hashes[i]);
      columns = columns.subspan(count);
    }
    for (const Column& column : columns) use(column, HashInline(cell_at(column.cell)));
  }

  template <typename CellAt>
  int Encode(uint64_t* keys, std::string_view text, const CellAt& cell_at) const {
    Hash(hashed_columns, text, cell_at, [keys](const Column& column, uint64_t hash) {
      keys[column.table] = BucketOf(hash, column.buckets);
    });
    // Vocabularies are mostly out of cache, so all are asked for before any is read.
    Hash(known_columns, text, cell_at, [keys](const Column& column, uint64_t hash) {
      column.vocabulary->Prefetch(keys[column.table] = hash);
    });
    for (const Column& column : known_columns)
      keys[column.table] = PlainIdOf(keys[column.table], column.vocabulary, column.buckets);
    for (const Column& column : exact_columns) keys[column.table] = ExactKeyInline(cell_at(column.cell));
    return INT_MAX;
  }

  bool folds = false;
  std::vector<Column> hashed_columns;
  std::vector<Column> known_columns;
  std::vector<Column> exact_columns;
};

GroupEncoder Group(std::vector<BoundColumn>& columns, const Notation& notation, const RowFormat& format) {
  PlainGroup group{notation.folds};
  std::erase_if(columns, [&](const BoundColumn& column) {
    const auto* own = dynamic_cast<const Categorical*>(column.feature);
    if (own == nullptr || !own->is_hashed || own->respells() || notation.has_decimal_commas ||
        own->table < 0 || own->table >= format.single_tables)
      return false;
    const bool is_exact = own->keys.kind == KeyScheme::Kind::kExact;
    if (!is_exact && own->keys.kind != KeyScheme::Kind::kPlain) return false;
    (is_exact               ? group.exact_columns
     : own->keys.vocabulary ? group.known_columns
                            : group.hashed_columns)
        .push_back({column.cell, own->table, own->keys.size, own->keys.vocabulary.get()});
    return true;
  });
  return group;
}

bool IsMissing(const ColumnFeature& feature, Cell cell, RowWriter /*row*/) {
  return IsNull(cell.bytes()) && static_cast<const Categorical&>(feature).folds();
}

}  // namespace

extern const FeatureType kCategoricalType = {.type = pb::Column::CATEGORICAL,
                                             .public_type = ColumnType::kCategory,
                                             .has_categories = true,
                                             .observe = Observe,
                                             .reconsider = NamesTheRows,
                                             .infer = Infer,
                                             .describe = DescribeCategories,
                                             .create = CreateCategories<Categorical>,
                                             .group = Group,
                                             .is_missing = IsMissing};

}  // namespace tessera::engine
