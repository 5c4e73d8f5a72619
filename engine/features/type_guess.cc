#include "engine/features/type_guess.h"

#include "absl/strings/ascii.h"

namespace tessera::engine {
namespace {

// "007", and ids too long for a double.
bool IsCode(std::string_view cell) {
  constexpr size_t kExactDigits = 15;
  return cell.size() > 1 && (cell[0] == '0' || cell.size() > kExactDigits) &&
         cell.find_first_not_of("0123456789") == std::string_view::npos;
}

// "1,5" or "1,234.5": meant as a number, so better refused as one than learned as a word.
bool IsAmbiguousNumber(std::string_view cell) {
  return std::count(cell.begin(), cell.end(), ',') == 1 &&
         cell.find_first_not_of("0123456789,.+-") == std::string_view::npos;
}

// Digits with a currency before them, spaces among them, or a percent sign or a short unit behind them.
bool IsDecoratedNumber(std::string_view cell) {
  constexpr size_t kLongestUnit = 5;
  const size_t first = cell.find_first_of("0123456789");
  if (first > kLongestUnit || std::any_of(cell.begin(), cell.begin() + first, absl::ascii_isalpha)) {
    return false;
  }
  const size_t end =
      std::min(cell.find_first_not_of("0123456789.,' \xc2\xa0\xe2\x80\xaf", first), cell.size());
  const bool unit_stands_apart = end == cell.size() || cell[end - 1] == ' ' || cell[end] == '%';
  return unit_stands_apart && cell.size() - end <= kLongestUnit &&
         std::count(cell.begin(), cell.end(), '.') <= 1;
}

}  // namespace

void TypeGuess::Tally::Add(std::string_view cell) {
  constexpr size_t kMostDistinct = 32;
  ++cells;
  if (distinct.size() == kMostDistinct) return;
  const uint64_t hash = HashCategory(cell);
  if (std::find(distinct.begin(), distinct.end(), hash) == distinct.end()) distinct.push_back(hash);
}

// Categories are guessed at too, since a plan's advice is for addresses whatever their type.
TypeGuess::TypeGuess(const pb::Column& column)
    : column_(&column), guesses_(!column.has_type() || column.type() == pb::Column::CATEGORICAL) {
  for (const FeatureType* type : FeatureTypes()) {
    if (type->clues != nullptr && (guesses_ || type->type == column.type()))
      candidates_.push_back({type->type, type->clues()});
  }
}

void TypeGuess::Add(Cell cell, std::string_view text, const Notation& notation) {
  double value = 0;
  const NumberKind kind = ParseNumber(text, notation.delimiter, value);
  if (kind == NumberKind::kMissing) return;
  for (Candidate& candidate : candidates_) {
    if (candidate.is_possible)
      candidate.is_possible = candidate.clues->Add({cell, text, kind, value, notation}) || !guesses_;
  }
  if (!guesses_) return;
  (kind == NumberKind::kWord                                ? words_
   : kind == NumberKind::kNumber || IsAmbiguousNumber(text) ? numbers_
                                                            : others_)
      .Add(text);
  if (kind == NumberKind::kInvalid && IsDecoratedNumber(text) && decorated_++ == 0) decorated_example_ = text;
  codes_ += static_cast<int>(IsCode(text));
}

absl::Status TypeGuess::Settle(const pb::FeatureDefaults& defaults, pb::Column& column) const {
  const auto own = std::ranges::find(candidates_, column.type(), &Candidate::type);
  return own == candidates_.end() ? absl::OkStatus() : own->clues->Settle(defaults, column);
}

// Words among numbers say that one is missing, and a few slips are mistakes, which the reader should report.
// Neither must turn the column into categories.
pb::Column::Type TypeGuess::Result() const {
  const int64_t cells = numbers_.cells + words_.cells + others_.cells;
  for (const Candidate& candidate : candidates_) {
    if (candidate.is_possible && candidate.clues->Suggests(*column_, cells)) return candidate.type;
  }
  const bool few_slips = others_.cells <= std::max<int64_t>(1, (cells - words_.cells) / 10);
  const bool few_words = words_.distinct.size() + others_.distinct.size() < numbers_.distinct.size();
  // Several words may mean several things, which a number cannot tell apart. Categories can, and lose little
  // unless the numbers are many.
  const int64_t most_words = numbers_.distinct.size() >= 16 ? cells / 2 : cells / 10;
  const bool words_are_gaps = words_.distinct.size() <= 1 || words_.cells <= most_words;
  return few_slips && few_words && words_are_gaps && 100 * codes_ < cells ? pb::Column::NUMERIC
                                                                          : pb::Column::CATEGORICAL;
}

std::optional<std::string> TypeGuess::SuspectedNumber() const {
  const bool suspected =
      Result() == pb::Column::CATEGORICAL && decorated_ > 0 && 2 * decorated_ >= others_.cells;
  return suspected ? std::optional(decorated_example_) : std::nullopt;
}

}  // namespace tessera::engine
