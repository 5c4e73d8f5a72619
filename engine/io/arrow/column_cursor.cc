#include "engine/io/arrow/column_cursor.h"

#include <arrow/util/decimal.h>
#include <arrow/util/float16.h>
#include <parquet/exception.h>

#include <array>
#include <charconv>
#include <cmath>
#include <string_view>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/civil_time.h"

namespace tessera::engine {
namespace {

// The number that its shortest digits spell.
double HalfAsDouble(uint16_t bits) {
  const double exact = arrow::util::Float16::FromBits(bits).ToDouble();
  double rounded = exact;
  for (int precision = 0; precision < 5 && std::isfinite(exact) && exact != std::trunc(exact); ++precision) {
    std::array<char, 32> digits{};
    const char* const end =
        std::to_chars(digits.begin(), digits.end(), exact, std::chars_format::scientific, precision).ptr;
    std::from_chars(digits.data(), end, rounded);
    if (arrow::util::Float16::FromDouble(rounded).bits() == bits) break;
  }
  return rounded;
}

// `whole`, which has digits and perhaps a sign, divided by 10^scale.
std::string DecimalText(std::string whole, int scale) {
  if (scale <= 0) return whole;
  const ptrdiff_t sign = whole.starts_with('-') ? 1 : 0;
  whole.insert(sign, std::max<ptrdiff_t>(0, sign + scale + 1 - std::ssize(whole)), '0');
  whole.insert(whole.size() - scale, 1, '.');
  whole.resize(whole.find_last_not_of('0') + 1);
  if (whole.back() == '.') whole.pop_back();
  return whole;
}

std::string DateText(int64_t days_since_1970) {
  const absl::CivilDay day = absl::CivilDay(1970, 1, 1) + days_since_1970;
  return absl::StrFormat("%04d-%02d-%02d", day.year(), day.month(), day.day());
}

// `per_second` is a power of ten.
std::string TimeText(int64_t ticks, int64_t per_second) {
  const int64_t seconds = ticks / per_second;
  std::string text = absl::StrFormat("%02d:%02d:%02d", seconds / 3600, seconds / 60 % 60, seconds % 60);
  if (ticks % per_second == 0) return text;
  const std::string fraction =
      std::to_string(per_second + std::abs(ticks % per_second));  // A 1 keeps the zeros.
  return text + '.' + fraction.substr(1, fraction.find_last_not_of('0'));
}

std::string TimestampText(int64_t days, int64_t ticks, int64_t per_second) {
  const int64_t per_day = 86400 * per_second;
  const int64_t rest = ticks % per_day;
  return DateText(days + ticks / per_day - (rest < 0 ? 1 : 0)) + ' ' +
         TimeText(rest < 0 ? rest + per_day : rest, per_second);
}

std::string UuidText(std::string_view bytes) {
  std::string text;
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    absl::StrAppendFormat(&text, "%02x", static_cast<uint8_t>(bytes[i]));
  }
  return text;
}

// What a column's stored values stand for.
class Meaning {
 public:
  explicit Meaning(const parquet::ColumnDescriptor& leaf)
      : type_(leaf.logical_type()->type()), scale_(leaf.type_scale()), length_(leaf.type_length()) {
    const parquet::LogicalType& logical = *leaf.logical_type();
    if (logical.is_int()) is_unsigned_ = !static_cast<const parquet::IntLogicalType&>(logical).is_signed();
    if (logical.is_time()) SetUnit(static_cast<const parquet::TimeLogicalType&>(logical).time_unit());
    if (logical.is_timestamp())
      SetUnit(static_cast<const parquet::TimestampLogicalType&>(logical).time_unit());
    constexpr int kMostDigits = 76;
    if (logical.is_decimal() && scale_ > kMostDigits)
      throw parquet::ParquetException("a decimal is too long");
  }

