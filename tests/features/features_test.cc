// From cells to keys and numbers.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "engine/features/cell.h"
#include "engine/features/statistics.h"
#include "engine/features/type_guess.h"
#include "engine/train/prediction_output.h"
#include "kernels/sparse_operands.h"
#include "tests/features/encoding.h"
#include "tests/support/backends.h"
#include "tests/support/files.h"

namespace tessera::engine::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Saved models depend on these. The values are those of the xxhash package and of SplitMix64's reference
// code.
TEST(CellTest, HashesAndStartingValuesNeverChange) {
  EXPECT_EQ(HashCategory(""), 0x2D06800538D394C2U);
  EXPECT_EQ(HashCategory("abc"), 0x78AF5F94892F3950U);
  EXPECT_EQ(BucketOf(HashCategory("abc"), 1000), 471U);
  EXPECT_EQ(KeyedRandom(1234567, 0), 6457827717110365317U);
  EXPECT_EQ(KeyedRandom(1234567, 1), 3203168211198807973U);
  EXPECT_NEAR(KeyedUniform(1234567, 0), 6457827717110365317.0 / 0x1p63 - 1, 2e-7);
}

TEST(CellTest, OnlyAZeroFractionIsTheSameCategory) {
  EXPECT_EQ(HashCategory("42.0"), HashCategory("42"));
  EXPECT_EQ(HashCategory("-1.0"), HashCategory("-1"));
  EXPECT_NE(HashCategory("v1.0"), HashCategory("v1"));
  EXPECT_NE(HashCategory("007"), HashCategory("7"));
}

TEST(CellTest, PlainNumbersAreTheirOwnExactKeys) {
  EXPECT_EQ(ExactKey("0"), 0U);
  EXPECT_EQ(ExactKey("42.0"), 42U);
  EXPECT_EQ(ExactKey("18446744073709551614"), UINT64_MAX - 1);
  EXPECT_EQ(ExactKey("abc"), 0x78AF5F94892F3950U);
  for (const char* text :
       {"", "7", "12345678", "1234567a", "12345678a", "a2345678.0", "-1234567.0", "05db9164"})
    EXPECT_EQ(ExactKeyInline(text), ExactKey(text)) << text;
  for (const char* text : {"", "007", "-1", "42.0.0", "18446744073709551615", "18446744073709551616"}) {
    EXPECT_EQ(ExactKey(text), HashBytes(text)) << text;
  }
}

TEST(CellTest, ReadsNumbersAsStrtodDoes) {
  for (const char* text : {"0", "-0.05", "+3", "1e-3", "12.", ".5", "999999999999999",
                           "123456789012345678901", "0.1234567890123456789", "-1.5E+10", "4.35"}) {
    double value = NAN;
    EXPECT_EQ(ParseNumber(text, ',', value), NumberKind::kNumber) << text;
    EXPECT_EQ(value, std::strtod(text, nullptr)) << text;
  }
  double value = 0;
  for (const char* text : {"", "?", "NA", "nan", "NULL", "-"}) {
    EXPECT_EQ(ParseNumber(text, ',', value), NumberKind::kMissing) << text;
  }
  for (const char* text : {"abc", "inf", ".", "-."}) {
    EXPECT_EQ(ParseNumber(text, ',', value), NumberKind::kWord) << text;
  }
  for (const char* text : {"1x", "1e999", "1,5", "+-1", "1.2.3", "0x10", "1 2"}) {
    EXPECT_EQ(ParseNumber(text, ',', value), NumberKind::kInvalid) << text;
  }
  EXPECT_EQ(ParseNumber("1,5", ';', value), NumberKind::kNumber);
  EXPECT_EQ(value, 1.5);
}

TEST(CellTest, BagsOfAnyLengthSplitAsAbseilSplitsThem) {
  constexpr std::string_view kBytes = "||}\xfc abcdefg";  // Two of them are one bit from the separator.
  std::mt19937 random(1);
  for (size_t trial = 0; trial < 2000; ++trial) {
    std::vector<char> bytes(trial % 200);  // With nothing behind them, for a sanitizer.
    for (char& byte : bytes) byte = kBytes[random() % kBytes.size()];
    const std::string text(bytes.begin(), bytes.end());
    std::vector<std::string> expected;
    for (const absl::string_view value : absl::StrSplit(text, '|', absl::SkipWhitespace())) {
      expected.emplace_back(absl::StripAsciiWhitespace(value));
    }
    std::vector<std::string> values;
    ForEachBagValue(std::string_view(bytes.data(), bytes.size()), '|',
                    [&](Cell value) { return !values.emplace_back(value.text()).empty(); });
    ASSERT_EQ(values, expected) << text;
  }
}

