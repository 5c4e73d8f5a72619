// However a table was saved, it trains the same model and gets the same predictions.
#include <gmock/gmock.h>

#include <filesystem>
#include <functional>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "engine/base/random.h"
#include "tests/cli/cli_fixture.h"
#include "tests/data/saved_text.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;
using Row = std::vector<std::string>;
using Table = std::vector<Row>;

enum Column : uint8_t { kLabel, kSize, kCity, kShop, kCode, kTags, kPrice };

// The header, and rows in which every column matters.
Table CleanTable() {
  constexpr std::array kCities = {"Köln", "São Paulo", "NA", "L’Aquila", "Oslo", ""};
  constexpr std::array kCodes = {"007", "7", "6691e292", "12345678901234567890", "12345678901234567891"};
  constexpr std::array kTags = {"é", "a|b", "é|€", ""};
  Random random(1);
  Table table = {{"label", "größe", "city", "shop", "code", "tags", "price"}};
  for (int i = 0; i < 200; ++i) {
    table.push_back(
        {std::to_string(random.Below(2)), i % 9 == 4 ? "" : absl::StrFormat("%.2f", random.Normal()),
         kCities.at(random.Below(kCities.size())), i % 7 == 3 ? "" : std::to_string(40 + random.Below(5)),
         kCodes.at(random.Below(kCodes.size())), kTags.at(random.Below(kTags.size())),
         absl::StrFormat("%.1f", 100 * random.Uniform())});
  }
  return table;
}

std::string Join(const Table& table, const std::string& delimiter = ",", const std::string& line_end = "\n") {
  std::string text;
  for (const Row& row : table) text += absl::StrJoin(row, delimiter) + line_end;
  return text;
}

Table ForRows(Table table, const std::function<void(Row&)>& change) {
  std::for_each(table.begin() + 1, table.end(), change);
  return table;
}

Table WithIndex(Table table, const std::string& name) {
  for (size_t i = 0; i < table.size(); ++i)
    table[i].insert(table[i].begin(), i == 0 ? name : std::to_string(i - 1));
  return table;
}

Table AsPandasWrites(const Table& table) {
  return ForRows(table, [](Row& row) {
    row[kLabel] += ".0";
    if (!row[kShop].empty()) row[kShop] += ".0";
  });
}

std::string WithDecimalCommas(const Table& table) {
  return absl::StrReplaceAll(Join(table, ";"), {{".", ","}});
}

std::string Marked(const std::string& text) { return std::string(kByteOrderMark) + text; }

struct Form {
  const char* name;
  std::string (*save)(const Table& table);
  const char* flags = "";
};

