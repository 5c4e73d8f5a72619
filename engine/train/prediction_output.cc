#include "engine/train/prediction_output.h"

#include <charconv>
#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "engine/base/text.h"
#include "engine/data/column_index.h"
#include "engine/data/parquet_input.h"

namespace tessera::engine {
namespace {

std::vector<OutputColumn> ResultColumns(const LabelSpec& label) {
  std::vector<OutputColumn> columns = {
      {"prediction", label.classes.empty() ? ValueType::kReal : ValueType::kText}};
  for (const std::string& name : label.classes) columns.push_back({"probability_" + name, ValueType::kReal});
  return columns;
}

// Calls `use` with a float, a double or a Cell for each of those.
template <typename Use>
void ForEachResult(const LabelSpec& label, const Batch& batch, int example, const Use& use) {
  if (batch.is_bad(example)) {
    for (size_t i = 0; i <= label.classes.size(); ++i) use(Cell());
    return;
  }
  const float prediction = batch.prediction(example);
  if (!label.is_class) return use(label.Unscale(prediction));
  if (label.classes.empty() || std::isnan(prediction)) {
    use(prediction);
  } else {
    use(Cell(label.classes[static_cast<size_t>(prediction)]));
  }
  for (const float probability : batch.probabilities(example)) use(probability);
}

class CsvWriter final : public PredictionWriter {
 public:
  CsvWriter(const PredictionTarget& target, std::span<const OutputColumn> kept, const FeatureSchema& features)
      : file_(target.file), keeps_exact_(target.keeps_exact), features_(features) {
    for (const OutputColumn& column : kept) Append(Cell(column.name), pending_);
    for (const OutputColumn& column : ResultColumns(features.label)) Append(Cell(column.name), pending_);
    pending_.back() = '\n';
    changed_cells_ = 0;  // Every rank has a header.
  }

  std::string Encode(const Batch& batch) override {
    std::string text;
    for (int i = 0; i < batch.examples(); ++i) {
      for (std::string_view kept = batch.note(i); !kept.empty();) Append(Cell::Unpack(kept), text);
      if (batch.is_bad(i) && batch.note(i).empty()) text += "\"\"";  // Readers would skip a blank line.
      ForEachResult(features_.label, batch, i, [&](auto result) { Append(result, text); });
      text.back() = '\n';
    }
    return text;
  }
  int64_t changed_cells() const override { return changed_cells_; }

  absl::Status Write(std::string_view lines) override {
    constexpr size_t kSmallestWrite = 64 << 10;
    if (pending_.size() + lines.size() < kSmallestWrite) {
      pending_ += lines;
      return absl::OkStatus();
    }
    TESSERA_RETURN_IF_ERROR(Finish());
    return file_.Append(lines);
  }
  absl::Status Finish() override { return file_.Append(std::exchange(pending_, {})); }

 private:
  // These two add a comma.
  void Append(Cell typed, std::string& text) {
    const std::string cell = typed.ToString(features_.multi_separator);
    const std::string_view visible =
        std::string_view(cell).substr(std::min(cell.find_first_not_of(" \t\r\n"), cell.size()));
    double number = 0;
    const bool is_formula = !keeps_exact_ && visible.find_first_of("=+-@") == 0 && visible != "-" &&
                            ParseNumber(visible, ',', number) != NumberKind::kNumber;
    const bool is_quoted =
        cell.find_first_of("\",;\t\r\n") != std::string::npos || cell.starts_with(' ') || cell.ends_with(' ');
    if (is_quoted) text += '"';
    if (is_formula) text += '\'';
    changed_cells_ += is_formula ? 1 : 0;
    for (const char c : cell) text.append(c == '"' ? 2 : 1, c);
    text += is_quoted ? "\"," : ",";
  }
  // With the fewest digits that read back as the same number.
  static void Append(std::floating_point auto number, std::string& text) {
    Digits digits{};
    text.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
    text += ',';
  }

  WritableFile& file_;
  const bool keeps_exact_;
  const FeatureSchema& features_;
  std::string pending_;
  int64_t changed_cells_ = 0;
};

// Ranks send packed cells, which the first puts into the format.
class TypedWriter final : public PredictionWriter {
 public:
  TypedWriter(std::unique_ptr<TableWriter> table, const LabelSpec& label, uint64_t bytes)
      : table_(std::move(table)), label_(label), bytes_(bytes) {}