TEST(CsvOutputTest, QuotesTextAndDefusesFormulas) {
  const KeptColumns kept{.written = {{"plain"}, {"a,\"b\"\n"}, {"=1+2"}, {"\t@SUM(A1)"}, {"-1.5"}}};
  const Scratch scratch;
  const auto file = Value(LocalFileSystem().Create(scratch.Path("out")));
  const FeatureSchema features;
  Must(Value(PredictionWriter::Create({*file}, kept, features))->Finish());
  Must(file->Commit());
  EXPECT_EQ(scratch.Read("out"), "plain,\"a,\"\"b\"\"\n\",'=1+2,\"'\t@SUM(A1)\",-1.5,prediction\n");
}

pb::Column::Type Guess(std::initializer_list<const char*> cells, const char* stray = nullptr) {
  TypeGuess guess(pb::Column::default_instance());
  for (int i = 0; i < 10; ++i) {
    for (const char* cell : cells) guess.Add(cell, cell, {});
  }
  if (stray != nullptr) guess.Add(stray, stray, {});
  return guess.Result();
}

TEST(StatisticsTest, GuessesTypes) {
  EXPECT_EQ(Guess({"1", "2.5", "?", ""}), pb::Column::NUMERIC);
  EXPECT_EQ(Guess({"1", "2"}, "oops"), pb::Column::NUMERIC);
  EXPECT_EQ(Guess({"red", "7"}), pb::Column::CATEGORICAL);
  EXPECT_EQ(Guess({"007", "123"}), pb::Column::CATEGORICAL);
  EXPECT_EQ(Guess({"12345678901234567890", "1"}), pb::Column::CATEGORICAL);
  EXPECT_EQ(Guess({"a|b", "c"}), pb::Column::MULTI);
  EXPECT_EQ(Guess({"10.0.0.1", "::1", ""}, "oops"), pb::Column::IP);
  EXPECT_EQ(Guess({"10.0.0.1", "1.2.3"}), pb::Column::CATEGORICAL);
}

TEST(StatisticsTest, SuspectsDecoratedNumbers) {
  const auto suspected = [](const char* cell) {
    TypeGuess guess(pb::Column::default_instance());
    guess.Add(cell, cell, {';'});
    return guess.SuspectedNumber().has_value();
  };
  for (const char* cell : {"12.5 kg", "$5", "45%", "1 234,5"}) EXPECT_TRUE(suspected(cell)) << cell;
  for (const char* cell : {"12", "62770d79", "v12", "10.0.0.1", "11th", "2024-01-02", "red"}) {
    EXPECT_FALSE(suspected(cell)) << cell;
  }
}

TEST(StatisticsTest, BinsHoldEqualCountsAndACommonValueAlone) {
  std::vector<double> values(100);
  std::iota(values.begin(), values.end(), 1);
  EXPECT_THAT(EqualFrequencyBoundaries(values, 4), ElementsAre(26, 51, 76));
  values.insert(values.begin(), 900, 0);
  EXPECT_THAT(EqualFrequencyBoundaries(values, 5), ElementsAre(1, 26, 51, 76));
  EXPECT_THAT(EqualFrequencyBoundaries({}, 5), ElementsAre());
}

TEST(StatisticsTest, MomentsSurviveALargeOffset) {
  const Moments moments = MomentsOf(std::vector{1e15 - 3, 1e15 + 3}, false);
  EXPECT_EQ(moments.mean, 1e15);
  EXPECT_EQ(moments.stddev, 3);
  EXPECT_EQ(MomentsOf(std::vector{2.0, 2.0}, false).stddev, 1);
}

class EncoderTest : public testing::Test, public Encoding {
 protected:
  EncoderTest()
      : Encoding(R"(
    label { column: "y" weight_column: "w" positive: "1" negative: "0" }
    input { max_ids_per_row: 8 }
    columns { name: "x" type: NUMERIC mean: 10 stddev: 2 bins: 3 bin_boundaries: [5, 12] }
    columns { name: "c" type: CATEGORICAL hash_buckets: 1000 }
    columns { name: "id" type: CATEGORICAL identity_rows: 7 }
    columns { name: "bag" type: MULTI identity_rows: 50 }
    crosses { columns: ["x", "c"] hash_buckets: 1073741824 }
    crosses { columns: ["c", "bag"] hash_buckets: 1073741824 })") {}
};