constexpr std::array kForms = std::to_array<Form>({
    {"ByteOrderMark", [](const Table& t) { return Marked(Join(t)); }},
    {"Utf16AsExcelSaves", [](const Table& t) { return Utf16(Marked(Join(t, "\t", "\r\n"))); }},
    {"Utf16BigEndian", [](const Table& t) { return Utf16(Marked(Join(t)), true); }},
    {"Utf16WithoutAMark", [](const Table& t) { return Utf16(Join(t)); }, " --encoding utf-16le"},
    {"Windows1252", [](const Table& t) { return Windows1252(Join(t)); }, " --encoding windows-1252"},
    {"AMarkBeforeTheEncoding", [](const Table& t) { return Marked(Join(t)); }, " --encoding windows-1252"},
    {"Bars", [](const Table& t) { return Join(ForRows(t, [](Row& row) { row[kTags] = '"' + row[kTags] + '"'; }), "|"); }},
    {"CtrlA", [](const Table& t) { return Join(t, "\x01"); }},
    {"TwoColons", [](const Table& t) { return Join(t, "::"); }, " --separator ::"},
    {"AnEscapedSeparator", [](const Table& t) { return Join(t, " \x1f"); }, " --separator ' \\x1f'"},
    {"JoinedWithCat", [](const Table& t) { return Join({t.begin(), t.begin() + 90}) + Marked(Join({t[0]})) + Join({t.begin() + 90, t.end()}); }},
    {"Zeek", [](const Table& t) {
       const Table rows = ForRows(t, [](Row& row) { std::ranges::replace(row, "", "-"); });
       return "#separator \\x09\n#unset_field\t-\n#fields\t" + Join(rows, "\t") + "#close\t2024\n"; }},
    {"CrLf", [](const Table& t) { return Join(t, ",", "\r\n"); }},
    {"CrCrLf", [](const Table& t) { return Join(t, ",", "\r\r\n"); }},
    {"Cr", [](const Table& t) { return Join(t, ",", "\r"); }},
    {"Zstd", [](const Table& t) { return Zstd(Join(t)); }},
    {"ZstdOfUtf16WithCr", [](const Table& t) { return Zstd(Utf16(Marked(Join(t, ",", "\r")))); }},
    {"DecimalCommas", [](const Table& t) { return WithDecimalCommas(t); }},
    {"DecimalCommasFromPandas", [](const Table& t) { return WithDecimalCommas(AsPandasWrites(t)); }},
    {"SeparatorLine", [](const Table& t) { return "sep=;\n" + Join(t, ";"); }},
    {"Tabs", [](const Table& t) { return Join(t, "\t"); }},
    {"SpacesRoundCells", [](const Table& t) { return " " + Join(t, " , ", " \n "); }},
    {"EveryCellQuoted", [](const Table& t) { 
const std::string text = '"' + Join(t, "\",\"", "\"\n\""); return text.substr(0, text.size() - 1); }},
    {"BlankLines", [](const Table& t) { return "\n\n" + Join(t, ",", "\n \n"); }},
    {"Titles", [](const Table& t) { return "Sales, by month\nExported 2024-01-31,,,,,,\n\n" + Join(t); }},
    {"ACommentAsWideAsTheRows", [](const Table& t) { return "# a,b,c,d,e,f,g\n" + Join(t); }},
    {"ManyComments", [](const Table& t) { return Join(Table(60, {"# licence", "terms"})) + Join(t); }},
    {"TrailingSeparator", [](const Table& t) { return Join(t, ",", ",\n"); }},
    {"TrailingSeparatorInRows", [](const Table& t) { return Join(ForRows(t, [](Row& row) { row.emplace_back(); })); }},
    {"TrailingSeparatorInTheHeader", [](const Table& t) { return Join(t).insert(Join({t[0]}).size() - 1, ","); }},
    {"NoLastNewline", [](const Table& t) { return std::string(absl::StripTrailingAsciiWhitespace(Join(t))); }},
    {"PandasIndex", [](const Table& t) { return Join(WithIndex(t, "")); }},
    {"PandasIndexSavedAgain", [](const Table& t) { return Join(WithIndex(WithIndex(t, "Unnamed: 0"), "")); }},
    {"PandasIntegersWithGaps", [](const Table& t) { return Join(AsPandasWrites(t)); }},
    {"HeaderCase",
     [](const Table& t) { return "Label,GRÖßE,CITY,Shop,Code,TAGS,Price\n" + Join({t.begin() + 1, t.end()}); }},
    {"MissingValueSpellings",
     [](const Table& t) {
       constexpr std::array kSpellings = {"NA", "n/a", "#N/A", "NaN", "NULL", "None", "?", "-", "\\N"};
       size_t next = 0;
       return Join(ForRows(t, [&](Row& row) {
         if (row[kSize].empty()) row[kSize] = kSpellings.at(next++ % kSpellings.size());
       }));
     }},
});

class TextTest : public CliTest {
 protected:
  void SetUp() override { scratch_.Write("clean.csv", Join(table_)); }

