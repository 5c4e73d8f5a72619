// NUMERIC: a number, which the model sees scaled and by its bin.
#include <cfloat>
#include <climits>
#include <nlohmann/json.hpp>

#include "engine/base/text.h"
#include "engine/features/feature_type.h"
#include "engine/features/integer_codes.h"
#include "engine/features/number_clues.h"
#include "engine/features/number_marks.h"
#include "engine/features/short_numbers.h"

namespace tessera::engine {
namespace {

// In a file with semicolons, a point may separate thousands. It matters if other cells have none.
struct Points {
  std::string thousands;  // A cell such as "1.234", if every point could be one of those.
  bool has_others = false;
  bool has_plain_numbers = false;

  void Add(std::string_view cell) {
    const std::string_view digits = cell.substr(cell.starts_with('-') ? 1 : 0);
    const size_t point = digits.find('.');
    if (point == std::string_view::npos) {
      has_plain_numbers |= digits != "0";
      return;
    }
    has_others |= point == 0 || point > 3 || digits[0] == '0' || digits.size() != point + 4;
    thousands = has_others ? "" : cell;
  }
};

NumberFormat FormatOf(const pb::Column& column) {
  return {static_cast<NumberFormat::Style>(column.has_number_style() ? column.number_style() : 0),
          column.unit()};
}

void Observe(Cell cell, const Notation& notation, ColumnSample& sample) {
  const pb::Column& column = *sample.column;
  double value = 0;
  const bool is_plain =
      !column.has_number_style() && ParseNumber(cell, notation.delimiter, value) == NumberKind::kNumber;
  if (is_plain || FormatOf(column).ParseMeasure(cell, notation.delimiter, value) == NumberKind::kNumber) {
    sample.Add(value);
    if (notation.has_decimal_commas && !column.has_number_style())
      sample.Own<Points>().Add(is_plain ? cell.bytes()
                                        : ParseMarkedNumber(cell.bytes()).value_or(MarkedNumber()).digits);
  } else if (sample.is_open) {
    sample.Add<double>(NAN);  // So that each value stays beside its label.
  }
}

bool AreFlags(std::span<const double> values) {
  return std::ranges::all_of(values, [](double value) { return value == 0 || value == 1; });
}

// Closes the gaps, and turns codes into categories.
absl::StatusOr<bool> Reconsider(ColumnSample& sample, std::span<const HashedRow> rows, double rows_in_files) {
  if (const auto& points = sample.Own<Points>(); points.has_plain_numbers && !points.thousands.empty()) {
    return BadData(
        "in column %s, %s may be a fraction or have a point between thousands. Give "
        "`columns.%s.number_style=POINT_THOUSANDS`, or if they are fractions give the column to "
        "`columns.type=NUMERIC`",
        Quote(sample.column->name()), Quote(points.thousands), sample.column->name());
  }
  std::vector<LabelledNumber> numbers;
  numbers.reserve(sample.count);
  bool are_whole = true;
  for (size_t row = 0; row < sample.count; ++row) {
    const double value = sample.numbers()[row];
    if (std::isnan(value)) continue;
    are_whole &= value == std::floor(value);
    sample.numbers()[numbers.size()] = value;
    numbers.push_back({value, rows[row].label});
  }
  sample.count = numbers.size();
  if (!are_whole || sample.column->has_unit() || sample.column->has_number_style() ||
      AreFlags(sample.numbers()))
    return false;
  std::ranges::sort(numbers, {},
                    [](const LabelledNumber& each) { return std::pair(each.value, each.label); });
  if (!AreCodes(numbers)) return AreRowNumbers(numbers, rows_in_files);
  sample.column->set_type(pb::Column::CATEGORICAL);
  for (size_t i = 0; i < numbers.size(); ++i)
    sample.hashes()[i] = HashCategory(Cell::OfInteger(static_cast<int64_t>(numbers[i].value)));
  return false;
}

// A few common values may be codes, so they keep a bin each, however small the data.
int BinsFor(std::span<const double> sorted, const SampleTotals& totals) {
  size_t distinct = 1;
  for (size_t i = 1; i < sorted.size(); ++i) distinct += static_cast<size_t>(sorted[i] != sorted[i - 1]);
  constexpr size_t kRowsOfACommonValue = 30;
  const int usual = totals.defaults.numeric_bins();
  const bool are_few =
      std::cmp_less_equal(distinct, usual) && kRowsOfACommonValue * distinct <= sorted.size();
  return are_few ? usual : totals.default_bins;
}

void Infer(ColumnSample& sample, SampleTotals& totals) {
  pb::Column& column = *sample.column;
  const std::span<double> values = sample.numbers();
  std::sort(values.begin(), values.end());
  // Neither the scale nor the bins must tell 0.3 from 0.1 + 0.2.
  if (!values.empty() && values.back() - values.front() <= 16 * DBL_EPSILON * std::abs(values.front()))
    std::fill(values.begin() + 1, values.end(), values.front());
  // Scaling would blow a rare flag up, and bins would only repeat it.
  const bool is_flag = AreFlags(values);
  const bool is_whole_flag = is_flag && static_cast<double>(values.size()) == totals.rows;
  const bool has_thousands = !values.empty() && std::max(values.back(), -values.front()) >= 1000;
  if (has_thousands && !column.has_number_style() && totals.defaults.fold_spellings() &&
      std::ranges::all_of(values, [](double value) { return value == std::floor(value); }))
    column.set_number_style(pb::Column::WHOLE_NUMBERS);
  if (!column.has_transform()) {
    const bool is_log = !is_flag && !column.has_mean() && !column.has_stddev() && HasHeavyTail(values);
    column.set_transform(is_log ? pb::Column::LOG : pb::Column::LINEAR);
  }
  const Moments moments =
      is_whole_flag ? Moments() : MomentsOf(values, column.transform() == pb::Column::LOG);
  if (!column.has_mean()) column.set_mean(moments.mean);
  if (!column.has_stddev()) column.set_stddev(moments.stddev);

  if (!column.has_bins()) {
    const int usual = is_whole_flag ? 0 : BinsFor(values, totals);
    column.set_bins(column.bin_boundaries().empty() ? usual : column.bin_boundaries_size() + 1);
  }
  if (column.bin_boundaries().empty() && (column.bins() > 0 || sample.is_crossed)) {
    const int bins = column.bins() > 0 ? column.bins() : pb::FeatureDefaults().numeric_bins();
    for (const double boundary : EqualFrequencyBoundaries(values, bins)) column.add_bin_boundaries(boundary);
  }
  const auto ones = static_cast<double>(std::ranges::count(values, 1.0));
  totals.inputs_per_row += (is_flag ? ones / totals.rows : 1) + (column.bins() > 0 ? 1 : 0);
  sample.distinct = column.bin_boundaries_size() + 2;
  totals.profile.distinct_values[column.name()] = static_cast<double>(sample.distinct);
}

std::string Describe(const pb::Column& column, const pb::FeatureDefaults& /*defaults*/) {
  return absl::StrFormat("%smean %.4g, stddev %.4g, %d bins",
                         column.transform() == pb::Column::LOG ? "log, " : "", column.mean(), column.stddev(),
                         column.bins() > 0 ? column.bin_boundaries_size() + 1 : 0);
}

class Numeric final : public ColumnFeature {
 public:
  std::optional<std::string> Encode(Cell cell, const Notation& notation, RowWriter row) const override {
    double value = 0;
    const NumberKind kind = format.ParseMeasure(cell, notation.delimiter, value);
    if (kind == NumberKind::kInvalid)
      return Quote(cell.ToString()) + " is not a finite number" + Remedy(cell);
    SetNumber(kind == NumberKind::kNumber ? std::optional(value) : std::nullopt, row);
    return std::nullopt;
  }

