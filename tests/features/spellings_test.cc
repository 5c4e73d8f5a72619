// What the spellings of other programs mean. The right values were worked out by hand, or by Python's
// datetime.
#include <gmock/gmock.h>

#include "absl/strings/str_format.h"
#include "engine/base/random.h"
#include "engine/data/plain_spelling.h"
#include "engine/features/list_text.h"
#include "engine/features/number_marks.h"
#include "engine/features/time_text.h"
#include "engine/features/words.h"

namespace tessera::engine::test {
namespace {

using testing::ElementsAre;
using Style = NumberFormat::Style;

constexpr Notation kFolding{.folds = true};

TEST(SpellingTest, AValueHasOneSpelling) {
  for (const auto& [written, value] : std::initializer_list<std::pair<const char*, const char*>>{
           {"\\N", ""},
           {"NULL", ""},
           {"null", ""},
           {"NA", "NA"},
           {"1e+05", "100000"},
           {"1.5E+003", "1500"},
           {"-2.50e-1", "-0.25"},
           {"1e-5", "1e-05"},
           {"6691e292", "6691e292"},
           {"e+05", "e+05"},
           {"1e+999", "1e+999"},
           {"Ko\u0308ln", "Köln"},
           {"e\u0301", "é"},
           {"\u1112\u1161\u11ab", "한"},
           {"Москва", "Москва"},
           {"a long name, of Ko\u0308ln and more", "a long name, of Köln and more"}}) {
    EXPECT_EQ(kFolding.Fold(written).ToString(), value) << written;
    EXPECT_EQ(Notation().Fold(written).ToString(), written);
  }
}

TEST(SpellingTest, TheShortcutsPassOverNothingThatFolds) {
  constexpr std::array kPieces = {"1",  "25", "e",    "E",    "+", "-",      ".",
                                  "\\", "N",  "NULL", "null", "a", "\u0301", "0000"};
  Random random(1);
  int folded = 0;
  for (int i = 0; i < 50000; ++i) {
    std::string text;
    for (uint64_t left = 1 + random.Below(5); left > 0; --left)
      text += kPieces.at(random.Below(kPieces.size()));
    if (FoldSpelling(text).ToString() == text) continue;
    ++folded;
    ASSERT_TRUE(MayFold(text)) << text;
    ASSERT_FALSE(
        IsPlainlySpelled(std::string(random.Below(200), ',') + text + std::string(random.Below(70), ',')))
        << text;
  }
  EXPECT_GT(folded, 1000);
  EXPECT_TRUE(IsPlainlySpelled("68fd1e64\t-1\tnu\te\n" + std::string(200, 'l')));
}

std::string Amount(const char* cell, const NumberFormat& format = {}, char delimiter = ',') {
  double value = 0;
  return format.ParseAmount(cell, delimiter, value) == NumberKind::kNumber ? absl::StrFormat("%.12g", value)
                                                                           : "bad";
}

TEST(NumberMarksTest, ReadsWhatLeavesNoDoubt) {
  for (const auto& [written, value] :
       std::initializer_list<std::pair<const char*, const char*>>{{"$5", "5"},
                                                                  {"-$5.25", "-5.25"},
                                                                  {"$-5", "-5"},
                                                                  {"($1,200)", "-1200"},
                                                                  {"(7)", "-7"},
                                                                  {"\u22123.5", "-3.5"},
                                                                  {"1,234.50", "1234.5"},
                                                                  {"1.234,50 €", "1234.5"},
                                                                  {"1,234,567", "1234567"},
                                                                  {"12,34,567", "1234567"},
                                                                  {"1\u202f234", "1234"},
                                                                  {"1'234.5", "1234.5"},
                                                                  {"US$ 3", "3"},
                                                                  {"1,234", "bad"},
                                                                  {"1,5", "bad"},
                                                                  {"12o", "bad"},
                                                                  {"12 kg", "bad"},
                                                                  {"12%", "bad"},
                                                                  {"1,23,4", "bad"},
                                                                  {"Room 5", "bad"},
                                                                  {"(-7)", "bad"},
                                                                  {"5-7", "bad"}}) {
    EXPECT_EQ(Amount(written), value) << written;
  }
}

TEST(NumberMarksTest, AColumnSettlesTheRest) {
  EXPECT_EQ(Amount("12.5%", {.unit = "%"}), "0.125");
  EXPECT_EQ(Amount("12 kg", {.unit = "kg"}), "12");
  EXPECT_EQ(Amount("12 lb", {.unit = "kg"}), "bad");
  EXPECT_EQ(Amount("€5", {.unit = "$"}), "bad");
  EXPECT_EQ(Amount("1,234", {Style::kCommaThousands}, ';'), "1234");
  EXPECT_EQ(Amount("1,234", {}, ';'), "1.234");
  EXPECT_EQ(Amount("1,234", {Style::kDecimalComma}), "1.234");
  EXPECT_EQ(Amount("1.234", {Style::kDecimalComma}), "1.234");
  EXPECT_EQ(Amount("1.234", {Style::kPointThousands}), "1234");
  EXPECT_EQ(Amount("1.234", {Style::kWholeNumbers}, ';'), "1234");
  EXPECT_EQ(Amount("1.234", {Style::kWholeNumbers}), "1.234");
  EXPECT_EQ(Amount("1,234", {Style::kWholeNumbers}), "1234");
  EXPECT_EQ(Amount("1234.5", {Style::kPointThousands}), "1234.5");
}

int64_t Seconds(Cell cell, const char* format = "") {
  return absl::ToUnixSeconds(TimeFormat(format).Parse(cell).value_or(absl::FromUnixSeconds(-1)));
}

TEST(TimeTextTest, EverySpellingOfAnInstantIsThatInstant) {
  for (const char* written : {"2024-01-31T13:05:00Z",
                              "2024-01-31 13:05",
                              "2024/1/31 13:05:00.25",
                              "2024-01-31T14:05:00+01:00",
                              "2024-01-31 08:05:00 -0500",
                              "2024-01-31 15:05:00+02",
                              "2024-01-31 13:05:00,120",
                              "2024-01-31 13:05:00 UTC",
                              "20240131T130500Z",
                              "1/31/2024 1:05 PM",
                              "31/01/24 13:05",
                              "31.01.2024 13:05",
                              "31-Jan-2024 13:05",
                              "January 31st, 2024 at 1:05 pm",
                              "Wed, 31 Jan 2024 13:05:00 GMT",
                              "Wed Jan 31 13:05:00 +0000 2024",
                              "[31/Jan/2024:06:05:00 -0700]",
                              "2024-01-31 13:05 PST",
                              "Wed Jan 31 2024 14:05:00 GMT+0100 (CET)",
                              "2024-01-31 13:05 America/New_York",
                              "20240131_130500",
                              "20240131 13:05:00",
                              "2024年1月31日 13:05",
                              "202401311305",
                              "20240131130500",
                              "1706706300",
                              "1706706300.0",
                              "1706706300250",
                              "1706706300000000",
                              "1706706300000000000"}) {
    EXPECT_EQ(Seconds(written), 1706706300) << written;
  }
  EXPECT_EQ(Seconds(Cell::OfInteger(20240131)), 1706659200);
  EXPECT_EQ(Seconds("14102100", "%y%m%d%H"), 1413849600);
  EXPECT_EQ(Seconds("45322", "%s"), 45322);
  EXPECT_EQ(Seconds("12:30 AM"), 1800);
  for (const char* other : {"2024-02-30", "1.2.10", "24-01-31", "10.0.0.1", "555-123-4567", "25:00", "May",
                            "08:00-17:00", "45322", "%Y"})
    EXPECT_EQ(Seconds(other), -1) << other;
}

TEST(TimeTextTest, TheShortcutAgreesWithAbseil) {
  Random random(1);
  for (int i = 0; i < 5000; ++i) {
    const std::string text =
        absl::StrFormat("%04d-%02d-%02d %02d:%02d:%02d", 1900 + random.Below(200), random.Below(14),
                        random.Below(33), random.Below(26), random.Below(62), random.Below(63));
    absl::Time time;
    const bool is_time = absl::ParseTime("%Y-%m-%d %H:%M:%S", text, &time, nullptr);
    ASSERT_EQ(Seconds(text), is_time ? absl::ToUnixSeconds(time) : -1) << text;
  }
}

TEST(TimeTextTest, DayAndMonthAreNeverGuessed) {
  EXPECT_EQ(Seconds("01/02/2024"), -1);
  EXPECT_TRUE(TimeFormat().IsAmbiguous("01/02/2024"));
  EXPECT_EQ(Seconds("01/02/2024", "%d/%m/%Y"), 1706745600);
  EXPECT_EQ(Seconds("2/1/24 0:00", "%m/%d/%Y"), 1706745600);
  EXPECT_EQ(Seconds("01.02.2024"), 1706745600);
  EXPECT_EQ(Seconds("2024-02-01", "%d/%m/%Y"), 1706745600);
  EXPECT_EQ(Seconds("13/02/2024", "%m/%d/%Y"), -1);
}

std::vector<std::string> Values(const char* cell, char separator = 0) {
  std::vector<std::string> values;
  ForEachListValue(cell, kFolding, separator,
                   [&](Cell value) { return values.push_back(value.ToString()), true; });
  return values;
}

TEST(ListTextTest, ListsAsProgramsPrintThem) {
  for (const char* cell :
       {R"(["a b", null, "K\u00f6ln, \"\ud83d\ude00\""])", R"(['a b', None, 'K\xf6ln, "😀"'])",
        "['a b'\n 'Köln, \"😀\"']", R"({"a b",NULL,"Köln, \"😀\""})",
        R"((np.str_('a b'), np.str_('Köln, "😀"')))", "a b|Köln, \"😀\""})
    EXPECT_THAT(Values(cell), ElementsAre("a b", "Köln, \"😀\"")) << cell;
  for (const char* cell : {"[1 22 -3]", "[1, 22, -3]", "{1,22,-3}", "1|22|-3", "1; 22;-3"})
    EXPECT_THAT(Values(cell, ';'), ElementsAre("1", "22", "-3")) << cell;
  EXPECT_THAT(Values("[New York]"), ElementsAre("New York"));
  EXPECT_THAT(Values("[a]|[b]"), ElementsAre("[a]", "[b]"));
  EXPECT_THAT(Values("(a)|(b)"), ElementsAre("(a)", "(b)"));
  for (const char* cell : {"[]", "{}", "NULL"}) EXPECT_THAT(Values(cell), ElementsAre()) << cell;
}

