// MULTI: a bag of categories, as a list, or as text with separators or brackets.
#include "engine/base/text.h"
#include "engine/features/categories.h"
#include "engine/features/id_writer.h"
#include "engine/features/list_text.h"

namespace tessera::engine {
namespace {

struct Fractions {
  double count = 0;
};

class ListClues final : public TypeClues {
 public:
  bool Add(const SampledCell& cell) override {
    ++cells_;
    if (cell.kind == NumberKind::kNumber && cell.cell.kind() != Cell::Kind::kList) return true;
    if (cell.cell.kind() == Cell::Kind::kList || IsPrintedList(cell.text)) return ++printed_, true;
    // Enough bars leave nothing to find out.
    if (with_bars_ > 256 && 2 * with_bars_ > cells_) return ++with_bars_, true;
    const auto has = [&](char c) { return cell.text.find(c) != std::string_view::npos; };
    with_bars_ += has(cell.notation.multi_separator) ? 1 : 0;
    for (size_t i = 0; i < kSeparators.size(); ++i) {
      if (!has(kSeparators[i]) || !splits_[i].AddCell(cell.text)) continue;
      ForEachBagValue(cell.text, kSeparators[i], [&](Cell part) {
        splits_[i].AddPart(HashBytes(part.text()));
        if (kSeparators[i] == ' ')
          words_like_ids_ += part.text().find_first_of("0123456789_") != std::string_view::npos ? 1 : -1;
        return true;
      });
    }
    return true;
  }

  bool Suggests(const pb::Column& /*column*/, int64_t cells) const override {
    // Prose has a bar now and then.
    const bool is_prose =
        splits_[2].parts_in_a_cell() > 4 && 2 * splits_[2].cells() > cells && 3 * with_bars_ < cells;
    return (printed_ > 0 && 10 * printed_ >= 9 * cells) ||
           (with_bars_ > 0 && 50 * with_bars_ >= cells && !is_prose) || Separator(cells) != 0;
  }

  absl::Status Settle(const pb::FeatureDefaults& /*defaults*/, pb::Column& column) const override {
    if (column.has_list_separator() || with_bars_ > 0) return absl::OkStatus();
    char separator = Separator(cells_);
    // The job says that these are bags.
    for (size_t i = 0; separator == 0 && i < kSeparators.size(); ++i) {
      if (kSeparators[i] == ' ' ? splits_[i].PartsRecur() : 4 * splits_[i].cells() > cells_)
        separator = kSeparators[i];
    }
    if (separator != 0) column.set_list_separator(std::string(1, separator));
    return absl::OkStatus();
  }

 private:
  static constexpr std::array kSeparators = {';', ',', ' '};

  // Words between spaces are TEXT, unless they are ids.
  char Separator(int64_t cells) const {
    for (size_t i = 0; i < kSeparators.size(); ++i) {
      const bool is_common = 10 * splits_[i].cells() >= cells && 2 * splits_[i].cells() >= splits_[2].cells();
      if (is_common && splits_[i].PartsRecur() && (kSeparators[i] != ' ' || words_like_ids_ > 0))
        return kSeparators[i];
    }
    return 0;
  }

  int64_t cells_ = 0;
  int64_t printed_ = 0;
  int64_t with_bars_ = 0;
  std::array<Recurrence, kSeparators.size()> splits_;
  int64_t words_like_ids_ = 0;  // Less the others.
};

void Observe(Cell cell, const Notation& notation, ColumnSample& sample) {
  double& fractions = sample.Own<Fractions>().count;
  ForEachListValue(cell, notation, SeparatorOf(*sample.column), [&](Cell value) {
    double number = 0;
    fractions +=
        ParseNumber(value, ',', number) == NumberKind::kNumber && number != std::trunc(number) ? 1 : 0;
    ObserveCategory(value, sample);
    return true;
  });
}

void Infer(ColumnSample& sample, SampleTotals& totals) {
  if (2 * sample.Own<Fractions>().count > sample.bag_ids) {
    totals.warnings.push_back(
        {"vector_as_categories",
         absl::StrFormat("column %s holds lists of fractions, each of which is read as a category; if it is "
                         "a vector, give it to `columns.type=VECTOR`",
                         Quote(sample.column->name()))});
  }
  InferCategories(sample, sample.bag_ids, totals);
}

class Multi final : public CategoryFeature {
 public:
  Multi(const pb::Column& column, const pb::FeatureDefaults& defaults) : CategoryFeature(column, defaults) {
    positions = std::max(1, column.positions());
  }

  std::optional<std::string> Encode(Cell cell, const Notation& notation, RowWriter row) const override {
    if (notation.folds && IsCutShort(cell)) return Quote(cell.text()) + kCutShort;
    IdWriter ids(row, keys, table);
    std::optional<std::string> fault;
    ForEachListValue(cell, notation, separator(), [&](Cell value) __attribute__((always_inline)) {
      const uint64_t id = IdOf(value);
      if (id == kNoKey) fault = BadId(value);
      return id != kNoKey && ids.Add(id);
    });
    if (!fault) fault = ids.Close();
    if (fault || positions == 1 || table < 0) return fault;
    // The keys are in order already, so only the sizes of the bags change.
    auto* const sizes = row.format.BagSizes(row.row) + (table - row.format.single_tables);
    for (int i = positions - 1; i > 0; --i) {
      sizes[i] = sizes[0] > 0 ? 1 : 0;
      sizes[0] -= sizes[i];
    }
    return std::nullopt;
  }

  bool Cross(Cell cell, const Notation& notation, int /*part*/, CrossedValue use) const override {
    return ForEachListValue(cell, notation, separator(),
                            [&](Cell value) { return use(CrossedValueOf(value), 1); });
  }
};

}  // namespace

extern const FeatureType kMultiType = {.type = pb::Column::MULTI,
                                       .public_type = ColumnType::kBag,
                                       .has_categories = true,
                                       .is_bag = true,
                                       .takes_lists = true,
                                       .clues = CreateClues<ListClues>,
                                       .observe = Observe,
                                       .infer = Infer,
                                       .describe = DescribeCategories,
                                       .create = CreateCategories<Multi>,
                                       .is_missing = IsEmptyBag};

}  // namespace tessera::engine