  bool Cross(Cell cell, const Notation& notation, int /*part*/, CrossedValue use) const override {
    double value = 0;
    return use(format.ParseMeasure(cell, notation.delimiter, value) == NumberKind::kNumber ? BinOf(value) : 0,
               1);
  }

  void Export(Json& json) const override {
    json["type"] = "number";
    json["log"] = scale.log;
    json["mean"] = scale.mean;
    json["inverse_stddev"] = scale.inverse_stddev;
    json["clip"] = std::min(scale.clip, DBL_MAX);
    json["if_missing"] = scaled_missing;
    json["bin_boundaries"] = bin_boundaries;
    json["style"] =
        std::array{"none", "comma_thousands", "point_thousands", "decimal_comma", "whole_numbers"}.at(
            static_cast<size_t>(format.style));
    json["unit"] = format.unit;
    json["flag"] = format.folds_booleans;
  }

  NumberFormat format;

 private:
  std::string Remedy(Cell cell) const {
    const std::optional<MarkedNumber> number = ParseMarkedNumber(cell.bytes());
    if (number && !number->unit.empty() && !format.unit.empty() && number->unit != format.unit)
      return " in the column's unit, " + Quote(format.unit);
    if (number && number->has_comma() &&
        (number->unit.empty() || number->unit == format.unit || IsCurrency(number->unit)))
      return ": its comma may be a decimal one or lie between thousands. Write it without, or train with the "
             "column's number_style set to COMMA_THOUSANDS or DECIMAL_COMMA";
    return " (`columns.type=CATEGORICAL` reads a column as text)";
  }
};

absl::StatusOr<std::shared_ptr<ColumnFeature>> Create(const pb::Column& column,
                                                      const pb::FeatureDefaults& defaults,
                                                      const IpRangeTables& /*ranges*/) {
  auto own = std::make_shared<Numeric>();
  own->format = FormatOf(column);
  // Among other numbers, a T may be a trace of rain.
  const bool is_flag = column.bins() == 0
                           ? column.mean() == 0 && column.stddev() == 1
                           : column.bin_boundaries_size() == 1 && column.bin_boundaries(0) == 1;
  own->format.folds_booleans = is_flag && defaults.fold_spellings();
  own->scale = {column.transform() == pb::Column::LOG, column.mean(), 1 / column.stddev(), column.clip()};
  own->scaled_missing = column.has_missing_value() ? own->scale.Apply(column.missing_value()) : 0;
  own->bin_boundaries.assign(column.bin_boundaries().begin(), column.bin_boundaries().end());
  own->keys.size = column.bins() > 0 ? own->bin_boundaries.size() + 2 : 0;
  return own;
}

// Scales and bins all of a row's numbers.
struct NumberGroup {
  // What every row needs of a column, small enough that a thousand stay in cache.
  struct Number {
    NumberScale scale;
    int cell;
    int number;
    int column;  // In `columns`.
    float scaled_missing;
  };
  using Logs = std::array<double, 4096>;