TEST(WeightedEncoderTest, EveryBagKeyGetsItsWeight) {
  Encoding encoding(R"(
    input { max_ids_per_row: 8 }
    columns { name: "bag" type: MULTI identity_rows: 9 }
    columns { name: "a" type: WEIGHTED identity_rows: 100 encoding: QUOTIENT_REMAINDER }
    columns { name: "b" type: WEIGHTED hash_buckets: 1 }
    crosses { columns: ["a", "b"] hash_buckets: 1 })",
                    {EncoderOptions::Labels::kNone, {"b"}, 100});
  const RowFormat& format = encoding.format();
  EncodedRow& row = encoding.row();
  ASSERT_EQ(encoding.Encode({"0", "8", " 42:0.5  7:0 13:-2", "x:y:3"}), "");
  EXPECT_THAT(std::vector(format.BagKeys(row), format.BagKeys(row) + row.bag_keys),
              ElementsAre(8, 4, 1, 2, 3, 0, 0, 0));
  EXPECT_THAT(std::vector(format.BagWeights(row), format.BagWeights(row) + row.bag_keys),
              ElementsAre(1, 0.5, -2, 0.5, -2, 3, 1.5, -6));
  std::string_view note(format.Note(row), row.note_bytes);
  EXPECT_EQ(Cell::Unpack(note).text(), "x:y:3");
  EXPECT_THAT(encoding.Encode({"0", "8", "42", ""}), HasSubstr("'42' is not an id, a colon"));
}

TEST_F(EncoderTest, EncodesEveryKindOfColumn) {
  ASSERT_EQ(Encode({"+1", "2.5", "12", "abc", "6", "3| 49||3"}), "");
  EXPECT_EQ(row().label, 1);
  EXPECT_EQ(row().weight, 2.5);
  EXPECT_EQ(format().Numbers(row())[0], 1);
  EXPECT_THAT((std::vector{key(0), key(1), key(2)}), ElementsAre(3, 471, 6));
  EXPECT_EQ(format().BagSizes(row())[0], 3U);
  EXPECT_EQ(format().BagSizes(row())[1], 3U);
  const uint64_t* keys = format().BagKeys(row());
  EXPECT_THAT(std::vector(keys, keys + 3), ElementsAre(3, 49, 3));
  EXPECT_EQ(keys[3], keys[5]);
  EXPECT_NE(keys[3], keys[4]);
}

TEST_F(EncoderTest, EncodesMissingCells) {
  ASSERT_EQ(Encode({"0", "0", "?", "", "", ""}), "");
  EXPECT_EQ(format().Numbers(row())[0], 0);
  EXPECT_THAT((std::vector{key(0), key(1), key(2)}), ElementsAre(0, 175, kNoKey));
  EXPECT_EQ(row().bag_keys, 0U);
}

TEST_F(EncoderTest, ClipsOutliers) {
  ASSERT_EQ(Encode({"0", "1", "-1e300", "", "", ""}), "");
  EXPECT_EQ(format().Numbers(row())[0], -100);
  EXPECT_EQ(key(0), 1U);
}

TEST_F(EncoderTest, CrossesANumberByItsBin) {
  const auto cross_of = [&](const char* x, const char* c) {
    EXPECT_EQ(Encode({"0", "1", x, c, "", ""}), "");
    return key(3);
  };
  EXPECT_EQ(cross_of("5", "a"), cross_of("11.9", "a"));
  EXPECT_NE(cross_of("5", "a"), cross_of("4.9", "a"));
  EXPECT_NE(cross_of("5", "a"), cross_of("5", "b"));
}

TEST_F(EncoderTest, NamesTheBadCell) {
  EXPECT_THAT(Encode({"2", "1", "1", "", "", ""}), HasSubstr("0: the label '2' is neither"));
  EXPECT_THAT(Encode({"1", "-1", "1", "", "", ""}), HasSubstr("1: the weight '-1'"));
  EXPECT_THAT(Encode({"1", "1", "1\x1b", "", "", ""}), HasSubstr("2: '1\\x1b' is not a finite number"));
  EXPECT_THAT(Encode({"1", "1", "1", "", "7", ""}), HasSubstr("4: '7' is not an id from 0 to 6"));
  EXPECT_THAT(Encode({"1", "1", "1", "", "-1", ""}), HasSubstr("4: '-1' is not an id"));
  EXPECT_THAT(Encode({"1", "1", "1x", "", "-1", ""}), HasSubstr("2: '1x' is not a finite number"));
  EXPECT_THAT(Encode({"1", "1", "1", "", "", "1|50"}), HasSubstr("5: '50' is not an id"));
  EXPECT_THAT(Encode({"1", "1", "1", "", "", "1|2|3|4|5|6|7|8|9"}),
              HasSubstr("5: the row's bags hold over 8 ids"));
  EXPECT_THAT(Encode({"1", "1", "1", "", "", "1|2|3|4|5"}), HasSubstr("-1: the row's bags hold over 8 ids"));
}

}  // namespace
}  // namespace tessera::engine::test
