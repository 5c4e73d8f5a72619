// WEIGHTED: a bag written "id:weight id:weight ...". The weights of some ids are numbers of their own.
#include <cfloat>

#include "engine/base/text.h"
#include "engine/features/categories.h"
#include "engine/features/id_writer.h"

namespace tessera::engine {
namespace {

// Calls use(id, weight) for each item whose weight is neither 0 nor missing, until it returns false. An id
// ends at the last colon. Returns the first item that lacks an id, or a weight that a float can hold.
template <typename Use>
std::optional<std::string> ForEachItem(Cell cell, char delimiter, const Use& use) {
  std::optional<std::string> malformed;
  Digits digits;
  for (std::string_view rest = cell.Text(digits); !rest.empty();) {
    const std::string_view item = TakeWord(rest);
    const size_t colon = item.rfind(':');
    double weight = 0;
    const bool has_both = colon != 0 && colon != std::string_view::npos && colon + 1 != item.size();
    const NumberKind kind =
        has_both ? ParseNumber(item.substr(colon + 1), delimiter, weight) : NumberKind::kInvalid;
    if (kind == NumberKind::kNumber && std::abs(weight) <= FLT_MAX) {
      if (weight != 0 && !use(item.substr(0, colon), weight)) break;
    } else if ((kind == NumberKind::kInvalid || kind == NumberKind::kNumber) && !item.empty() && !malformed) {
      malformed = item;
    }
  }
  return malformed;
}

struct Weights {
  double count = 0;
  double mean = 0;
  double squares = 0;  // Of their distances from the mean.
  double largest = 0;  // In size.

  void Add(double weight) {
    const double distance = weight - mean;
    mean += distance / ++count;
    squares += distance * (weight - mean);
    largest = std::max(largest, std::abs(weight));
  }
  // A weight only scales its id's row. That learns well from shares and small counts, but not from a year,
  // nor from anything far larger or smaller than 1.
  bool NeedScaling() const { return largest > 10 || largest < 0.01 || VaryLittle(); }
  bool VaryLittle() const { return squares > 0 && std::abs(mean) > 4 * std::sqrt(squares / count); }
};

// Chooses the ids whose weights become numbers.
absl::Status ChooseNumbers(std::span<pb::Column* const> columns, SamplePass pass) {
  std::vector<std::string> names;
  for (const pb::Column* column : columns) names.push_back(column->name());
  std::vector<std::map<std::string, Weights, std::less<>>> ids(columns.size());
  size_t free_ids = 1 << 14;  // Common ids come early.
  const auto note = [&](Cells cells, const Notation& notation) {
    for (size_t i = 0; i < ids.size(); ++i) {
      ForEachItem(cells[i], notation.delimiter, [&](std::string_view id, double weight) {
        id = WithoutZeroFraction(id);
        if (const auto found = ids[i].find(id); found != ids[i].end()) {
          found->second.Add(weight);
        } else if (weight != 1 && free_ids > 0) {
          --free_ids;
          ids[i][std::string(id)].Add(weight);
        }
        return true;
      });
    }
  };
  TESSERA_ASSIGN_OR_RETURN(const double rows, pass(names, note));

  // Each costs every row a number and a bin. So a rare one stays in its bag, unless nothing could be learned
  // of it there.
  std::vector<std::tuple<double, size_t, std::string>> chosen;
  for (size_t i = 0; i < ids.size(); ++i) {
    for (const auto& [id, weights] : ids[i]) {
      const bool is_common = weights.count >= 0.02 * rows;
      if (weights.count >= (is_common ? 10 : 30) &&
          (is_common ? weights.NeedScaling() : weights.VaryLittle() && weights.largest > 10))
        chosen.emplace_back(-weights.count, i, id);
    }
  }
  std::ranges::sort(chosen);
  // Those that most rows have cost no more as numbers than as ids.
  const size_t dense =
      std::ranges::count_if(chosen, [&](const auto& each) { return -std::get<0>(each) > rows / 2; });
  chosen.resize(std::min(chosen.size(), std::clamp<size_t>(dense, 512, 4096)));
  for (const auto& [count, column, id] : chosen) columns[column]->add_numbers()->set_id(id);
  return absl::OkStatus();
}

struct Seen {
  // Of the sizes of the weights that stay in the bag.
  double largest = 0;
  double sum = 0;
  double sum_of_logs = 0;
  std::map<std::string, std::vector<double>, std::less<>> numbers;  // Some weights of each of Column.numbers.
  size_t most_weights = 0;
};

absl::Status Survey(std::span<ColumnSample* const> samples, SamplePass pass) {
  std::vector<pb::Column*> open;
  for (const ColumnSample* sample : samples) {
    // A cross would lose those ids.
    if (!sample->column->has_transform() && sample->column->numbers().empty() && !sample->is_crossed)
      open.push_back(sample->column);
  }
  if (!open.empty()) TESSERA_RETURN_IF_ERROR(ChooseNumbers(open, pass));
  size_t ids = 0;
  for (ColumnSample* sample : samples) {
    for (const pb::Column::Number& number : sample->column->numbers())
      sample->Own<Seen>().numbers[std::string(WithoutZeroFraction(number.id()))];
    ids += sample->Own<Seen>().numbers.size();
  }
  for (ColumnSample* sample : samples)
    sample->Own<Seen>().most_weights = (1 << 19) / std::max<size_t>(ids, 1);
  return absl::OkStatus();
}

void Observe(Cell cell, const Notation& notation, ColumnSample& sample) {
  auto& seen = sample.Own<Seen>();
  ForEachItem(cell, notation.delimiter, [&](std::string_view id, double weight) {
    if (const auto number = seen.numbers.find(WithoutZeroFraction(id)); number == seen.numbers.end()) {
      seen.largest = std::max(seen.largest, std::abs(weight));
      seen.sum += std::abs(weight);
      seen.sum_of_logs += SignedLog(std::abs(weight));
      ObserveCategory(id, sample);
    } else if (number->second.size() < seen.most_weights) {
      number->second.push_back(weight);
      sample.further_bytes += 2 * sizeof(double);
    }
    return true;
  });
}

pb::Column ColumnOf(const pb::Column& bag, const pb::Column::Number& number) {
  pb::Column column;
  column.set_name(bag.name() + "/" + number.id());
  column.set_type(pb::Column::NUMERIC);
  if (number.has_transform()) column.set_transform(number.transform());
  *column.mutable_bin_boundaries() = number.bin_boundaries();
  if (bag.has_extrapolate()) column.set_extrapolate(bag.extrapolate());
  return column;
}

void Infer(ColumnSample& sample, SampleTotals& totals) {
  pb::Column& bag = *sample.column;
  auto& seen = sample.Own<Seen>();
  for (pb::Column::Number& number : *bag.mutable_numbers()) {
    if (number.has_mean() || number.has_stddev()) {
      totals.inputs_per_row += 2;
      continue;
    }
    std::vector<double>& weights = seen.numbers[std::string(WithoutZeroFraction(number.id()))];
    pb::Column column = ColumnOf(bag, number);
    ColumnSample own{.column = &column, .values = weights.data(), .count = weights.size()};
    TypeOf(column).infer(own, totals);
    number.set_transform(column.transform());
    number.set_mean(column.mean());
    number.set_stddev(column.stddev());
    *number.mutable_bin_boundaries() = column.bin_boundaries();
  }
  if (!bag.has_pooling() && !totals.defaults.has_pooling()) bag.set_pooling(pb::SUM);
  // No learning rate suits both ids of weight 1 and ids of weight 100,000.
  constexpr double kLargestPlainWeight = 100;
  if (!bag.has_transform())
    bag.set_transform(seen.largest > kLargestPlainWeight ? pb::Column::LOG : pb::Column::LINEAR);
  InferCategories(sample, bag.transform() == pb::Column::LOG ? seen.sum_of_logs : seen.sum, totals);
}

std::string Describe(const pb::Column& column, const pb::FeatureDefaults& defaults) {
  std::string text = DescribeCategories(column, defaults);
  if (!column.numbers().empty())
    absl::StrAppendFormat(&text, ", %d of its ids as numbers", column.numbers_size());
  return column.transform() == pb::Column::LOG ? text + ", log of the weights" : text;
}

std::vector<pb::Column> Derive(const pb::Column& bag) {
  std::vector<pb::Column> columns;
  for (const pb::Column::Number& number : bag.numbers()) {
    pb::Column& column = columns.emplace_back(ColumnOf(bag, number));
    column.set_mean(number.mean());
    column.set_stddev(number.stddev());
    column.set_bins(number.bin_boundaries_size() + 1);
  }
  return columns;
}

class Weighted final : public CategoryFeature {
 public:
  Weighted(const pb::Column& column, const pb::FeatureDefaults& defaults)
      : CategoryFeature(column, defaults) {
    is_weighted = true;
    scale.log = column.transform() == pb::Column::LOG;
    std::vector<uint64_t> ids;
    for (const pb::Column::Number& own : column.numbers()) ids.push_back(HashCategory(own.id()));
    numbers_ = Vocabulary(std::move(ids));
  }

