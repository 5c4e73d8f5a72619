// MULTI: a bag of categories, as a list or as text with a separator.
#include "engine/base/text.h"
#include "engine/features/categories.h"
#include "engine/features/id_writer.h"

namespace tessera::engine {
namespace {

struct Fractions {
  double count = 0;
};

bool Suggests(std::string_view cell, char separator) {
  return cell.find(separator) != std::string_view::npos;
}

void Observe(Cell cell, const Notation& notation, ColumnSample& sample) {
  double& fractions = sample.Own<Fractions>().count;
  ForEachBagValue(cell, notation.multi_separator, [&](Cell value) {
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
                         "a vector, give each entry a column of its own",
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
    IdWriter ids(row, keys, table);
    std::optional<std::string> fault;
    ForEachBagValue(cell, notation.multi_separator, [&](Cell value) __attribute__((always_inline)) {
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
    return ForEachBagValue(cell, notation.multi_separator,
                           [&](Cell value) { return use(CrossedValueOf(value), 1); });
  }
};

}  // namespace

extern const FeatureType kMultiType = {.type = pb::Column::MULTI,
                                       .public_type = ColumnType::kBag,
                                       .has_categories = true,
                                       .is_bag = true,
                                       .takes_lists = true,
                                       .least_percent = 2,
                                       .suggests = Suggests,
                                       .observe = Observe,
                                       .infer = Infer,
                                       .describe = DescribeCategories,
                                       .create = CreateCategories<Multi>};

}  // namespace tessera::engine