  // A cell is valid until the next.
  static Cell CellOf(bool value) { return value ? "true" : "false"; }
  static Cell CellOf(float value) { return Cell::OfReal(value); }
  static Cell CellOf(double value) { return Cell::OfReal(value); }
  Cell CellOf(int32_t value) {
    return CellOf(is_unsigned_ ? int64_t{static_cast<uint32_t>(value)} : int64_t{value});
  }
  Cell CellOf(int64_t value) {
    switch (type_) {
      case Type::DECIMAL:
        return text_ = DecimalText(std::to_string(value), scale_);
      case Type::DATE:
        return text_ = DateText(value);
      case Type::TIME:
        return text_ = TimeText(value, per_second_);
      case Type::TIMESTAMP:
        return text_ = TimestampText(0, value, per_second_);
      default:
        return is_unsigned_ && value < 0 ? text_ = std::to_string(static_cast<uint64_t>(value))
                                         : Cell::OfInteger(value);
    }
  }
  // Spark's timestamps: nanoseconds, then a Julian day.
  Cell CellOf(const parquet::Int96& value) {
    const auto nanoseconds = static_cast<int64_t>(uint64_t{value.value[1]} << 32 | value.value[0]);
    return text_ = TimestampText(int64_t{value.value[2]} - parquet::kJulianToUnixEpochDays, nanoseconds,
                                 1'000'000'000);
  }
  Cell CellOf(const parquet::FixedLenByteArray& value) {
    return CellOf(parquet::ByteArray(length_, value.ptr));
  }
  Cell CellOf(const parquet::ByteArray& value) {
    const std::string_view bytes(reinterpret_cast<const char*>(value.ptr), value.len);
    switch (type_) {
      case Type::DECIMAL: {
        PARQUET_ASSIGN_OR_THROW(const arrow::Decimal256 whole,
                                arrow::Decimal256::FromBigEndian(value.ptr, static_cast<int32_t>(value.len)));
        return text_ = DecimalText(whole.ToIntegerString(), scale_);
      }
      case Type::FLOAT16:
        return Cell::OfReal(HalfAsDouble(static_cast<uint16_t>(value.ptr[0] | value.ptr[1] << 8)));
      case Type::UUID:
        return text_ = UuidText(bytes);
      default:
        return bytes;
    }
  }

 private:
  using Type = parquet::LogicalType::Type;
  using Unit = parquet::LogicalType::TimeUnit;

  void SetUnit(Unit::unit unit) {
    per_second_ = unit == Unit::MILLIS ? 1000 : unit == Unit::MICROS ? 1'000'000 : 1'000'000'000;
  }

  Type::type type_;
  int scale_;
  int length_;
  bool is_unsigned_ = false;
  int64_t per_second_ = 1;
  std::string text_;
};

// An entry is a value, a null or an empty list. A row has one, or in a list several.
template <typename Stored>
class TypedCursor final : public ColumnCursor {
 public:
  explicit TypedCursor(std::shared_ptr<parquet::ColumnReader> reader)
      : reader_(std::static_pointer_cast<parquet::TypedColumnReader<Stored>>(std::move(reader))),

        meaning_(*reader_->descr()),
        level_of_values_(reader_->descr()->max_definition_level()),
        is_list_(reader_->descr()->max_repetition_level() > 0) {}

  void AddNext(RowPacker& row) override {
    if (!is_list_) {
      const Value* const value = TakeEntry();
      return row.Add(value != nullptr ? meaning_.CellOf(*value) : Cell());
    }
    do {
      if (const Value* const value = TakeEntry()) row.AddToList(meaning_.CellOf(*value));
    } while (row.fits() && ListGoesOn());
    row.EndList();
  }

  void Skip(uint64_t rows) override {
    for (; rows > 0 && !AtEnd(); --rows) {
      do {
        TakeEntry();
      } while (is_list_ && ListGoesOn());
    }
  }

  bool AtEnd() override {
    if (entry_ < entries_) return false;
    int64_t values = 0;
    entries_ = reader_->ReadBatch(kBatch, definitions_.data(), repetitions_.data(), values_.data(), &values);
    entry_ = value_ = 0;
    return entries_ == 0;
  }

