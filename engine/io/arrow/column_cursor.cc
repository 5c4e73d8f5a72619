#include "engine/io/arrow/column_cursor.h"

#include <arrow/buffer.h>
#include <arrow/util/decimal.h>
#include <arrow/util/float16.h>
#include <parquet/exception.h>
#include <parquet/metadata.h>

#include <array>
#include <charconv>
#include <cmath>
#include <deque>
#include <string_view>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/civil_time.h"
#include "engine/io/arrow/plain_text.h"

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
    is_plain_ = logical.is_none() || logical.is_string() || (logical.is_int() && !is_unsigned_);
    constexpr int kMostDigits = 76;
    if (logical.is_decimal() && scale_ > kMostDigits)
      throw parquet::ParquetException("a decimal is too long");
  }

  // Cells are valid until this is called.
  void Forget() { texts_.clear(); }
  Cell Keep(std::string text) { return texts_.emplace_back(std::move(text)); }
  static Cell CellOf(bool value) { return value ? "true" : "false"; }
  static Cell CellOf(float value) { return Cell::OfReal(value); }
  static Cell CellOf(double value) { return Cell::OfReal(value); }
  Cell CellOf(int32_t value) {
    return CellOf(is_unsigned_ ? int64_t{static_cast<uint32_t>(value)} : int64_t{value});
  }
  Cell CellOf(int64_t value) { return is_plain_ ? Cell::OfInteger(value) : Convert(value); }
  Cell CellOf(const parquet::ByteArray& value) {
    return is_plain_ ? std::string_view(reinterpret_cast<const char*>(value.ptr), value.len) : Convert(value);
  }
  Cell Convert(int64_t value) {
    switch (type_) {
      case Type::DECIMAL:
        return Keep(DecimalText(std::to_string(value), scale_));
      case Type::DATE:
        return Keep(DateText(value));
      case Type::TIME:
        return Keep(TimeText(value, per_second_));
      case Type::TIMESTAMP:
        return Keep(TimestampText(0, value, per_second_));
      default:
        return is_unsigned_ && value < 0 ? Keep(std::to_string(static_cast<uint64_t>(value)))
                                         : Cell::OfInteger(value);
    }
  }
  // Spark's timestamps: nanoseconds, then a Julian day.
  Cell CellOf(const parquet::Int96& value) {
    const auto nanoseconds = static_cast<int64_t>(uint64_t{value.value[1]} << 32 | value.value[0]);
    return Keep(
        TimestampText(int64_t{value.value[2]} - parquet::kJulianToUnixEpochDays, nanoseconds, 1'000'000'000));
  }
  Cell CellOf(const parquet::FixedLenByteArray& value) {
    return CellOf(parquet::ByteArray(length_, value.ptr));
  }
  Cell Convert(const parquet::ByteArray& value) {
    const std::string_view bytes(reinterpret_cast<const char*>(value.ptr), value.len);
    switch (type_) {
      case Type::DECIMAL: {
        PARQUET_ASSIGN_OR_THROW(const arrow::Decimal256 whole,
                                arrow::Decimal256::FromBigEndian(value.ptr, static_cast<int32_t>(value.len)));
        return Keep(DecimalText(whole.ToIntegerString(), scale_));
      }
      case Type::FLOAT16:
        return Cell::OfReal(HalfAsDouble(static_cast<uint16_t>(value.ptr[0] | value.ptr[1] << 8)));
      case Type::UUID:
        return Keep(UuidText(bytes));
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
  bool is_plain_ = false;  // Whether they stand for themselves.
  int64_t per_second_ = 1;
  std::deque<std::string> texts_;
};

template <typename Stored>
class TypedCursor final : public ColumnCursor {
 public:
  TypedCursor(std::shared_ptr<parquet::ColumnReader> reader, Options options)
      : ColumnCursor(*reader->descr(), options),
        reader_(std::static_pointer_cast<parquet::TypedColumnReader<Stored>>(std::move(reader))),
        options_(options),
        meaning_(*reader_->descr()) {}

 private:
  using Value = typename Stored::c_type;

  void Decode(size_t most) override {
    std::array<Value, kLargestBatch> values;
    int64_t count = 0;
    int64_t entries = 0;
    meaning_.Forget();
    if (reader_->GetExposedEncoding() == parquet::ExposedEncoding::DICTIONARY) {
      std::array<int32_t, kLargestBatch> indices;
      entries = ReadIndices(most, indices.data(), count);
      if (hashes_ != nullptr) {
        return TakeHashes(entries, {indices.data(), indices.data() + count}, hashes_->data_as<uint64_t>(),
                          hashes_->data() + dictionary_.size() * sizeof(uint64_t));
      }
      for (int64_t i = 0; i < count; ++i) values[i] = dictionary_[indices[i]];
    } else {
      entries = reader_->ReadBatch(most, definitions_.data(), repetitions_.data(), values.data(), &count);
    }
    const std::span<const Value> read(values.data(), count);
    if (options_.is_stored) return Take(entries, read, [&](const Value& value) { return StoredCell(value); });
    Take(entries, read, [&](const Value& value) { return meaning_.CellOf(value); });
  }

  Cell StoredCell(const Value& value) {
    if constexpr (std::is_arithmetic_v<Value>) {
      int64_t bits = 0;
      std::memcpy(&bits, &value, sizeof(value));
      return Cell::OfInteger(bits);
    } else if constexpr (std::is_same_v<Value, parquet::Int96>) {
      return meaning_.Keep({reinterpret_cast<const char*>(&value), sizeof(value)});
    } else if constexpr (std::is_same_v<Value, parquet::ByteArray>) {
      return std::string_view(reinterpret_cast<const char*>(value.ptr), value.len);
    } else {
      return std::string_view(reinterpret_cast<const char*>(value.ptr), leaf().type_length());
    }
  }

  int64_t ReadIndices(size_t most, int32_t* indices, int64_t& count) {
    const Value* dictionary = nullptr;
    int32_t size = 0;
    const int64_t entries = reader_->ReadBatchWithDictionary(most, definitions_.data(), repetitions_.data(),
                                                             indices, &count, &dictionary, &size);
    if (dictionary_.empty() && size > 0) {
      dictionary_ = {dictionary, dictionary + size};
      HashDictionary();
    }
    uint32_t largest = 0;
    for (int64_t i = 0; i < count; ++i) largest = std::max<uint32_t>(largest, indices[i]);
    if (count > 0 && largest >= dictionary_.size())
      throw parquet::ParquetException("an index lies beyond the dictionary");
    return entries;
  }

  // Gives up at an entry that must be checked or measured in its row.
  void HashDictionary() {
    PARQUET_ASSIGN_OR_THROW(
        hashes_, arrow::AllocateBuffer(dictionary_.size() * (sizeof(uint64_t) + 1), options_.pool));
    uint8_t* const sizes = hashes_->mutable_data() + dictionary_.size() * sizeof(uint64_t);
    for (size_t i = 0; i < dictionary_.size(); ++i, meaning_.Forget()) {
      const Cell cell = meaning_.CellOf(dictionary_[i]);
      const size_t size = cell.TextSize();
      if (size > UINT8_MAX || !IsPlainText(cell.bytes())) return hashes_.reset();
      hashes_->mutable_data_as<uint64_t>()[i] = options_.hash(cell);
      sizes[i] = static_cast<uint8_t>(size);
    }
  }

  const std::shared_ptr<parquet::TypedColumnReader<Stored>> reader_;
  const Options options_;
  Meaning meaning_;
  std::span<const Value> dictionary_;
  std::unique_ptr<arrow::Buffer> hashes_;  // Of its entries, and then their sizes.
};

}  // namespace

ColumnCursor::ColumnCursor(const parquet::ColumnDescriptor& leaf, Options options)
    : definitions_(options.batch),
      repetitions_(options.is_list || leaf.max_repetition_level() > 0 ? options.batch : 0),
      leaf_(leaf),
      is_list_(!repetitions_.empty()),
      level_of_values_(leaf.max_definition_level()),
      level_of_nulls_(static_cast<int16_t>(level_of_values_ - (leaf.schema_node()->is_optional() ? 1 : 0))),
      has_floats_(leaf.physical_type() == parquet::Type::FLOAT ||
                  leaf.physical_type() == parquet::Type::DOUBLE),
      words_(is_list_ ? 0 : options.batch + 1),
      tags_(words_.size()),
      text_bytes_(words_.size()) {}

// Calls move(from, to) to get each value to its entry. A null comes from the empty item behind the batch, and
// so takes no branch.
template <typename Move>
void ColumnCursor::LeaveGaps(size_t values, const Move& move) const {
  const std::span<const int16_t> levels = definitions_;
  const int16_t level_of_values = level_of_values_;
  for (size_t entry = entries_; entry > values;) {
    const auto has_value = static_cast<size_t>(levels[--entry] == level_of_values);
    values -= has_value;
    move(values + ((levels.size() - values) & (has_value - 1)), entry);
  }
}

void ColumnCursor::LeaveGapsInWords(size_t values) {
  LeaveGaps(values,
            [words = words_.data(), tags = tags_.data(), sizes = text_bytes_.data()](size_t from, size_t to) {
              words[to] = words[from];
              tags[to] = tags[from];
              sizes[to] = sizes[from];
            });
}

void ColumnCursor::StartBatch(size_t entries, size_t values) {
  if (std::cmp_not_equal(std::count(definitions_.data(), definitions_.data() + entries, level_of_values_),
                         values))
    throw parquet::ParquetException("a page has too few values");  // Not every decoder of Arrow notices.
  decoded_ += entries_ = entries;
  entry_ = 0;
}

void ColumnCursor::TakeHashes(size_t entries, std::span<const int32_t> indices, const uint64_t* hashes,
                              const uint8_t* sizes) {
  StartBatch(entries, indices.size());
  std::ranges::transform(indices, words_.begin(), [hashes](int32_t index) { return hashes[index]; });
  std::ranges::transform(indices, text_bytes_.begin(), [sizes](int32_t index) { return sizes[index]; });
  std::fill_n(tags_.begin(), indices.size(), CellTile::kHash);
  has_words_ = true;
  has_addresses_ = false;
  LeaveGapsInWords(indices.size());
}

template <typename Value, typename CellOf>
void ColumnCursor::Take(size_t entries, std::span<const Value> values, const CellOf& cell_of) {
  StartBatch(entries, values.size());
  if constexpr (std::is_same_v<Value, parquet::ByteArray>) {
    for (const Value& value : values) __builtin_prefetch(value.ptr);  // A dictionary is mostly out of cache.
  }
  const auto put = [words = words_.data(), tags = tags_.data(), sizes = text_bytes_.data()](
                       size_t at, uint64_t word, size_t tag, size_t size) {
    words[at] = word;
    tags[at] = static_cast<CellTile::Tag>(tag);
    sizes[at] = static_cast<uint8_t>(size);
  };
  bool has_words = !is_list_;
  bool has_addresses = false;
  for (size_t i = 0; has_words && i < values.size(); ++i) {
    const Cell cell = cell_of(values[i]);
    if (const uint64_t size = cell.text_size(); size <= CellTile::kMostInWord) {
      const uint64_t word = WordOf(cell.text());
      put(i, word, size, size);
      has_words = IsLikeId(word, size) || IsPlainText(cell.text());
    } else if (cell.is_text()) {  // Until it is in a tile, its word is its address.
      put(i, cell.bits(), CellTile::kText, size);
      has_words = size <= UINT8_MAX && IsPlainText(cell.text());
      has_addresses = true;
    } else {
      put(i, cell.bits(), CellTile::TagOfNumber(cell), cell.TextSize());
    }
  }
  has_words_ = has_words;
  has_addresses_ = has_addresses;
  if (has_words) return LeaveGapsInWords(values.size());
  cells_.resize(definitions_.size() + 1);
  std::ranges::transform(values, cells_.begin(), cell_of);
  LeaveGaps(values.size(), [cells = cells_.data()](size_t from, size_t to) { cells[to] = cells[from]; });
}

// Batches end at the same rows in every column, but for the ends of pages, so that runs are long.
bool ColumnCursor::AtEnd() {
  if (entries_left() == 0) Decode(definitions_.size() - decoded_ % definitions_.size());
  return entries_left() == 0;
}

void ColumnCursor::MeasureWords(std::span<uint32_t> text_bytes) const {
  std::transform(text_bytes.begin(), text_bytes.end(), &text_bytes_[entry_], text_bytes.begin(), std::plus());
}

void ColumnCursor::PutWords(char* start, CellTile& tile, size_t column) {
  for (size_t i = entry_; has_addresses_ && i < entry_ + tile.rows; ++i) {
    if (tags_[i] != CellTile::kText) continue;
    std::memcpy(start + tile.bytes, std::bit_cast<const char*>(words_[i]), text_bytes_[i]);
    words_[i] = CellTile::WordOfBytes(tile.bytes, text_bytes_[i]);
    tile.bytes += text_bytes_[i];
  }
  std::memcpy(start + tile.WordAt(column, 0), &words_[entry_], tile.rows * sizeof(uint64_t));
  std::memcpy(start + tile.TagAt(column, 0), &tags_[entry_], tile.rows);
  entry_ += tile.rows;
}

void ColumnCursor::AddNext(RowPacker& row, size_t column) {
  if (!is_list_) return row.Add(column, cells_[entry_++]);
  // Floats may be a vector, whose gaps matter.
  TakeList(has_floats_, [&](Cell value) {
    row.AddToList(value, has_floats_);
    return row.fits();
  });
  row.EndList(column);
}

template <typename Use>
void ColumnCursor::ForEachEntry(const Use& use) {
  if (AtEnd()) throw parquet::ParquetException("the column ends early");
  for (bool goes_on = true; goes_on; goes_on = goes_on && ListGoesOn()) {
    goes_on = use(definitions_[entry_], cells_[entry_]);
    ++entry_;
  }
}

void ColumnCursor::TakeList(bool keeps_nulls, absl::FunctionRef<bool(Cell)> use) {
  const int16_t least_level = keeps_nulls ? level_of_nulls_ : level_of_values_;
  ForEachEntry([&](int16_t level, Cell value) { return level < least_level || use(value); });
}

void ColumnCursor::TakeEntries(absl::FunctionRef<bool(int, Cell)> use) { ForEachEntry(use); }

void ColumnCursor::Skip(uint64_t rows) {
  for (; rows > 0 && !AtEnd(); --rows) {
    do {
      ++entry_;
    } while (is_list_ && ListGoesOn());
  }
}

std::unique_ptr<ColumnCursor> ColumnCursor::Create(parquet::RowGroupReader& group, int leaf,
                                                   Options options) {
  const bool takes_hashes =
      options.hash != nullptr && group.metadata()->schema()->Column(leaf)->max_repetition_level() == 0;
  std::shared_ptr<parquet::ColumnReader> reader =
      takes_hashes ? group.ColumnWithExposeEncoding(leaf, parquet::ExposedEncoding::DICTIONARY)
                   : group.Column(leaf);
  return WithStoredType(reader->type(),
                        [&]<typename Stored>(Stored /*type*/) -> std::unique_ptr<ColumnCursor> {
                          return std::make_unique<TypedCursor<Stored>>(std::move(reader), options);
                        });
}

}  // namespace tessera::engine
