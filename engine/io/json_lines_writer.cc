#include <algorithm>
#include <utility>

#include "engine/base/text.h"
#include "engine/base/utf8.h"
#include "engine/io/table_writer.h"

namespace tessera::engine {
namespace {

class JsonLinesWriter final : public TableWriter {
 public:
  JsonLinesWriter(WritableFile& file, std::vector<OutputColumn> columns)
      : file_(file), columns_(std::move(columns)) {}

  absl::Status Append(std::string_view rows) override {
    constexpr size_t kSmallestWrite = 64 << 10;
    while (!rows.empty()) {
      for (const OutputColumn& column : columns_) {
        const size_t start = text_.size();
        text_ += &column == columns_.data() ? '{' : ',';
        AppendJsonString(column.name, text_);
        text_ += ':';
        const Cell cell = Cell::Unpack(rows);
        column.copied != nullptr && !cell.empty() ? void(text_ += cell.bytes())
                                                  : AppendJson(cell, column.type, text_);
        const std::string_view added = std::string_view(text_).substr(start);
        if (std::ranges::any_of(added, [](char c) { return (c & 0x80) != 0; }) && !IsUtf8(added))
          return BadData("column %s holds bytes that are not UTF-8, which JSON cannot; write Parquet",
                         Quote(column.name));
      }
      text_ += "}\n";
      if (text_.size() >= kSmallestWrite) TESSERA_RETURN_IF_ERROR(Finish());
    }
    return absl::OkStatus();
  }

  absl::Status Finish() override {
    absl::Status status = file_.Append(text_);
    text_.clear();
    return status;
  }

 private:
  WritableFile& file_;
  const std::vector<OutputColumn> columns_;
  std::string text_;
};

}  // namespace

std::unique_ptr<TableWriter> TableWriter::OfJsonLines(WritableFile& file, std::vector<OutputColumn> columns) {
  return std::make_unique<JsonLinesWriter>(file, std::move(columns));
}

}  // namespace tessera::engine
