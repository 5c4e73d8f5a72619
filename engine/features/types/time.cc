// TIME: an instant, which the model sees by its hour, weekday, day of the month and month, and as a number.
#include <bitset>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "engine/base/text.h"
#include "engine/features/derived_numbers.h"
#include "engine/features/feature_type.h"
#include "engine/features/time_text.h"
#include "kernels/formulas/keyed_random.h"

namespace tessera::engine {
namespace {

constexpr std::array<std::pair<const char*, uint64_t>, 4> kParts = {
    {{"hour", 24}, {"weekday", 7}, {"day", 31}, {"month", 12}}};
using PartKeys = std::array<uint64_t, kParts.size()>;

PartKeys KeysOf(std::optional<absl::Time> time) {
  if (!time) return {kNoKey, kNoKey, kNoKey, kNoKey};
  const absl::CivilHour hour = absl::ToCivilHour(*time, absl::UTCTimeZone());
  return {static_cast<uint64_t>(hour.hour()), static_cast<uint64_t>(absl::GetWeekday(hour)),
          static_cast<uint64_t>(hour.day() - 1), static_cast<uint64_t>(hour.month() - 1)};
}

double SecondsOf(absl::Time time) { return absl::ToDoubleSeconds(time - absl::UnixEpoch()); }

// As for numbers, and what databases write for no time.
bool IsNoTime(Cell cell) {
  if (const std::string_view day = cell.bytes().substr(0, 10);
      day.size() == 10 && day[4] == '-' && absl::ascii_isdigit(day[0]))
    return day == "0000-00-00" || day == "0001-01-01" || day == "9999-12-31";
  double number = 0;
  const NumberKind kind = ParseNumber(cell, ',', number);
  return kind == NumberKind::kNumber ? number == 0 || number == -1 : kind != NumberKind::kInvalid;
}

std::optional<absl::Time> TimeIn(Cell cell, const TimeFormat& format) {
  return IsNoTime(cell) ? std::nullopt : format.Parse(cell);
}

const std::string& FormatOf(const pb::Column& column, const pb::FeatureDefaults& defaults) {
  return column.has_time_format() ? column.time_format() : defaults.time_format();
}

// Whether all numbers of a column are times, and how they are written.
class NumberTimes {
 public:
  // Returns whether they still may be.
  bool Add(const SampledCell& cell) {
    const std::string_view text = WithoutZeroFraction(cell.text);
    const bool has_century = text.starts_with("19") || text.starts_with("20");
    static const TimeFormat kDay("%Y%m%d"), kHour(kFormats[1]), kShortHour(kFormats[2]);
    const std::array fits = {
        fits_[0] && has_century && (text.size() == 8 || text.size() == 12 || text.size() == 14) &&
            kDay.Parse(text.substr(0, 8)),
        fits_[1] && has_century && text.size() == 10 && kHour.Parse(text),
        fits_[2] && text.size() == 8 && text[0] < '4' && kShortHour.Parse(text),
        fits_[3] && UnixSeconds(cell.number) > kYear1990 && UnixSeconds(cell.number) < kYear2040};
    fits_ = fits;
    if (Best() == fits_.size()) return false;
    least_ = std::min(least_, UnixSeconds(cell.number));
    most_ = std::max(most_, UnixSeconds(cell.number));
    are_minutes_ &= std::fmod(UnixSeconds(cell.number), 60) == 0;
    if (values_.added() < 4096) values_.Add(HashBytes(text));
    return true;
  }

  // Ids may lie in the same range. Those repeat, are spread over all of it, or say so in their name.
  bool AreTimes(const std::string& column) const {
    const std::string name = absl::AsciiStrToLower(column);
    if (Best() == fits_.size() || values_.distinct() < 1.5 || name.ends_with("id")) return false;
    const auto has = [&](const char* word) { return name.find(word) != std::string::npos; };
    constexpr std::array kWords = {"time",  "date",  "day",     "hour",   "when",
                                   "epoch", "stamp", "created", "updated"};
    if (std::ranges::any_of(kWords, has) || name.ends_with("_at") || name.ends_with("_ts") || name == "ts")
      return true;
    if (Best() < 3) return values_.distinct() >= 5;
    constexpr double kTwelveYears = 3.8e8;
    return values_.distinct() >= 16 && most_ - least_ < kTwelveYears && least_ > kYear2005 &&
           (are_minutes_ || values_.distinct() >= 0.8 * values_.added());
  }
  // Empty if they need none.
  std::string format() const {
    return Best() < fits_.size() && values_.added() > 0 ? kFormats.at(Best()) : "";
  }

 private:
  // Digits that need none, two that do, and Unix times.
  static constexpr std::array kFormats = {"", "%Y%m%d%H", "%y%m%d%H", ""};
  static constexpr double kYear1990 = 6.3e8;
  static constexpr double kYear2005 = 1.1e9;
  static constexpr double kYear2040 = 2.2e9;

