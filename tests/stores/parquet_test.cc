#include "engine/io/parquet.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>

#include "absl/strings/str_join.h"
#include "engine/base/random.h"
#include "engine/io/forwarding_file_system.h"
#include "engine/memory/host.h"
#include "kernels/cpu/thread_pool.h"
#include "tests/stores/parquet_text.h"
#include "tests/stores/parquet_writer.h"
#include "tests/support/files.h"

namespace tessera::engine::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// Of all columns, unless some are selected.
absl::StatusOr<std::string> TextOf(const std::string& path, ParquetSelection selection = {}) {
  TESSERA_ASSIGN_OR_RETURN(const auto file, OpenParquet(LocalFileSystem(), path));
  if (selection.columns.empty()) {
    selection.columns.resize(file->columns().size());
    std::iota(selection.columns.begin(), selection.columns.end(), 0);
  }
  return ParquetText(*file->Read(selection), selection.columns.size() + selection.constants.size());
}

class ParquetTest : public testing::Test {
 protected:
  void SetUp() override { RequireArrow(); }

  std::string Write(const std::vector<ParquetTestColumn>& columns, const ParquetTestOptions& options = {}) {
    return WriteParquet(scratch_.Path("table.parquet"), columns, options);
  }
  std::string Cells(const std::string& type, const std::string& values,
                    const ParquetTestOptions& options = {}) {
    return absl::StrJoin(Lines(TextOf(Write({{"x", type, values}}, options)).value()), " ; ");
  }

  Scratch scratch_;
};

TEST_F(ParquetTest, NumbersReadAsPeopleWriteThem) {
  EXPECT_EQ(Cells("int8", "[42, -128]"), "42 ; -128");
  EXPECT_EQ(Cells("uint32", "[4294967295]"), "4294967295");
  EXPECT_EQ(Cells("int64", "[-9223372036854775808, 9007199254740993]"),
            "-9223372036854775808 ; 9007199254740993");
  EXPECT_EQ(Cells("uint64", "[18446744073709551615]"), "18446744073709551615");
  EXPECT_EQ(Cells("float", "[0.1, 42, 1000000, 1e-5, 3e38, -0.0001]"),
            "0.1 ; 42 ; 1000000 ; 1e-05 ; 3e+38 ; -0.0001");
  EXPECT_EQ(Cells("double", "[0.30000000000000004, 1e15, 1e16, NaN, -Inf]"),
            R"(0.30000000000000004 ; 1000000000000000 ; 1e+16 ;  ; -inf)");
  EXPECT_EQ(Cells("halffloat", "[0.1, 1000, -2.5]"), "0.1 ; 1000 ; -2.5");
  EXPECT_EQ(Cells("bool", "[true, false]"), "true ; false");
  for (const bool like_spark : {false, true}) {
    EXPECT_EQ(Cells("decimal_9_2", R"(["42.00", "-0.05", "100.50", "0.00"])", {.like_spark = like_spark}),
              "42 ; -0.05 ; 100.5 ; 0");
  }
  EXPECT_EQ(Cells("decimal_30_4", R"(["-12345678901234567890123456.7890"])"),
            "-12345678901234567890123456.789");
}

TEST_F(ParquetTest, TimesReadAsTheCalendarHasThem) {
  EXPECT_EQ(Cells("date32", "[0, 19782, -1]"), "1970-01-01 ; 2024-02-29 ; 1969-12-31");
  EXPECT_EQ(Cells("time_us", "[45000000250]"), "12:30:00.00025");
  for (const char* type : {"timestamp_ms", "timestamp_ns"}) {
    for (const bool like_spark : {false, true}) {
      EXPECT_EQ(
          Cells(type, R"(["2024-01-31 12:30:00", "1969-12-31 23:59:59.250"])", {.like_spark = like_spark}),
          "2024-01-31 12:30:00 ; 1969-12-31 23:59:59.25");
    }
  }
}

