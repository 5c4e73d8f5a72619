#include <arrow/io/interfaces.h>
#include <parquet/column_writer.h>
#include <parquet/file_writer.h>

#include <charconv>
#include <optional>
#include <utility>

#include "engine/base/text.h"
#include "engine/base/utf8.h"
#include "engine/io/arrow/bounded_pool.h"
#include "engine/io/arrow/plugin.h"

namespace tessera::engine {
namespace {

using parquet::LogicalType;
using parquet::Repetition;

// One of our files, for Arrow to write.
class ParquetSink final : public arrow::io::OutputStream {
 public:
  explicit ParquetSink(WritableFile& file) : file_(file) {}

  const absl::Status& failure() const { return failure_; }

  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }
  arrow::Result<int64_t> Tell() const override { return position_; }
  using arrow::io::OutputStream::Write;
  arrow::Status Write(const void* data, int64_t bytes) override {
    if (failure_.ok()) failure_ = file_.Append({static_cast<const char*>(data), static_cast<size_t>(bytes)});
    position_ += bytes;
    return failure_.ok() ? arrow::Status::OK() : arrow::Status::IOError("cannot write");
  }

 private:
  WritableFile& file_;
  int64_t position_ = 0;
  absl::Status failure_;
};

parquet::schema::NodePtr NodeOf(const OutputColumn& column) {
  const auto leaf = [&](parquet::Type::type type, const std::shared_ptr<const LogicalType>& logical) {
    return parquet::schema::PrimitiveNode::Make(column.is_list ? "element" : column.name,
                                                Repetition::OPTIONAL, logical, type);
  };
  parquet::schema::NodePtr values =
      column.type == ValueType::kInteger   ? leaf(parquet::Type::INT64, LogicalType::None())
      : column.type == ValueType::kReal    ? leaf(parquet::Type::DOUBLE, LogicalType::None())
      : column.type == ValueType::kBoolean ? leaf(parquet::Type::BOOLEAN, LogicalType::None())
      : column.type == ValueType::kBytes   ? leaf(parquet::Type::BYTE_ARRAY, LogicalType::None())
                                           : leaf(parquet::Type::BYTE_ARRAY, LogicalType::String());
  if (!column.is_list) return values;
  return parquet::schema::GroupNode::Make(
      column.name, Repetition::OPTIONAL,
      {parquet::schema::GroupNode::Make("list", Repetition::REPEATED, {values})}, LogicalType::List());
}

// These return whether the cell is of the type.
bool Convert(Cell cell, int64_t& value) {
  value = cell.integer();
  return cell.kind() == Cell::Kind::kInteger;
}
bool Convert(Cell cell, bool& value) {
  value = cell.bytes() == "true";
  return value || cell.bytes() == "false";
}
bool Convert(Cell cell, double& value) {
  value = cell.kind() == Cell::Kind::kInteger ? static_cast<double>(cell.integer()) : cell.real();
  const std::string_view text = cell.bytes();  // Such as "inf".
  return text.empty() || std::from_chars(text.begin(), text.end(), value).ptr == text.end();
}
bool Convert(Cell cell, parquet::ByteArray& value) {
  value = parquet::ByteArray(cell.bytes());
  return true;
}

class ParquetWriter final : public TableWriter {
 public:
  ParquetWriter(WritableFile& file, std::vector<OutputColumn> columns)
      : sink_(std::make_shared<ParquetSink>(file)), columns_(std::move(columns)), cells_(columns_.size()) {}

  absl::Status Append(std::string_view rows) override {
    constexpr size_t kGroupBytes = 8 << 20;
    while (!rows.empty()) {
      const size_t before = rows.size();
      for (size_t i = 0; i < columns_.size(); ++i) Add(Cell::Unpack(rows), columns_[i], cells_[i]);
      bytes_ += before - rows.size();
      if (bytes_ >= kGroupBytes) TESSERA_RETURN_IF_ERROR(WriteGroup(false));
    }
    return absl::OkStatus();
  }
  absl::Status Finish() override { return WriteGroup(true); }

 private:
  static bool HoldsText(const OutputColumn& column) {
    return column.type != ValueType::kInteger && column.type != ValueType::kReal &&
           column.type != ValueType::kBoolean;
  }

  // What a column of text gets beside text, as where files differ, becomes its JSON.
  static void Add(Cell cell, const OutputColumn& column, std::string& packed) {
    if (!HoldsText(column) || cell.is_text()) return cell.AppendPacked(packed);
    std::string text;
    if (!column.is_list || cell.kind() != Cell::Kind::kList) {
      AppendJson(cell, ValueType::kText, text);
      return Cell(text).AppendPacked(packed);
    }
    for (std::string_view rest = cell.bytes(); !rest.empty();) Add(Cell::Unpack(rest), {}, text);
    Cell::OfList(text).AppendPacked(packed);
  }