std::string Items(const char* cell, char separator = 0) {
  std::string items;
  const auto add = [&](std::string_view id, double weight) {
    return items += absl::StrFormat("%s=%g ", id, weight), true;
  };
  return ForEachItem(cell, kFolding, separator, add) ? "bad" : items;
}

TEST(ListTextTest, WeightedListsAndVectors) {
  for (const char* cell : {"3:0.5 7:2 9:0", "3:0.5|7:2", R"({"3": 0.5, "7":2, "9": null})",
                           "{3: 0.5, '7': 2.0}", "(10,[3,7],[0.5,2.0])"})
    EXPECT_EQ(Items(cell), "3=0.5 7=2 ") << cell;
  EXPECT_EQ(Items("New York:1, Oslo:2", ','), "New York=1 Oslo=2 ");
  for (const char* cell : {"a b:1", R"({"a": 1x})", R"({"a"})", "(3,[3],[1])"})
    EXPECT_EQ(Items(cell), "bad") << cell;

  for (const char* cell : {"[0.5, 0, -2e-1]", "[ 0.5  0.  -0.2]", "{0.5,0,-0.2}", "0.5;0;-.2", "0.5 0 -0.2",
                           "(3,[0,2],[0.5,-0.2])"}) {
    std::array<double, 3> entries{};
    EXPECT_EQ(ForEachVectorEntry(cell, [&](size_t i, double value) { entries.at(i) = value; }), 3U) << cell;
    EXPECT_THAT(entries, ElementsAre(0.5, 0, -0.2)) << cell;
  }
}

TEST(WordsTest, AreRunsOfLettersInLowerCase) {
  std::vector<uint64_t> hashes;
  ForEachWord("It's 2 ÜBER-Ko\u0308ln… Москва東京a",
              [&](uint64_t hash) { return hashes.push_back(hash), true; });
  std::vector<uint64_t> expected;
  for (const char* word : {"it", "s", "2", "über", "köln", "москва", "東", "京", "a"})
    expected.push_back(HashBytes(word));
  EXPECT_EQ(hashes, expected);
}

}  // namespace
}  // namespace tessera::engine::test