TEST_F(ParquetTest, CellsKeepTheirTypesAndRowsAreMeasuredAsCsv) {
  const std::string path = Write({{"s", "string", R"([" 007 ", "say \"hi\" ", "two\nlines", " "])"},
                                  {"n", "int64", "[-12, 3000000000, 7, null]"},
                                  {"x", "float", "[0.1, 2.5, 1e-7, NaN]"},
                                  {"l", "list<string>", R"([["a", "b"], ["c,d"], ["e"], []])"}});
  const auto rows = OpenParquet(LocalFileSystem(), path).value()->Read({.columns = {0, 1, 2, 3}});
  EXPECT_EQ(ParquetText(*rows->Fork(), 4).value(),
            "007,-12,0.1,a|b\nsay \"hi\" ,3000000000,2.5,c,d\ntwo\nlines,7,1e-07,e\n,,,\n");
  std::string buffer(200, '\0');
  for (const std::string csv : {" 007 ,-12,0.1,a|b\n", "\"say \"\"hi\"\" \",3000000000,2.5,\"c,d\"\n",
                                "\"two\nlines\",7,1e-07,e\n", "\"\",,,\n"}) {
    const PackedSize size = rows->Read(buffer, 1, OnThisThread).value();
    EXPECT_EQ(size.text_bytes, csv.size());
    EXPECT_EQ(size.text_lines, std::ranges::count(csv, '\n'));
    const std::vector<Cell> row = RowsOfTiles({buffer.data(), size.bytes}, 4).at(0);
    for (size_t column = 0;
         const auto kind : {Cell::Kind::kText, Cell::Kind::kInteger, Cell::Kind::kReal, Cell::Kind::kList}) {
      const Cell cell = row[column++];
      EXPECT_TRUE(cell.empty() || cell.kind() == kind) << csv;
    }
  }
}

TEST_F(ParquetTest, ListsLoseTheirNullsAndHaveALimit) {
  EXPECT_EQ(Cells("list<int64>", "[[1, 2], [], null, [null, 3, null, 4], [5]]"), "1|2 ;  ;  ; 3|4 ; 5");
  const std::string path = Write({{"tags", "list<string>", R"([["a"], ["bbbbb", "ccccc"]])"}});
  EXPECT_THAT(std::string(TextOf(path, {.max_row_bytes = 10}).status().message()),
              AllOf(HasSubstr("row 2, column 'tags'"), HasSubstr("input.max_row_size")));
}

TEST_F(ParquetTest, AnUnsupportedColumnMattersOnlyIfItIsRead) {
  const std::string path = Write({{"m", "map<string>", R"([[["k", "v"]]])"},
                                  {"user", "struct<list<float>>", R"([{"a": [0.5], "b": [1, 2]}])"},
                                  {"deep", "list<list<int8>>", "[[[1]]]"},
                                  {"y", "bool", "[true]"}});
  const auto file = OpenParquet(LocalFileSystem(), path).value();
  EXPECT_THAT(file->columns(),
              testing::ElementsAre(ParquetColumn{"m", "a map to other values than numbers"},
                                   ParquetColumn{"user.a", "", ParquetColumn::Shape::kList, ValueType::kReal},
                                   ParquetColumn{"user.b", "", ParquetColumn::Shape::kList, ValueType::kReal},
                                   ParquetColumn{"deep", "a list of lists"},
                                   ParquetColumn{.name = "y", .type = ValueType::kBoolean}));
  EXPECT_EQ(TextOf(path, {.columns = {4, 2}, .constants = {"a", "7"}}).value(), "true,1|2,a,7\n");
  EXPECT_EQ(ParquetText(*file->Read({.constants = {"7"}}), 1).value(), "7\n");
}

struct RandomTable {
  RandomTable(int count, uint64_t seed) {
    Random random(seed);
    std::array<std::vector<std::string>, 3> json;
    for (int row = 0; row < count; ++row) {
      const std::string word =
          random.Below(5) == 0 ? "" : absl::StrFormat("w%x", random.Below(1 << (row % 30)));
      std::vector<uint64_t> ids(random.Below(50) == 0 ? 700 : random.Below(4));
      for (uint64_t& id : ids) id = random.Below(1000);
      json[0].push_back(std::to_string(row));
      json[1].push_back(word.empty() ? "null" : '"' + word + '"');
      json[2].push_back("[" + absl::StrJoin(ids, ",") + "]");
      rows.push_back(absl::StrFormat("%d,%s,%s\n", row, word, absl::StrJoin(ids, "|")));
    }
    const auto array = [&](int column) { return "[" + absl::StrJoin(json.at(column), ",") + "]"; };
    columns = {{"n", "int32", array(0)}, {"word", "string", array(1)}, {"ids", "list<int64>", array(2)}};
  }

  std::vector<ParquetTestColumn> columns;
  std::vector<std::string> rows;
};