 private:
  using Value = typename Stored::c_type;
  static constexpr int kBatch = 256;

  const Value* TakeEntry() {
    return definitions_[entry_++] == level_of_values_ ? &values_[value_++] : nullptr;
  }
  bool ListGoesOn() { return !AtEnd() && repetitions_[entry_] != 0; }

  const std::shared_ptr<parquet::TypedColumnReader<Stored>> reader_;

  Meaning meaning_;
  const int16_t level_of_values_;
  const bool is_list_;
  int64_t entries_ = 0;
  int64_t entry_ = 0;
  int64_t value_ = 0;
  std::array<int16_t, kBatch> definitions_{};  // Left at 0 for a column without nulls.
  std::array<int16_t, kBatch> repetitions_{};
  std::array<Value, kBatch> values_{};
};

}  // namespace

void RowPacker::Measure(Cell value) {
  size_.text_bytes += value.is_text() ? value.text_size() : value.TextSize();
  for (const char c : value.bytes()) {
    if (c > ',' || (c != ',' && c != '"' && c != '\n' && c != '\r')) continue;
    needs_quotes_ = true;
    size_.text_bytes += c == '"' ? 1 : 0;
    size_.text_lines += c == '\n' ? 1 : 0;
  }
}

void RowPacker::Pack(Cell cell) {
  const size_t most = size_.bytes + Cell::kPackingBytes + cell.bytes().size();
  size_.bytes = most > buffer_.size() ? most : cell.Pack(&buffer_[size_.bytes]) - buffer_.data();
}

void RowPacker::EndCell(Cell cell) {
  Pack(cell);
  size_.text_bytes += std::exchange(needs_quotes_, false) ? 3 : 1;
  is_blank_ &= cell.empty();
  if (first_cell_bytes_ == 0) first_cell_bytes_ = size_.text_bytes;
}

void RowPacker::Add(Cell cell) {
  Measure(cell);
  EndCell(cell.is_text() && !needs_quotes_ ? TrimPadding(cell.text()) : cell);
}

void RowPacker::AddToList(Cell value) {
  if (list_start_ != 0) {
    ++size_.text_bytes;
  } else if (value.empty()) {
    return;
  } else {
    list_start_ = size_.bytes += Cell::kListHeaderBytes;
  }
  Measure(value);
  Pack(value);
}

void RowPacker::EndList() {
  const size_t start = std::exchange(list_start_, 0);
  if (start == 0 || !fits()) return EndCell({});
  const size_t end = std::exchange(size_.bytes, start - Cell::kListHeaderBytes);
  EndCell(Cell::OfList({buffer_.data() + start, end - start}));
}

// A line that showed nothing would be passed over, so its first cell counts as a pair of quotes.
PackedSize RowPacker::size() const {
  return {size_.bytes, is_blank_ ? size_.text_bytes - first_cell_bytes_ + 3 : size_.text_bytes,
          size_.text_lines};
}

std::unique_ptr<ColumnCursor> ColumnCursor::Create(std::shared_ptr<parquet::ColumnReader> reader) {
  const auto make = [&]<typename Stored>(Stored /*type*/) -> std::unique_ptr<ColumnCursor> {
    static_assert(sizeof(TypedCursor<Stored>) <= kFootprint);
    return std::make_unique<TypedCursor<Stored>>(std::move(reader));
  };
  switch (reader->type()) {
    case parquet::Type::BOOLEAN:
      return make(parquet::BooleanType());
    case parquet::Type::INT32:
      return make(parquet::Int32Type());
    case parquet::Type::INT64:
      return make(parquet::Int64Type());
    case parquet::Type::INT96:
      return make(parquet::Int96Type());
    case parquet::Type::FLOAT:
      return make(parquet::FloatType());
    case parquet::Type::DOUBLE:
      return make(parquet::DoubleType());
    case parquet::Type::BYTE_ARRAY:
      return make(parquet::ByteArrayType());
    default:
      return make(parquet::FLBAType());
  }
}

}  // namespace tessera::engine