  std::string Train(const std::string& files) const {
    return TrainAndPredict("--no-shuffle --train-batch-size 16 --categorical shop --train-files " + files,
                           "clean.csv");
  }
  std::string Predict(const std::string& flags) const { return Ok(predict_ + flags); }

  const Table table_ = CleanTable();
  const std::string predict_ = "predict --model trained --device cpu --files ";
  const std::string train_ = "train --holdout 0 --checkpoint-steps 0 --device cpu --train-files ";
};

class TextFormTest : public TextTest, public testing::WithParamInterface<Form> {};

TEST_P(TextFormTest, GivesTheCleanFilesPredictions) {
  scratch_.Write("saved.csv", GetParam().save(table_));
  const std::string expected = Train("clean.csv");
  const std::string saved = std::string("saved.csv") + GetParam().flags;
  EXPECT_EQ(Predict(saved), expected);
  EXPECT_EQ(Predict(saved + " --keep city,tags"), Predict("clean.csv --keep city,tags"));
  EXPECT_EQ(Train(saved), expected);
  EXPECT_EQ(Json(train_ + saved)["train_rows"], 200);  // Shuffled, and with inferred types.
}

INSTANTIATE_TEST_SUITE_P(All, TextFormTest, testing::ValuesIn(kForms),
                         [](const auto& info) { return info.param.name; });

TEST_F(TextTest, FilesMayDifferInOrderCaseAndEncoding) {
  Table second(table_.begin() + 100, table_.end());
  second.insert(second.begin(), {"LABEL", "Größe", "City", "SHOP", "Code", "Tags", "Price"});
  for (Row& row : second) std::reverse(row.begin(), row.end());
  scratch_.Write("1.csv", Join({table_.begin(), table_.begin() + 100}));
  scratch_.Write("2.csv", Utf16(Marked(Join(second, ";"))));
  const std::string flags = "--no-shuffle --train-files ";
  const std::string expected = TrainAndPredict(flags + "clean.csv", "clean.csv");
  EXPECT_EQ(TrainAndPredict(flags + "1.csv 2.csv", "1.csv 2.csv"), expected);
  EXPECT_EQ(Json(train_ + "2.csv --warm-start trained")["train_rows"], 101);
}

TEST_F(TextTest, HeaderCaseChangesNothingWhateverTheJobNames) {
  const std::string rows = Join({table_.begin() + 1, table_.end()});
  scratch_.Write("title.csv", "Label,Größe,City,Shop,Code,Tags,Price\n" + rows);
  scratch_.Write("upper.csv", "Label,GRÖßE,CITY,SHOP,CODE,TAGS,PRICE\n" + rows);
  const std::string flags = "--label Label --no-shuffle --train-files ";
  EXPECT_EQ(TrainAndPredict(flags + "title.csv", "clean.csv"),
            TrainAndPredict(flags + "upper.csv", "clean.csv"));
}

TEST_F(TextTest, WhatLooksLikeANumberOrLikeNothingStaysText) {
  TrainAndPredict("--train-files clean.csv --exact code,city --train-batch-size 16", "clean.csv");
  Table probe = {table_[0]};
  for (const char* code : {"007", "7", "6691e292", "12345678901234567890", "12345678901234567891"}) {
    (probe.emplace_back(table_[1]))[kCode] = code;
    probe.back()[kCity] = "Oslo";
  }
  for (const char* city : {"NA", ""}) probe.emplace_back(table_[1])[kCity] = city;
  scratch_.Write("probe.csv", Join(probe));
  const std::vector<double> predictions = Predictions(Predict("probe.csv"));
  EXPECT_EQ(std::set(predictions.begin(), predictions.end()).size(), 7U);
}