  std::optional<std::string> Encode(Cell cell, const Notation& notation, RowWriter row) const override {
    for (const ColumnFeature* own : derived) own->SetNumber(std::nullopt, row);
    IdWriter ids(row, keys, table);
    std::optional<std::string> fault;
    const auto malformed = ForEachItem(cell, notation.delimiter, [&](std::string_view value, double weight) {
      const ColumnFeature* own = NumberOf(value);
      if (own != nullptr) own->SetNumber(weight, row);
      const float factor = own != nullptr ? 0 : FactorOf(weight);
      if (factor == 0) return true;
      const uint64_t id = IdOf(value);
      if (id == kNoKey) fault = BadId(value);
      return id != kNoKey && ids.Add(id, factor);
    });
    if (malformed) return Quote(*malformed) + " is not an id, a colon and a finite number";
    return fault ? fault : ids.Close();
  }

  bool Cross(Cell cell, const Notation& notation, int /*part*/, CrossedValue use) const override {
    bool goes_on = true;
    ForEachItem(cell, notation.delimiter, [&](std::string_view value, double weight) {
      const float factor = NumberOf(value) != nullptr ? 0 : FactorOf(weight);
      return goes_on = factor == 0 || use(CrossedValueOf(value), factor);
    });
    return goes_on;
  }

 private:
  // Null for an id that stays in the bag.
  const ColumnFeature* NumberOf(std::string_view id) const {
    const size_t index = derived.empty() ? 0 : numbers_.NumberOf(HashCategory(id));
    return index < derived.size() ? derived[index] : nullptr;
  }
  float FactorOf(double weight) const { return static_cast<float>(scale.log ? SignedLog(weight) : weight); }

  Vocabulary numbers_{std::vector<uint64_t>()};
};

}  // namespace

extern const FeatureType kWeightedType = {.type = pb::Column::WEIGHTED,
                                          .public_type = ColumnType::kWeightedBag,
                                          .has_categories = true,
                                          .is_bag = true,
                                          .survey = Survey,
                                          .observe = Observe,
                                          .infer = Infer,
                                          .describe = Describe,
                                          .create = CreateCategories<Weighted>,
                                          .derive = Derive};

}  // namespace tessera::engine