  // Most numbers with a heavy tail are small counts.
  static double LogOf(const Logs& known, double value) {
    const int count = value > -1 && value < std::tuple_size_v<Logs> ? static_cast<int>(value) : 0;
    return count == value ? known[count] : SignedLog(value);
  }

  // Without a branch, which could not be predicted.
  static float Either(bool is_first, float first, float second) {
    const uint32_t mask = -static_cast<uint32_t>(is_first);
    return std::bit_cast<float>((std::bit_cast<uint32_t>(first) & mask) |
                                (std::bit_cast<uint32_t>(second) & ~mask));
  }

  // Gives what ParseShortNumbers would: 0 for an empty cell, and NaN for one that is still to be parsed.
  static void LoadTyped(Cell cell, double& value, uint64_t& length) {
    length = cell.text_size();
    const uint64_t is_integer = -static_cast<uint64_t>(cell.kind() == Cell::Kind::kInteger);
    value = static_cast<double>(static_cast<int64_t>(cell.bits() & is_integer));
    if ((length & ~is_integer) != 0) value = cell.kind() == Cell::Kind::kReal ? cell.real() : NAN;
  }

  int operator()(Cells cells, CellSource source, RowWriter row) const {
    const std::string_view text = source.text;
    static const Logs kLogs = [] {
      Logs logs{};
      for (int i = 0; i < std::ssize(logs); ++i) logs[i] = SignedLog(i);
      return logs;
    }();
    constexpr int kGroup = 8 * kShortTextsAtOnce;
    std::array<uint64_t, kGroup> bytes;
    std::array<uint64_t, kGroup> lengths;
    std::array<double, kGroup> values;
    float* const scaled = row.numbers();
    for (std::span<const Number> left = numbers; !left.empty();) {
      const int count = static_cast<int>(std::min<size_t>(kGroup, left.size()));
      if (text.empty()) {
        for (int i = 0; i < count; ++i) LoadTyped(cells[left[i].cell], values[i], lengths[i]);
      } else {
        const int padded = RoundUp(count, kShortTextsAtOnce);
        std::fill_n(&bytes[padded - kShortTextsAtOnce], kShortTextsAtOnce, 0);
        std::fill_n(&lengths[padded - kShortTextsAtOnce], kShortTextsAtOnce, 0);
        for (int i = 0; i < count; ++i) LoadShortText(cells[left[i].cell], text, bytes[i], lengths[i]);
        ParseShortNumbers(bytes.data(), lengths.data(), padded, values.data());
      }
      for (int i = 0; i < count; ++i) {
        const Number& number = left[i];
        if (std::isnan(values[i])) [[unlikely]] {
          const NumberFormat& format = static_cast<const Numeric*>(columns[number.column].feature)->format;
          const NumberKind kind = format.ParseMeasure(cells[number.cell], delimiter, values[i]);
          if (kind == NumberKind::kInvalid) return columns[number.column].index;
          if (kind == NumberKind::kMissing) values[i] = static_cast<double>(lengths[i] = 0);
        }
        const float value = number.scale.Standardize(number.scale.log ? LogOf(kLogs, values[i]) : values[i]);
        scaled[number.number] = Either(lengths[i] == 0, number.scaled_missing, value);
      }
      for (int i = 0; has_bins && i < count; ++i) {
        const ColumnFeature& own = *columns[left[i].column].feature;
        if (own.table >= 0) row.keys()[own.table] = lengths[i] == 0 ? 0 : own.BinOf(values[i]);
      }
      left = left.subspan(count);
    }
    return INT_MAX;
  }