TEST_F(TextTest, BooleansAreTheSameInEveryCase) {
  const auto save = [&](const std::string& no, const std::string& yes) {
    scratch_.Write(yes + ".csv",
                   Join(ForRows(table_, [&](Row& row) { row[kCity] = row[kLabel] == "1" ? yes : no; })));
  };
  save("False", "True");
  save("false", "true");
  save("FALSE", "TRUE");
  const std::string expected = TrainAndPredict("--train-files True.csv --cross city:code", "True.csv");
  EXPECT_EQ(Predict("true.csv"), expected);
  EXPECT_EQ(Predict("TRUE.csv"), expected);
}

TEST_F(TextTest, WhatIsAmbiguousIsNamed) {
  Train("clean.csv");
  const auto expect_both = [&](const std::string& text, const std::string& phrase) {
    scratch_.Write("odd.csv", text);
    ExpectFailure(train_ + "clean.csv odd.csv", 3, {"odd.csv", phrase});
    ExpectFailure(predict_ + "odd.csv", 3, {"odd.csv", phrase});
  };
  const std::string header = Join({table_[0]});
  expect_both(header + "1,\"1,234\",Oslo,40,7,a,1\n",
              "line 2, column 2 ('größe'): '1,234' is not a finite number");
  expect_both(header + "1,1,Oslo,40,7,a,1\n1,1,5,Oslo,40,7,a,\n1,1,Oslo,40,7,a,1\n",
              "line 3, column 8: the row has 8 cells, but the file has 7 columns: '1,1,5,Oslo,40,7,a,'");
  expect_both(header + "1,1,Oslo,40,7,a,1,\n1,1,Oslo,40,7,a,1,\n1,1,5,Oslo,40,7,a,1\n",
              "line 4, column 8 (''): the file's first rows have 7 cells and then a last separator");
  expect_both("label,größe,CITY,City,shop,code,tags,price\n", "2 columns named 'city'");
  expect_both(Utf16(Marked(Join(table_))).substr(0, 1001), "half a character");
  expect_both(Utf16(Join(table_)), "--encoding utf-16le");
  expect_both(Windows1252(Join(table_)), "in its header is not UTF-8");
  expect_both(
      header + "1,1,Oslo,40,7,a,1\n" + Windows1252("1,1,Köln,40,7,a,1\n"),
      "line 3, column 3 ('city'): 'K\\xf6ln' is not UTF-8; name the file's encoding, as in --encoding");
  expect_both("1 |a Oslo |b price:1\n-1 |a Bonn\n", "Vowpal Wabbit");
  expect_both("#separator \\x09\n#fields\t" + Join({table_[0], table_[1]}, "\t") + "#fields\tother\n",
              "a log with other fields");
  ExpectFailure(train_ + "clean.csv --encoding klingon", 2, {"iconv does not know"});
}

TEST_F(TextTest, OneColumnNeverServesTwoThatDifferInCase) {
  scratch_.Write("both.csv", "label,x,X\n1,1,2\n0,2,1\n");
  scratch_.Write("one.csv", "label,x\n1,1\n");
  TrainAndPredict("--train-files both.csv", "both.csv");
  ExpectFailure(predict_ + "one.csv", 3, {"one column for both 'x' and 'X'"});
}

TEST_F(TextTest, PredictKeepsTheLinesOfBadRowsAndDefusesWhatItCopies) {
  Train("clean.csv");
  scratch_.Write("odd.csv",
                 Join({table_[0]}) + "1,1,=Köln,40,7,a,1\n1,1x,\"a \"\"b\"\", c\",40,7,a,1\n1,1,@A1\n");
  const Outcome outcome = Run(predict_ + "odd.csv --keep city --max-bad-rows 2");
  EXPECT_THAT(Lines(outcome.out), testing::ElementsAre("city,prediction", testing::StartsWith("'=Köln,0."),
                                                       R"("a ""b"", c",)", "'@A1,"));
  EXPECT_THAT(outcome.err, HasSubstr("skipped 2 bad rows"));
  EXPECT_THAT(outcome.err, HasSubstr("line 3, column 2 ('größe'): '1x'"));
}