  template <typename Stored>
  static absl::Status WriteColumn(const OutputColumn& column, std::string_view cells,
                                  parquet::ColumnWriter& writer) {
    constexpr int kBatch = 1024;
    std::array<typename Stored::c_type, kBatch> values;
    std::array<int16_t, kBatch> definitions;
    std::array<int16_t, kBatch> repetitions;
    int entries = 0;
    int count = 0;
    const auto flush = [&] {
      static_cast<parquet::TypedColumnWriter<Stored>&>(writer).WriteBatch(
          std::exchange(entries, 0), definitions.data(), repetitions.data(), values.data());
      count = 0;
    };
    const auto add = [&](Cell cell, int16_t definition, int16_t repetition) {
      if (entries == kBatch) flush();
      definitions[entries] = definition;
      repetitions[entries++] = repetition;
      const bool is_sound = column.type == ValueType::kBytes || !HoldsText(column) || IsUtf8(cell.bytes());
      return cell.empty() || (cell.kind() != Cell::Kind::kList && is_sound && Convert(cell, values[count++]));
    };
    while (!cells.empty()) {
      const Cell cell = Cell::Unpack(cells);
      bool fits = cell.empty() || column.is_list == (cell.kind() == Cell::Kind::kList);
      if (cell.empty() || !column.is_list) {
        fits &= add(cell, cell.empty() ? 0 : 1, 0);
      } else if (fits && cell.bytes().empty()) {
        add({}, 1, 0);
      }
      for (std::string_view rest = fits && column.is_list ? cell.bytes() : ""; !rest.empty();) {
        const bool is_first = rest.size() == cell.bytes().size();
        const Cell value = Cell::Unpack(rest);
        fits &= add(value, value.empty() ? 2 : 3, is_first ? 0 : 1);
      }
      if (!fits) {
        return BadData(
            "column %s: %s is not of the type of the file's first rows, and a column of Parquet has one "
            "type; write JSON Lines",
            Quote(column.name), Quote(cell.ToString(',')));
      }
    }
    if (entries > 0) flush();
    return absl::OkStatus();
  }

  void Open() {
    parquet::schema::NodeVector fields;
    for (const OutputColumn& column : columns_) fields.push_back(NodeOf(column));
    const auto root = parquet::schema::GroupNode::Make("schema", Repetition::REQUIRED, fields);
    writer_ =
        parquet::ParquetFileWriter::Open(sink_, std::static_pointer_cast<parquet::schema::GroupNode>(root),
                                         parquet::WriterProperties::Builder()
                                             .memory_pool(&pool_)
                                             ->disable_dictionary()
                                             ->compression(parquet::Compression::SNAPPY)
                                             ->build());
  }

  absl::Status WriteGroup(bool is_last) try {
    if (writer_ == nullptr) Open();
    parquet::RowGroupWriter* const group = std::exchange(bytes_, 0) > 0 ? writer_->AppendRowGroup() : nullptr;
    for (size_t i = 0; group != nullptr && i < columns_.size(); ++i) {
      const ValueType type = columns_[i].type;
      const auto write = type == ValueType::kInteger   ? WriteColumn<parquet::Int64Type>
                         : type == ValueType::kReal    ? WriteColumn<parquet::DoubleType>
                         : type == ValueType::kBoolean ? WriteColumn<parquet::BooleanType>
                                                       : WriteColumn<parquet::ByteArrayType>;
      TESSERA_RETURN_IF_ERROR(write(columns_[i], std::exchange(cells_[i], {}), *group->NextColumn()));
    }
    if (is_last) writer_->Close();
    return absl::OkStatus();
  } catch (const std::exception& error) {
    return sink_->failure().ok() ? RunFailure("cannot write Parquet: %s", error.what()) : sink_->failure();
  }

  BoundedPool pool_;
  const std::shared_ptr<ParquetSink> sink_;
  const std::vector<OutputColumn> columns_;
  std::vector<std::string> cells_;  // Packed, for each column of the next row group.
  size_t bytes_ = 0;
  std::unique_ptr<parquet::ParquetFileWriter> writer_;
};

}  // namespace

void TesseraWriteParquet(WritableFile* file, const std::vector<OutputColumn>* columns,
                         std::unique_ptr<TableWriter>* result) {
  *result = std::make_unique<ParquetWriter>(*file, *columns);
}

}  // namespace tessera::engine