  char delimiter = ',';
  bool has_bins = false;
  std::vector<BoundColumn> columns;
  std::vector<Number> numbers;
};

GroupEncoder Group(std::vector<BoundColumn>& columns, const Notation& notation, const RowFormat& /*format*/) {
  NumberGroup group{notation.delimiter};
  std::erase_if(columns, [&](const BoundColumn& column) {
    const ColumnFeature& own = *column.feature;
    if (own.number < 0 || static_cast<const Numeric&>(own).format.StyleIn(notation.delimiter) ==
                              NumberFormat::Style::kPointThousands)
      return false;
    group.numbers.push_back(
        {own.scale, column.cell, own.number, static_cast<int>(group.columns.size()), own.scaled_missing});
    group.columns.push_back(column);
    group.has_bins |= own.table >= 0;
    return true;
  });
  return group;
}

bool IsMissing(const ColumnFeature& feature, Cell cell, RowWriter row) {
  if (feature.table >= 0) return row.keys()[feature.table] == 0;  // Its bin spares a second parse.
  double unused = 0;
  return cell.is_text() &&
         static_cast<const Numeric&>(feature).format.ParseMeasure(cell, ',', unused) == NumberKind::kMissing;
}

}  // namespace

extern const FeatureType kNumericType = {.type = pb::Column::NUMERIC,
                                         .public_type = ColumnType::kNumber,
                                         .clues = CreateNumberClues,
                                         .observe = Observe,
                                         .reconsider = Reconsider,
                                         .infer = Infer,
                                         .describe = Describe,
                                         .create = Create,
                                         .group = Group,
                                         .is_missing = IsMissing};

}  // namespace tessera::engine