TEST_F(TextTest, LimitsAreRefusedByName) {
  scratch_.Write("wide.csv", "label," + Join({Row(70000, "c")}));
  ExpectFailure(train_ + "wide.csv", 3, {"over 65536 columns"});
  scratch_.Write("long.csv", Zstd(Join(table_) + "1,1,\"" + std::string(3 << 20, 'x')));
  ExpectFailure(train_ + "long.csv", 3, {"line 202: a quote is still open after 1.0 MiB"});
  scratch_.Write("bag.csv", Join(table_) + "1,1,Oslo,40,7," + absl::StrJoin(Row(65537, "a"), "|") + ",1\n");
  ExpectFailure(train_ + "bag.csv", 3, {"line 202, column 6 ('tags')", "over 65536 ids"});
}

// Python's own libraries make these files.
TEST_F(TextTest, XzBzip2AndZipAreReadAndTheirDamageIsNamed) {
  const std::string expected = Train("clean.csv");
  scratch_.Write("pack.py", R"(
import bz2, lzma, zipfile
text = open('clean.csv', 'rb').read()
for name, module in ('xz', lzma), ('bzip2', bz2):
    open(name, 'wb').write(module.compress(text[:999]) + module.compress(text[999:]) + bytes(8))
for name, members in ('zip', ['a.csv', '__MACOSX/._a.csv']), ('two', ['a.csv', 'b.csv']), ('book', ['[Content_Types].xml', 'a']):
    with zipfile.ZipFile(name, 'w', zipfile.ZIP_DEFLATED) as archive:
        for member in members: archive.writestr(member, text)
open('huge', 'wb').write(lzma.compress(text, filters=[{'id': lzma.FILTER_LZMA2, 'dict_size': 1 << 28, 'mf': lzma.MF_HC3}]))
)");
  Ok(Command::Other("python3 pack.py"));
  for (const std::string name : {"xz", "bzip2", "zip"}) {
    EXPECT_EQ(Predict(name), expected);
    EXPECT_EQ(Ok({predict_ + "-", "sh -c 'cat " + name + R"( | "$0" "$@"')"}), expected);
    EXPECT_EQ(Json(train_ + name)["train_rows"], 200);
    std::string bytes = scratch_.Read(name);
    scratch_.Write("odd", bytes.substr(0, bytes.size() - 40));
    ExpectFailure(predict_ + "odd", 3, {"the " + name + " data", "cut short"});
    bytes[200] ^= 4;
    scratch_.Write("odd", bytes);
    ExpectFailure(predict_ + "odd", 3, {"the " + name + " data is damaged"});
  }
  ExpectFailure(predict_ + "two", 3, {"zip archive of 'a.csv', 'b.csv'"});
  ExpectFailure(predict_ + "book", 3, {"is a workbook"});
  ExpectFailure(predict_ + "huge", 3, {"needs a window of over 128.0 MiB"});
}

TEST_F(TextTest, AnEncodingDoesNotStayWithTheModel) {
  scratch_.Write("saved.csv", Windows1252(Join(table_)));
  const std::string expected = Train("clean.csv");
  EXPECT_EQ(Train("saved.csv --encoding cp1252"), expected);
  ExpectFailure(predict_ + "saved.csv", 3, {"--encoding"});
}

TEST_F(TextTest, AZstdWindowIsPlannedOrRefused) {
  const auto planned = [&](int window_bits) -> double {
    scratch_.Write("f.zst", Zstd(Join(table_), window_bits));
    return Json("plan --device cpu --train-files f.zst")["memory"]["host"]["planned"];
  };
  EXPECT_GT(planned(27), planned(20) + (100 << 20));
  scratch_.Write("f.zst", Zstd(Join(table_), 28));
  ExpectFailure(train_ + "f.zst", 3, {"needs a window of over 128.0 MiB", "--long"});
}

}  // namespace
}  // namespace tessera::engine::test