  // JSON may take six bytes for one.
  uint64_t Footprint(size_t max_row_bytes) const override { return bytes_ + 12 * max_row_bytes; }
  std::string Encode(const Batch& batch) override {
    std::string packed;
    for (int i = 0; i < batch.examples(); ++i) {
      packed += batch.note(i);
      ForEachResult(label_, batch, i, [&](auto result) { CellOf(result).AppendPacked(packed); });
    }
    return packed;
  }
  absl::Status Write(std::string_view rows) override { return table_->Append(rows); }
  absl::Status Finish() override { return table_->Finish(); }

 private:
  static Cell CellOf(Cell cell) { return cell; }
  static Cell CellOf(std::floating_point auto number) { return Cell::OfReal(number); }

  const std::unique_ptr<TableWriter> table_;
  const LabelSpec& label_;
  const uint64_t bytes_;
};

// With its type in the files, or as text where they differ.
absl::StatusOr<OutputColumn> KeptColumn(const TextFiles& files, const std::string& name) {
  OutputColumn column{name};
  for (int i = 0; i < std::ssize(files.layouts); ++i) {
    TESSERA_ASSIGN_OR_RETURN(const int cell, ColumnIndex(files, i).Find(name));
    const Layout& layout = files.layouts[i];
    const ValueType type =
        layout.is_raw && !layout.has_typed_cells() ? ValueType::kBytes : layout.TypeOf(cell);
    const bool is_list = layout.KindOf(cell) == ColumnKind::kList;
    if (i > 0 && (type != column.type || is_list != column.is_list)) return OutputColumn{name};
    column = {name, type, is_list};
  }
  return column;
}

enum class Format : uint8_t { kCsv, kJsonLines, kParquet };

Format FormatOf(const PredictionTarget& target) {
  std::string name = absl::AsciiStrToLower(target.name);
  if (target.name.ends_with(".gz")) name.resize(name.size() - 3);
  if (name.ends_with(".parquet") || name.ends_with(".pq")) return Format::kParquet;
  return name.ends_with(".jsonl") || name.ends_with(".ndjson") || name.ends_with(".json") ? Format::kJsonLines
                                                                                          : Format::kCsv;
}

}  // namespace

absl::StatusOr<KeptColumns> KeptColumns::Bind(FileSystem& file_system, const PredictionTarget& target,
                                              std::span<const std::string> names, TextFiles& files) {
  const Format format = FormatOf(target);
  std::vector<std::optional<ParquetCopy>> copies(names.size());
  if (format != Format::kCsv) {
    TESSERA_ASSIGN_OR_RETURN(
        copies, AddCopies(file_system, names,
                          format == Format::kParquet ? CopyForm::kStored : CopyForm::kJson, files));
  }
  KeptColumns kept;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::optional<ParquetCopy>& copy = copies[i];
    kept.read.push_back(copy ? copy->column : names[i]);
    OutputColumn& column = kept.written.emplace_back(OutputColumn{names[i]});
    if (copy) {
      column.copied = copy->type;
    } else if (format != Format::kCsv) {
      TESSERA_ASSIGN_OR_RETURN(column, KeptColumn(files, names[i]));
    }
  }
  return kept;
}

absl::StatusOr<std::unique_ptr<PredictionWriter>> PredictionWriter::Create(const PredictionTarget& target,
                                                                           const KeptColumns& kept,
                                                                           const FeatureSchema& features) {
  const Format format = FormatOf(target);
  if (format == Format::kCsv) return std::make_unique<CsvWriter>(target, kept.written, features);
  if (format == Format::kParquet && target.name.ends_with(".gz"))
    return BadJob("%s (`PredictionOutput::path`): Parquet is compressed inside; leave out .gz", target.name);

  const std::vector<OutputColumn> results = ResultColumns(features.label);
  std::vector<OutputColumn> columns = kept.written;
  for (const OutputColumn& each : columns) {
    if (std::ranges::count(results, each.name, &OutputColumn::name) > 0)
      return BadJob("%s would have two columns named %s; leave it out of `PredictionOutput::kept_columns`",
                    target.name, Quote(each.name));
  }
  columns.insert(columns.end(), results.begin(), results.end());
  if (format == Format::kJsonLines)
    return std::make_unique<TypedWriter>(TableWriter::OfJsonLines(target.file, std::move(columns)),
                                         features.label, 0);
  TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<TableWriter> table, TableWriter::OfParquet(target.file, columns));
  return std::make_unique<TypedWriter>(std::move(table), features.label, TableWriter::kParquetBytes);
}

}  // namespace tessera::engine
