#include "engine/features/number_clues.h"

#include "absl/strings/str_split.h"
#include "engine/features/number_marks.h"

namespace tessera::engine {
namespace {

// Such as 101,125 or the answers 1,3: ids of three digits, or two that ascend.
bool MayBeList(std::string_view text) {
  if (text.find_first_not_of("0123456789, ") != std::string_view::npos) return false;
  const std::vector<absl::string_view> parts =
      absl::StrSplit(absl::string_view(text.data(), text.size()), absl::ByAnyChar(", "));
  if (std::ranges::any_of(parts, [](absl::string_view part) { return part.empty() || part[0] == '0'; }))
    return false;
  if (parts.back().size() == 3) return parts[0].size() == 3;
  return std::pair(parts[0].size(), parts[0]) < std::pair(parts.back().size(), parts.back());
}

class NumberClues final : public TypeClues {
 public:
  bool Add(const SampledCell& cell) override {
    if (cell.kind == NumberKind::kWord) {
      if (words_ == 0) first_word_ = cell.text;
      has_several_words_ |= cell.text != first_word_;
      return !AreMany(++words_ / 8, plain_ + marked_);
    }
    if (cell.kind == NumberKind::kNumber) {
      ++plain_;
      const size_t mark =
          std::ranges::find_if(cell.text, [](char c) { return c == '.' || c == ','; }) - cell.text.begin();
      const size_t first = cell.text.starts_with('-') ? 1 : 0;
      if (mark == cell.text.size()) {
        ++(cell.number != 0 ? wholes_ : zeros_);
      } else if (cell.text.size() == mark + 4 && mark - first <= 3 && cell.text[first] != '0') {
        ++(cell.text[mark] == '.' ? doubtful_points_ : doubtful_commas_);
      } else {
        ++(cell.text[mark] == '.' ? decimal_points_ : decimal_commas_);
      }
      return true;
    }
    const std::optional<MarkedNumber> number = ParseMarkedNumber(cell.text);
    if (number && !number->unit.empty() && unit_.empty()) unit_ = number->unit;
    if (!number || (!number->unit.empty() && !number->IsIn(unit_)))
      return !AreMany(++misfits_, plain_ + marked_);
    ++marked_;
    if (values_.added() < 4096) values_.Add(HashBytes(cell.text));
    may_be_lists_ = may_be_lists_ && MayBeList(cell.text);
    with_unit_ += number->unit.empty() ? 0 : 1;
    has_semicolons_ |= cell.notation.delimiter == ';';
    if (number->is_ambiguous()) {
      ++(number->has_comma() ? doubtful_commas_ : doubtful_points_);
    } else if (number->with_point && number->with_comma) {
      ++wholes_;
    } else {
      ++(number->with_point ? decimal_points_ : decimal_commas_);
      has_thousands_ |= number->with_point ? number->has_comma() : number->has_point();
    }
    return true;
  }

  // These were categories, which no cell can fail, so there must be little doubt.
  bool Suggests(const pb::Column& /*column*/, int64_t cells) const override {
    const bool has_one_mark = std::min(decimal_points_, decimal_commas_) == 0;
    // 3G, 4G and WiFi are categories.
    const bool is_measure = unit_.empty() || unit_ == "%" || IsCurrency(unit_) ||
                            (!has_several_words_ && values_.distinct() >= 16);
    return marked_ > 0 && is_measure && !may_be_lists_ && misfits_ <= cells / 1000 && 2 * words_ <= cells &&
           has_one_mark && (unit_.empty() || HasUnit()) && (marked_ > 1 || plain_ > 1);
  }

  absl::Status Settle(const pb::FeatureDefaults& /*defaults*/, pb::Column& column) const override {
    if (!column.has_unit() && HasUnit()) column.set_unit(unit_);
    if (column.has_number_style() || may_be_lists_) return absl::OkStatus();
    // Fractions of three digits would not stand beside whole numbers only.
    constexpr int kEnoughForThousands = 30;
    if (decimal_commas_ > decimal_points_) {
      column.set_number_style(has_thousands_ || doubtful_points_ > 0 ? pb::Column::POINT_THOUSANDS
                                                                     : pb::Column::DECIMAL_COMMA);
    } else if (has_thousands_ ||
               (doubtful_commas_ > 0 && decimal_points_ > doubtful_commas_ / 100 && doubtful_commas_ > 1) ||
               (doubtful_commas_ >= kEnoughForThousands && wholes_ > 0 && !has_semicolons_)) {
      column.set_number_style(pb::Column::COMMA_THOUSANDS);
    }
    return absl::OkStatus();
  }

 private:
  bool HasUnit() const {
    return !unit_.empty() && (IsCurrency(unit_) || 2 * with_unit_ > marked_ + plain_ - zeros_);
  }

  int64_t plain_ = 0;
  int64_t zeros_ = 0;  // Among those. They need no unit.
  int64_t marked_ = 0;
  int64_t words_ = 0;
  int64_t misfits_ = 0;
  std::string first_word_;
  bool has_several_words_ = false;
  DistinctCount values_;  // Of the marked.
  bool may_be_lists_ = true;
  std::string unit_;
  int64_t with_unit_ = 0;
  // Of both plain and marked numbers. A doubtful mark has three digits behind it.
  int64_t wholes_ = 0;
  int64_t decimal_points_ = 0;
  int64_t decimal_commas_ = 0;
  int64_t doubtful_points_ = 0;
  int64_t doubtful_commas_ = 0;
  bool has_thousands_ = false;
  bool has_semicolons_ = false;
};

}  // namespace

std::unique_ptr<TypeClues> CreateNumberClues() { return std::make_unique<NumberClues>(); }

}  // namespace tessera::engine