TEST_F(ParquetTest, RandomTablesReadBackAcrossPagesGroupsPiecesAndForks) {
  uint64_t seed = 0;
  for (const char* compression : {"uncompressed", "snappy", "gzip", "zstd", "brotli", "lz4_raw"}) {
    SCOPED_TRACE(compression);
    Random random(++seed);
    const RandomTable table(3000, seed);
    const int rows_per_group = 700 + static_cast<int>(random.Below(700));
    const std::string path = Write(table.columns, {rows_per_group, 1, compression, seed % 2 == 0, 500});
    const auto file = OpenParquet(LocalFileSystem(), path).value();
    const auto stream = file->Read({.columns = {0, 1, 2}});
    const std::string expected = absl::StrJoin(table.rows, "");
    for (size_t done = 0; done < expected.size();) {
      EXPECT_EQ(ParquetText(*stream->Fork(), 3).value(), expected.substr(done));
      const std::string piece = ParquetText(*stream, 3, random.Below(4), 1 + random.Below(60000)).value();
      ASSERT_EQ(piece, expected.substr(done, piece.size()));
      done += piece.size();
    }
    EXPECT_EQ(stream->rows_read(), 3000);
    EXPECT_EQ(
        TextOf(path, {.first_group = 1, .end_group = 2}).value(),
        absl::StrJoin(table.rows.begin() + rows_per_group, table.rows.begin() + 2 * rows_per_group, ""));
  }
}

// The kinds of text in a column change every so often, and with them the way in which it is packed.
TEST_F(ParquetTest, BlocksEndWhereThoseOfCsvWouldOnAnyThreads) {
  // In JSON, as read, and as CSV.
  using Value = std::array<std::string, 3>;
  std::vector<Value> texts = {{"null", "", ""}};
  for (const std::string& same :
       std::vector<std::string>{"a", "abc", "12345678", "a b", "123456789", std::string(255, 'x'),
                                "an id with spaces", std::string(256, 'x'), "Köln"})
    texts.push_back({'"' + same + '"', same, same});
  texts.push_back({R"("padded far behind ")", "padded far behind", "padded far behind "});
  texts.push_back({R"(" b")", "b", " b"});
  texts.push_back({R"("a,b")", "a,b", R"("a,b")"});
  constexpr size_t kColumns = 20;
  constexpr size_t kBlockBytes = 3000;
  Random random(1);
  std::vector<std::vector<std::string>> json(kColumns);
  std::vector<std::string> blocks(1);
  for (size_t row = 0, csv_bytes = 0; row < 5000; ++row) {
    for (size_t column = 0; column < kColumns; ++column) {
      const std::string number =
          std::to_string((static_cast<int64_t>(random.Below(1ULL << 63)) >> random.Below(63)) - 5);
      const size_t kinds = 1 + (row / 1100 * 5 + column / 2) % texts.size();
      const Value value = column % 2 == 0        ? texts[random.Below(kinds)]
                          : random.Below(4) == 0 ? texts[0]
                                                 : Value{number, number, number};
      json[column].push_back(value[0]);
      blocks.back() += value[1] + (column + 1 == kColumns ? '\n' : ',');
      csv_bytes += value[2].size() + 1;
    }
    if (csv_bytes < kBlockBytes) continue;
    blocks.emplace_back();
    csv_bytes = 0;
  }
  std::vector<ParquetTestColumn> columns;
  ParquetSelection selection;
  for (const std::vector<std::string>& values : json) {
    selection.columns.push_back(static_cast<int>(columns.size()));
    columns.push_back({"c" + std::to_string(columns.size()), columns.size() % 2 == 0 ? "string" : "int64",
                       "[" + absl::StrJoin(values, ",") + "]"});
  }
  ThreadPool pool(4);
  for (const bool dictionary : {false, true}) {
    const std::string path =
        Write(columns, {.rows_per_group = 3100, .dictionary = dictionary, .page_bytes = 2000});
    const auto stream = OpenParquet(LocalFileSystem(), path).value()->Read(selection);
    for (const std::string& block : blocks)
      ASSERT_EQ(
          ParquetText(*stream, kColumns, 1, kBlockBytes, std::bind_front(&ThreadPool::ParallelFor, &pool))
              .value(),
          block);
  }
}

TEST_F(ParquetTest, TheSmallestTilesFitTheirBuffer) {
  const std::string path = Write({{"x", "int8", "[1]"}}, {.rows_per_group = 1, .repeats = 600});
  const auto stream =
      OpenParquet(LocalFileSystem(), path).value()->Read({.columns = {0}, .max_row_bytes = 8});
  std::string buffer(ParquetRows::BufferBytes(1000, 1, 8), '\0');
  EXPECT_EQ(stream->Read(buffer, 1000, OnThisThread).value().rows, 500);
}