  size_t Best() const { return std::ranges::find(fits_, true) - fits_.begin(); }

  std::array<bool, kFormats.size()> fits_ = {true, true, true, true};
  double least_ = HUGE_VAL;
  double most_ = 0;
  bool are_minutes_ = true;
  DistinctCount values_;
};

// Such as 23/01/15, and the version 10.11.12.
struct ShortDates {
  int64_t cells = 0;
  bool has_zeros = false;
  std::bitset<100> firsts;
  std::bitset<100> lasts;

  void Add(std::string_view text) {
    ++cells;
    has_zeros |= text[0] == '0' || text[3] == '0' || text[2] == '/';
    firsts.set(ParseId(text.substr(0, 2)).value_or(0));
    lasts.set(ParseId(text.substr(6, 2)).value_or(0));
  }
  // The last field then varies as a day does, and the first far less.
  bool StartWithTheirYear() const {
    return (lasts >> 32).none() && !lasts[0] && lasts.count() > 2 * firsts.count() && lasts.count() > 6;
  }
};

class TimeClues final : public TypeClues {
 public:
  bool Add(const SampledCell& cell) override {
    if (IsNoTime(cell.cell)) return !AreMany(++gaps_ / 64, texts_ + numbers_);
    if (cell.kind == NumberKind::kNumber) {
      ++numbers_;
      return number_times_.Add(cell) || !AreMany(32 * numbers_, 32 * texts_);
    }
    const TimeShape shape = ShapeOfTime(cell.text, DayOrder::kUnknown);
    const std::optional<absl::Time> time =
        shape.format.empty() ? std::nullopt : TimeFormat().Parse(cell.text);
    if (!shape.is_ambiguous && !time) return !AreMany(++misfits_, texts_);
    if (time && shape.format.find("%d") == std::string::npos) {
      ++clocks_;
      afternoons_ += *time >= absl::UnixEpoch() + absl::Hours(12) ? 1 : 0;
    }
    if (cell.text.size() >= 8 && cell.text[2] == cell.text[5] &&
        (cell.text[2] == '/' || cell.text[2] == '.') && (cell.text.size() == 8 || cell.text[8] == ' '))
      short_dates_.Add(cell.text);
    if (texts_++ == 0) first_ = cell.text;
    varies_ |= cell.text != first_;
    if (shape.is_ambiguous && ambiguous_.empty()) ambiguous_ = cell.text;
    if (shape.shows != DayOrder::kUnknown) {
      Order& order = orders_.at(shape.shows == DayOrder::kDayFirst ? 0 : 1);
      if (order.cells++ == 0) order.format = absl::StrReplaceAll(shape.format, {{"%E4Y", "%Y"}});
    }
    return true;
  }

  bool Suggests(const pb::Column& column, int64_t /*cells*/) const override {
    if (numbers_ > texts_)
      return AreSlips(misfits_, numbers_) && gaps_ <= 16 * numbers_ && number_times_.AreTimes(column.name());
    // 3:45 may be minutes and seconds.
    if (2 * clocks_ > texts_ && (misfits_ > 0 || 10 * afternoons_ < clocks_)) return false;
    if (2 * short_dates_.cells > texts_ && !short_dates_.has_zeros) return false;
    const int64_t other_numbers = number_times_.AreTimes("time") ? 0 : numbers_;
    return varies_ && AreSlips(misfits_ + other_numbers, texts_) && gaps_ <= 16 * texts_;
  }

  absl::Status Settle(const pb::FeatureDefaults& defaults, pb::Column& column) const override {
    if (column.has_time_format()) return absl::OkStatus();
    if (numbers_ > texts_) {
      const bool is_given = defaults.has_time_format() &&
                            defaults.time_format().find_first_not_of("%YymdHMS") == std::string::npos;
      if (!is_given && !number_times_.format().empty()) column.set_time_format(number_times_.format());
      return absl::OkStatus();
    }
    if (defaults.has_time_format()) return absl::OkStatus();
    if (short_dates_.StartWithTheirYear()) {
      return BadData(
          "in column %s, %s may start with its year; give the format, as in "
          "`features.time_format=%%y/%%m/%%d`",
          Quote(column.name()), Quote(first_));
    }
    const Order& likelier = *std::ranges::max_element(orders_, {}, &Order::cells);
    if (likelier.cells > 0) column.set_time_format(likelier.format);
    if (likelier.cells > 0 || ambiguous_.empty()) return absl::OkStatus();
    return BadData("in column %s, %s %s", Quote(column.name()), Quote(ambiguous_), kDayOrderRemedy);
  }

 private:
  struct Order {
    int64_t cells = 0;
    std::string format;
  };

