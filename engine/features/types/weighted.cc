// WEIGHTED: a bag such as "id:weight id:weight ...". The weights of some ids are numbers of their own.
#include "engine/base/text.h"
#include "engine/features/categories.h"
#include "engine/features/derived_numbers.h"
#include "engine/features/id_writer.h"
#include "engine/features/list_text.h"

namespace tessera::engine {
namespace {

// As in color:red, which would count as a missing weight.
bool HasWordForWeight(std::string_view text) {
  for (size_t colon = 0; (colon = text.find(':')) != std::string_view::npos;) {
    text = TrimPadding(text.substr(colon + 1));
    const size_t end = text.find_first_of(" \t,;|}:");
    double unused = 0;
    if ((end == std::string_view::npos || text[end] != ':') &&
        ParseNumber(text.substr(0, end), ',', unused) == NumberKind::kWord)
      return true;
  }
  return false;
}

class WeightedClues final : public TypeClues {
 public:
  bool Add(const SampledCell& cell) override {
    const bool is_whole = IsSparseVector(cell.cell) || cell.text.starts_with('{');
    if (cell.text == "{}") return true;
    if (!cell.cell.is_text() || (!is_whole && cell.text.find(':') == std::string_view::npos))
      return !AreMany(++misfits_, fitting_);
    if (HasWordForWeight(cell.text)) return !AreMany(++misfits_, fitting_);
    // The first way in which the cell is sound.
    for (size_t i = 0; i < kSeparators.size(); ++i) {
      const char separator = kSeparators[i] == '|' ? cell.notation.multi_separator : kSeparators[i];
      size_t items = 0;
      bool is_sound = true;
      uint64_t last = 0;
      const auto malformed =
          ForEachItem(cell.cell, cell.notation, separator, [&](std::string_view id, double /*weight*/) {
            ++items;
            // "genre:1|genre:2" is a bag of codes, and "a:1,b" two items.
            return is_sound = (is_whole || id.find(':') == std::string_view::npos ||
                               id.find_first_of(",;") == std::string_view::npos) &&
                              std::exchange(last, HashBytes(id)) != HashBytes(id);
          });
      if (malformed || !is_sound || (items == 0 && !is_whole && !cell.text.ends_with('0'))) continue;
      ++fitting_;
      several_ += items > 1 || is_whole ? 1 : 0;
      separators_.at(i) += items > 1 || i == 1 ? 1 : 0;
      bar_ = cell.notation.multi_separator;
      return true;
    }
    return !AreMany(++misfits_, fitting_);
  }

  // One item alone may be a host and its port.
  bool Suggests(const pb::Column& /*column*/, int64_t /*cells*/) const override {
    return several_ > 0 && 10 * several_ >= fitting_ && AreSlips(misfits_, fitting_);
  }

  absl::Status Settle(const pb::FeatureDefaults& /*defaults*/, pb::Column& column) const override {
    const auto commonest = std::max_element(separators_.begin() + 1, separators_.end());
    const char separator = kSeparators.at(commonest - separators_.begin());
    if (!column.has_list_separator() && *commonest > (separator == '|' ? 0 : separators_[0]) &&
        !AreSlips(*commonest, fitting_))
      column.set_list_separator(std::string(1, separator == '|' ? bar_ : separator));
    return absl::OkStatus();
  }

 private:
  static constexpr std::array kSeparators = {'\0', '|', ',', ';'};

  int64_t fitting_ = 0;
  int64_t several_ = 0;
  int64_t misfits_ = 0;
  std::array<int64_t, kSeparators.size()> separators_{};
  char bar_ = '|';
};

struct Weights : RunningMoments {
  double largest = 0;  // In size.

  void Note(double weight) {
    Add(weight);
    largest = std::max(largest, std::abs(weight));
  }
  // A weight only scales its id's row. That learns well from shares and small counts, but not from a year,
  // nor from anything far larger or smaller than 1.
  bool NeedScaling() const { return largest > 10 || largest < 0.01 || VaryLittle(); }
  bool VaryLittle() const { return squares > 0 && std::abs(mean) > 4 * std::sqrt(Variance()); }
};

// Chooses the ids whose weights become numbers.
absl::Status ChooseNumbers(std::span<pb::Column* const> columns, SamplePass pass) {
  std::vector<std::string> names;
  for (const pb::Column* column : columns) names.push_back(column->name());
  std::vector<std::map<std::string, Weights, std::less<>>> ids(columns.size());
  size_t free_ids = 1 << 14;  // Common ids come early.
  const auto note = [&](Cells cells, const Notation& notation) {
    for (size_t i = 0; i < ids.size(); ++i) {
      ForEachItem(cells[i], notation, SeparatorOf(*columns[i]), [&](std::string_view id, double weight) {
        id = WithoutZeroFraction(id);
        if (const auto found = ids[i].find(id); found != ids[i].end()) {
          found->second.Note(weight);
        } else if (weight != 1 && free_ids > 0) {
          --free_ids;
          ids[i][std::string(id)].Note(weight);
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

absl::Status Survey(std::span<ColumnSample* const> samples, const pb::FeatureDefaults& /*defaults*/,
                    SamplePass pass) {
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
  ForEachItem(cell, notation, SeparatorOf(*sample.column), [&](std::string_view id, double weight) {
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

void Infer(ColumnSample& sample, SampleTotals& totals) {
  pb::Column& bag = *sample.column;
  auto& seen = sample.Own<Seen>();
  for (pb::Column::Number& number : *bag.mutable_numbers())
    InferDerivedNumber(bag, seen.numbers[std::string(WithoutZeroFraction(number.id()))], totals, number);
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
    const auto malformed =
        ForEachItem(cell, notation, separator(), [&](std::string_view value, double weight) {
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
    ForEachItem(cell, notation, separator(), [&](std::string_view value, double weight) {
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
                                          .clues = CreateClues<WeightedClues>,
                                          .survey = Survey,
                                          .observe = Observe,
                                          .infer = Infer,
                                          .describe = Describe,
                                          .create = CreateCategories<Weighted>,
                                          .derive = DeriveBinnedNumbers,
                                          .is_missing = IsEmptyBag};

}  // namespace tessera::engine