TEST_F(ParquetTest, TheFootprintDoesNotGrowWithOneHugeRowGroup) {
  const RandomTable table(5000, 1);
  const ParquetSelection selection{.columns = {0, 1}};
  const auto open = [&](int repeats) {
    const std::string path = Write({table.columns[0], table.columns[1]},
                                   {.repeats = repeats, .compression = "uncompressed", .dictionary = false});
    return OpenParquet(LocalFileSystem(), path).value();
  };
  const uint64_t footprint = open(80)->Footprint(selection);
  const auto file = open(800);
  ASSERT_EQ(file->row_groups().size(), 1);
  ASSERT_GT(file->row_groups()[0].bytes, 3 * footprint);
  EXPECT_NEAR(file->Footprint(selection), footprint, 1024);

  const auto stream = file->Read(selection);
  const uint64_t before = ResidentBytes();
  uint64_t rows = 0;
  for (size_t count = 1; count > 0; rows += count) {
    count = std::ranges::count(ParquetText(*stream, 2, 50).value(), '\n');
    ASSERT_LT(ResidentBytes(), before + footprint + ParquetFile::kLibraryGrowthBytes);
  }
  EXPECT_EQ(rows, 4'000'000);
}

TEST_F(ParquetTest, DamageIsNamedAndNeverGivesOtherRows) {
  const RandomTable table(300, 2);
  Write(table.columns, {.rows_per_group = 200, .like_spark = true});
  const std::string whole = scratch_.Read("table.parquet");
  for (const size_t size : {size_t{0}, size_t{5}, whole.size() / 2, whole.size() - 1}) {
    const absl::Status status = TextOf(scratch_.Write("cut.parquet", whole.substr(0, size))).status();
    EXPECT_TRUE(absl::IsDataLoss(status));
    EXPECT_THAT(std::string(status.message()), AllOf(HasSubstr("cut.parquet"), HasSubstr("cut short")));
  }
  // Only pages have checksums, so the footer is spared.
  const auto file = OpenParquet(LocalFileSystem(), scratch_.Path("table.parquet")).value();
  Random random(3);
  int refused = 0;
  for (int trial = 0; trial < 80; ++trial) {
    std::string bytes = whole;
    bytes[random.Below(file->row_groups()[0].bytes)] ^= 0x10;
    const absl::StatusOr<std::string> text = TextOf(scratch_.Write("changed.parquet", bytes));
    if (text.ok()) {
      EXPECT_EQ(*text, absl::StrJoin(table.rows, ""));
    } else {
      EXPECT_THAT(std::string(text.status().message()), HasSubstr("changed.parquet, row "));
      ++refused;
    }
  }
  EXPECT_GT(refused, 60);
}

TEST_F(ParquetTest, APageWithFewerValuesThanItsLevelsIsDamaged) {
  Write({{"x", "int64", "[1, 5]"}}, {.repeats = 50, .compression = "uncompressed", .deltas = true});
  std::string bytes = scratch_.Read("table.parquet");
  const size_t header = bytes.find("\x04\x64\x02");  // Four miniblocks, 100 values, and the first of them.
  ASSERT_NE(header, std::string::npos);
  bytes[header + 1] = 98;
  EXPECT_THAT(std::string(TextOf(scratch_.Write("short.parquet", bytes)).status().message()),
              AllOf(HasSubstr("column 'x'"), HasSubstr("damaged")));
}

TEST_F(ParquetTest, AWellCompressedPageMayBeLargerThanTheOthers) {
  std::vector<std::string> values(400'000, R"("ab")");
  std::fill_n(values.begin() + 200'704, 1024, '"' + std::string(3400, 'x') + '"');
  const std::string path = Write({{"x", "string", "[" + absl::StrJoin(values, ",") + "]"}},
                                 {.compression = "zstd", .dictionary = false});
  EXPECT_EQ(std::ranges::count(TextOf(path).value(), '\n'), values.size());
}

// What is kept of a row has space for twice the limit.
TEST_F(ParquetTest, NoRowTakesOverTwiceItsLimit) {
  const std::string path =
      Write({{"id", "string", "[\"" + std::string(100, 'x') + "\"]"},
             {"l", "list<double>", "[[" + absl::StrJoin(std::vector(222, 0.1), ",") + "]]"}});
  EXPECT_THAT(std::string(TextOf(path, {.max_row_bytes = 1004}).status().message()),
              HasSubstr("input.max_row_size"));
  EXPECT_TRUE(TextOf(path, {.max_row_bytes = 1060}).ok());
}

TEST_F(ParquetTest, AFailedReadIsNotCalledDamage) {
  struct Unreadable : ReadableFile {
    absl::StatusOr<size_t> ReadAt(uint64_t /*offset*/, std::span<char> /*buffer*/) const override {
      return RunFailure("the disk is gone");
    }
  };
  struct Broken : ForwardingFileSystem {
    using ForwardingFileSystem::ForwardingFileSystem;
    absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const std::string& /*path*/) override {
      return std::make_unique<Unreadable>();
    }
  } broken(LocalFileSystem());
  EXPECT_EQ(OpenParquet(broken, Write({{"x", "int8", "[1]"}})).status(), RunFailure("the disk is gone"));
}

}  // namespace
}  // namespace tessera::engine::test
