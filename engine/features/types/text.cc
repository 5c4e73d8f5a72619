// TEXT: free text, as a bag of its words and of its pairs of neighbouring words.
#include <nlohmann/json.hpp>

#include "engine/base/text.h"
#include "engine/features/categories.h"
#include "engine/features/id_writer.h"
#include "engine/features/words.h"

namespace tessera::engine {
namespace {

// Calls `use` with the hash of each word, and behind each but the first with that of its pair.
template <typename Use>
bool ForEachTerm(Cell cell, const Use& use) {
  Digits digits;
  const std::string_view text = cell.Text(digits);
  std::optional<uint64_t> last;
  return IsNull(text) || ForEachWord(text, [&](uint64_t word) {
           const std::optional<uint64_t> before = std::exchange(last, word);
           return use(word) && (!before || use(KeyedRandom(*before, word)));
         });
}

class TextClues final : public TypeClues {
 public:
  bool Add(const SampledCell& cell) override {
    // Chinese and Japanese need no spaces.
    const bool has_words =
        cell.kind != NumberKind::kNumber &&
        std::ranges::any_of(cell.text, [](unsigned char c) { return c == ' ' || (c >= 0xe3 && c <= 0xe9); });
    if (!has_words) return !AreMany(++others_ / 64, words_.cells());
    if (words_.AddCell(cell.text))
      ForEachWord(cell.text, [&](uint64_t word) { return words_.AddPart(word), true; });
    return true;
  }
  bool Suggests(const pb::Column& /*column*/, int64_t cells) const override {
    return 4 * words_.cells() >= cells && words_.PartsRecur();
  }

 private:
  Recurrence words_;
  int64_t others_ = 0;
};

void Observe(Cell cell, const Notation& /*notation*/, ColumnSample& sample) {
  ForEachTerm(cell, [&](uint64_t term) { return ObserveCategory(Cell::OfHash(term), sample), true; });
}

void Infer(ColumnSample& sample, SampleTotals& totals) { InferCategories(sample, sample.bag_ids, totals); }

class Text final : public CategoryFeature {
 public:
  using CategoryFeature::CategoryFeature;

  std::optional<std::string> Encode(Cell cell, const Notation& /*notation*/, RowWriter row) const override {
    IdWriter ids(row, keys, table);
    ForEachTerm(cell, [&](uint64_t term) { return ids.Add(keys.IdOfHash(term)); });
    return ids.Close();
  }

  bool Cross(Cell cell, const Notation& /*notation*/, int /*part*/, CrossedValue use) const override {
    return ForEachTerm(cell, [&](uint64_t term) { return use(term, 1); });
  }

  void Export(Json& json) const override {
    CategoryFeature::Export(json);
    json["type"] = "text";
  }
};

}  // namespace

extern const FeatureType kTextType = {.type = pb::Column::TEXT,
                                      .public_type = ColumnType::kText,
                                      .has_categories = true,
                                      .is_bag = true,
                                      .clues = CreateClues<TextClues>,
                                      .observe = Observe,
                                      .infer = Infer,
                                      .describe = DescribeCategories,
                                      .create = CreateCategories<Text>,
                                      .is_missing = IsEmptyBag};

}  // namespace tessera::engine
