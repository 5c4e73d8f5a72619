#include "engine/io/arrow/parquet_cursor.h"

#include <arrow/buffer.h>
#include <parquet/exception.h>
#include <parquet/metadata.h>

#include <array>
#include <string_view>
#include <utility>

#include "engine/io/columns/meaning.h"

namespace tessera::engine {
namespace {

template <typename Logical>
int64_t TicksPerSecond(const parquet::LogicalType& logical) {
  using Unit = parquet::LogicalType::TimeUnit;
  const Unit::unit unit = static_cast<const Logical&>(logical).time_unit();
  return unit == Unit::MILLIS ? 1000 : unit == Unit::MICROS ? 1'000'000 : 1'000'000'000;
}

Meaning::Type MeaningOf(const parquet::ColumnDescriptor& leaf) {
  using Kind = Meaning::Kind;
  const parquet::LogicalType& logical = *leaf.logical_type();
  if (logical.is_int() && !static_cast<const parquet::IntLogicalType&>(logical).is_signed())
    return {Kind::kUnsigned};
  if (logical.is_decimal()) return {Kind::kDecimal, leaf.type_scale()};
  if (logical.is_date()) return {Kind::kDate};
  if (logical.is_time()) return {Kind::kTime, 0, TicksPerSecond<parquet::TimeLogicalType>(logical)};
  if (logical.is_timestamp())
    return {Kind::kTimestamp, 0, TicksPerSecond<parquet::TimestampLogicalType>(logical)};
  return {logical.is_float16() ? Kind::kHalf : logical.is_UUID() ? Kind::kUuid : Kind::kPlain};
}

template <typename Stored>
class TypedCursor final : public ParquetCursor {
 public:
  TypedCursor(std::shared_ptr<parquet::ColumnReader> reader, Options options)
      : ParquetCursor(*reader->descr(), options),
        reader_(std::static_pointer_cast<parquet::TypedColumnReader<Stored>>(std::move(reader))),
        options_(options),
        meaning_(MeaningOf(*reader_->descr())) {}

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
    if constexpr (std::is_same_v<Value, parquet::ByteArray>) {
      for (const Value& value : read) __builtin_prefetch(value.ptr);  // A dictionary is mostly out of cache.
    }
    if (options_.is_stored) return Take(entries, read, [&](const Value& value) { return StoredCell(value); });
    Take(entries, read, [&](const Value& value) { return CellOf(value); });
  }

  Cell CellOf(const Value& value) {
    if constexpr (std::is_same_v<Value, int32_t>) {
      const bool is_unsigned = meaning_.kind() == Meaning::Kind::kUnsigned;
      return meaning_.CellOf(is_unsigned ? int64_t{static_cast<uint32_t>(value)} : int64_t{value});
    } else if constexpr (std::is_arithmetic_v<Value>) {
      return meaning_.CellOf(value);
    } else if constexpr (std::is_same_v<Value, parquet::Int96>) {
      // Spark's timestamps: nanoseconds, then a Julian day.
      const auto nanoseconds = static_cast<int64_t>(uint64_t{value.value[1]} << 32 | value.value[0]);
      return meaning_.OfTimestamp(int64_t{value.value[2]} - parquet::kJulianToUnixEpochDays, nanoseconds,
                                  1'000'000'000);
    } else {
      return meaning_.CellOf(StoredCell(value).text());
    }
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
      return std::string_view(reinterpret_cast<const char*>(value.ptr), LeafOf(*this).type_length());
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

  void HashDictionary() {
    PARQUET_ASSIGN_OR_THROW(
        hashes_, arrow::AllocateBuffer(dictionary_.size() * (sizeof(uint64_t) + 1), options_.pool));
    uint8_t* const sizes = hashes_->mutable_data() + dictionary_.size() * sizeof(uint64_t);
    for (size_t i = 0; i < dictionary_.size(); ++i, meaning_.Forget()) {
      if (!HashEntry(CellOf(dictionary_[i]), options_.hash, hashes_->mutable_data_as<uint64_t>()[i],
                     sizes[i]))
        return hashes_.reset();
    }
  }

  const std::shared_ptr<parquet::TypedColumnReader<Stored>> reader_;
  const Options options_;
  Meaning meaning_;
  std::span<const Value> dictionary_;
  std::unique_ptr<arrow::Buffer> hashes_;  // Of its entries, and then their sizes.
};

}  // namespace

ParquetCursor::ParquetCursor(const parquet::ColumnDescriptor& leaf, Options options)
    : ColumnCursor(
          options.batch,
          {options.is_list || leaf.max_repetition_level() > 0, leaf.max_definition_level(),
           static_cast<int16_t>(leaf.max_definition_level() - (leaf.schema_node()->is_optional() ? 1 : 0)),
           leaf.physical_type() == parquet::Type::FLOAT || leaf.physical_type() == parquet::Type::DOUBLE}),
      leaf_(leaf) {}

std::unique_ptr<ColumnCursor> ParquetCursor::Create(parquet::RowGroupReader& group, int leaf,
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
