#include "engine/train/prediction_csv.h"

#include <charconv>
#include <cmath>

namespace tessera::engine {
namespace {

// These two add a comma.

void AppendCell(std::string_view cell, std::string& text) {
  const std::string_view visible = cell.substr(std::min(cell.find_first_not_of(" \t\r\n"), cell.size()));
  double number = 0;
  const bool is_formula = visible.find_first_of("=+-@") == 0 && visible != "-" &&
                          ParseNumber(visible, ',', number) != NumberKind::kNumber;
  const bool is_quoted = cell.find_first_of("\",;\t\r\n") != std::string_view::npos ||
                         cell.starts_with(' ') || cell.ends_with(' ');
  if (is_quoted) text += '"';
  if (is_formula) text += '\'';
  for (const char c : cell) text.append(c == '"' ? 2 : 1, c);
  text += is_quoted ? "\"," : ",";
}

// With the fewest digits that read back as the same number.
template <typename Number>
void AppendNumber(Number number, std::string& text) {
  Digits digits{};
  text.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
  text += ',';
}

void AppendPrediction(const LabelSpec& label, const Batch& batch, int example, std::string& text) {
  const float prediction = batch.prediction(example);
  if (!label.is_class) return AppendNumber(label.Unscale(prediction), text);
  if (label.classes.empty() || std::isnan(prediction)) {
    AppendNumber(prediction, text);
  } else {
    AppendCell(label.classes[static_cast<size_t>(prediction)], text);
  }
  for (const float probability : batch.probabilities(example)) AppendNumber(probability, text);
}

}  // namespace

std::string CsvHeader(std::span<const std::string> kept_columns, const LabelSpec& label) {
  std::string line;
  for (const std::string& name : kept_columns) AppendCell(name, line);
  AppendCell("prediction", line);
  for (const std::string& name : label.classes) AppendCell("probability_" + name, line);
  line.back() = '\n';
  return line;
}

std::string CsvLines(const Batch& batch, const FeatureSchema& features) {
  std::string text;
  for (int i = 0; i < batch.examples(); ++i) {
    for (std::string_view kept = batch.note(i); !kept.empty();)
      AppendCell(Cell::Unpack(kept).ToString(features.multi_separator), text);
    if (batch.is_bad(i)) {
      if (batch.note(i).empty()) text += "\"\"";  // Readers would skip a blank line.
      text.append(1 + features.label.classes.size(), ',');
    } else {
      AppendPrediction(features.label, batch, i, text);
    }
    text.back() = '\n';
  }
  return text;
}

}  // namespace tessera::engine
