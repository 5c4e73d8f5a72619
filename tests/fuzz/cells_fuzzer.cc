// Any bytes as a cell: a time, a number with marks, a list, a vector and free text.
#include <cmath>

#include "engine/features/list_text.h"
#include "engine/features/number_marks.h"
#include "engine/features/time_text.h"
#include "engine/features/words.h"
#include "tests/fuzz/fuzzing.h"

namespace tessera::engine::test {
namespace {

void Fuzz(std::string_view text) {
  constexpr Notation kNotation{.folds = true};
  const std::string folded = FoldSpelling(text).ToString();
  Require(folded == text || MayFold(text), "the shortcut passes over nothing that folds");
  for (const char* format : {"", "%d/%m/%Y", "%y%m%d%H"}) {
    const std::optional<absl::Time> time = TimeFormat(format).Parse(text);
    Require(!time || std::isfinite(absl::ToDoubleSeconds(*time - absl::UnixEpoch())), "a time is finite");
  }
  for (const auto style : {NumberFormat::Style::kNone, NumberFormat::Style::kPointThousands}) {
    double value = 0;
    Require(NumberFormat{style, "%"}.ParseMeasure(text, ';', value) != NumberKind::kNumber ||
                std::isfinite(value),
            "a number is finite");
  }
  for (const char separator : {'\0', ','}) {
    ForEachListValue(text, kNotation, separator,
                     [](Cell value) { return Require(!value.empty(), "a value is not empty"), true; });
    ForEachItem(text, kNotation, separator, [](std::string_view /*id*/, double weight) {
      return Require(std::isfinite(static_cast<float>(weight)), "a weight is finite"), true;
    });
  }
  size_t end = 0;
  const std::optional<size_t> size =
      ForEachVectorEntry(text, [&](size_t index, double /*value*/) { end = std::max(end, index + 1); });
  Require(!size || end <= *size, "a vector's entries lie within it");
  size_t words = 0;
  ForEachWord(text, [&](uint64_t /*hash*/) { return ++words, true; });
  Require(words <= text.size(), "a word has a byte");
}

}  // namespace
}  // namespace tessera::engine::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tessera::engine::test::Fuzz(tessera::engine::test::AsText(data, size));
  return 0;
}