  ShortDates short_dates_;
  int64_t clocks_ = 0;  // Without a date.
  int64_t afternoons_ = 0;
  int64_t gaps_ = 0;
  int64_t numbers_ = 0;
  int64_t texts_ = 0;
  int64_t misfits_ = 0;
  NumberTimes number_times_;
  std::array<Order, 2> orders_;
  std::string first_;
  bool varies_ = false;
  std::string ambiguous_;
};

absl::Status Survey(std::span<ColumnSample* const> samples, const pb::FeatureDefaults& defaults,
                    SamplePass /*pass*/) {
  for (ColumnSample* sample : samples) sample->own = TimeFormat(FormatOf(*sample->column, defaults));
  return absl::OkStatus();
}

void Observe(Cell cell, const Notation& /*notation*/, ColumnSample& sample) {
  if (const std::optional<absl::Time> time = TimeIn(cell, sample.Own<TimeFormat>()))
    sample.Add(SecondsOf(*time));
}

void Infer(ColumnSample& sample, SampleTotals& totals) {
  pb::Column& column = *sample.column;
  if (column.numbers().empty()) {
    column.add_numbers()->set_id("time");
    column.mutable_numbers(0)->set_transform(pb::Column::LINEAR);
  }
  InferDerivedNumber(column, sample.numbers(), totals, *column.mutable_numbers(0));
  double all_rows = 0;
  for (const auto& [name, rows] : kParts) {
    all_rows += totals.profile.distinct_values[column.name() + "/" + name] = static_cast<double>(rows);
    sample.distinct = std::max(sample.distinct, rows);
  }
  totals.profile.distinct_values[column.name()] = all_rows;
  sample.parts = kParts.size();
  totals.inputs_per_row += kParts.size();
}

std::string Describe(const pb::Column& column, const pb::FeatureDefaults& defaults) {
  const std::string& format = FormatOf(column, defaults);
  return (format.empty() ? "" : "written as " + Quote(format) + ", ") +
         "by hour, weekday, day, month and itself";
}

class Time final : public ColumnFeature {
 public:
  Time(const std::string& column, const std::string& format) : written_(format), format_(format) {
    for (const auto& [part, rows] : kParts) parts.push_back({.name = column + "/" + part, .rows = rows});
  }

  std::optional<std::string> Encode(Cell cell, const Notation& /*notation*/, RowWriter row) const override {
    const std::optional<absl::Time> time = TimeIn(cell, format_);
    if (!time && !IsNoTime(cell)) {
      if (double number = 0; ParseNumber(cell, ',', number) == NumberKind::kNumber && std::abs(number) < 1e5)
        return Quote(cell.ToString()) +
               " may count days, as spreadsheets do, or seconds; save it as a date, or for seconds give "
               "`features.time_format=%s`";
      if (format_.IsAmbiguous(cell)) return Quote(cell.text()) + " " + kDayOrderRemedy;
      return absl::StrFormat(
          "%s is not a time%s (`features.time_format` gives the format, and `columns.type=CATEGORICAL` reads "
          "a column as text)",
          Quote(cell.ToString()), written_.empty() ? "" : " like " + Quote(written_));
    }
    if (table >= 0) std::ranges::copy(KeysOf(time), row.keys() + table);
    for (const ColumnFeature* own : derived)
      own->SetNumber(time ? std::optional(SecondsOf(*time)) : std::nullopt, row);
    return std::nullopt;
  }

  bool Cross(Cell cell, const Notation& /*notation*/, int part, CrossedValue use) const override {
    const PartKeys values = KeysOf(TimeIn(cell, format_));
    if (part >= 0) return use(values.at(part), 1);
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] != kNoKey && !use(KeyedRandom(i, values[i]), 1)) return false;
    }
    return true;
  }

  void Export(Json& json) const override {
    json["type"] = "time";
    json["format"] = written_;
  }

 private:
  std::string written_;
  TimeFormat format_;
};

absl::StatusOr<std::shared_ptr<ColumnFeature>> Create(const pb::Column& column,
                                                      const pb::FeatureDefaults& defaults,
                                                      const IpRangeTables& /*ranges*/) {
  return std::make_shared<Time>(column.name(), FormatOf(column, defaults));
}

bool IsMissing(const ColumnFeature& /*feature*/, Cell cell, RowWriter /*row*/) { return IsNoTime(cell); }

}  // namespace

extern const FeatureType kTimeType = {.type = pb::Column::TIME,
                                      .public_type = ColumnType::kTime,
                                      .clues = CreateClues<TimeClues>,
                                      .survey = Survey,
                                      .observe = Observe,
                                      .infer = Infer,
                                      .describe = Describe,
                                      .create = Create,
                                      .derive = DeriveBinnedNumbers,
                                      .is_missing = IsMissing};

}  // namespace tessera::engine
