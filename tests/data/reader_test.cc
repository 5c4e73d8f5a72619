// From files to rows: layouts, quoting, block borders, order and bad rows.
#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <random>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "engine/base/utf8.h"
#include "engine/batches/row_stream.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/data/saved_text.h"
#include "tests/stores/parquet_writer.h"
#include "tests/support/backends.h"
#include "tests/support/files.h"

namespace tessera::engine::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Rows = std::vector<std::string>;

// Keeps a row's cells as its note, joined by '~'.
class EchoEncoder final : public RowEncoder {
 public:
  const RowFormat& format() const override { return format_; }
  std::optional<RowFault> Encode(int layout, Cells cells, CellSource /*source*/,
                                 EncodedRow& row) const override {
    EncodeBad(layout, cells, row);
    return std::nullopt;
  }
  void EncodeBad(int /*layout*/, Cells cells, EncodedRow& row) const override {
    const std::string text =
        absl::StrJoin(cells, "~", [](std::string* out, Cell cell) { *out += cell.text(); });
    row = {.bytes = static_cast<uint32_t>(format_.Bytes(0, text.size())),
           .note_bytes = static_cast<uint32_t>(text.size())};
    std::copy(text.begin(), text.end(), format_.Note(row));
  }

 private:
  RowFormat format_{.max_note_bytes = 20000};
};

struct Reading {
  TextOptions text = {.expected_names = {"a"}};
  BlockSizes sizes = {256, 16000};
  ReadOrder order;
  RowStream::Options stream;
  uint64_t window_bytes = 30000;
  int threads = 3;
  int ranks = 1;
};

// The rows in their order; those that another rank holds are empty.
absl::StatusOr<Rows> ReadOwnRows(const Rank& rank, const TextFiles& files, Reading reading,
                                 int64_t* bad_rows) {
  ThreadPool pool(reading.threads);
  const EchoEncoder encoder;
  const BatchCapacity one_row = BatchCapacity::For(encoder.format(), 1, 0);
  reading.sizes.parquet_columns = files.ParquetColumns();
  MemoryPlan plan(DeviceKind::kCpu);
  // NOLINTNEXTLINE(misc-const-correctness): the plan fills it in.
  ReaderBuffers buffers(plan,
                        {reading.sizes, reading.window_bytes, encoder.format(), files.MostColumns(), one_row},
                        reading.threads, 1 << 30);
  Must(plan.Allocate(*CreateCpuBackend(pool)));
  reading.order.is_shared = reading.ranks > 1;
  BlockSource source(LocalFileSystem(), files, reading.sizes, reading.order);
  RowStream stream(pool, rank.peers, buffers, source, encoder, reading.stream);
  Rows rows;
  while (true) {
    TESSERA_ASSIGN_OR_RETURN(const RowStream::Taken taken, stream.Take(one_row));
    if (taken.rows > 0) {
      const Slice& slice = taken.slices[0];
      std::string& text = rows.emplace_back();
      if (slice.chunk->holder != rank.peers.rank()) continue;
      auto& row = *reinterpret_cast<EncodedRow*>(stream.RowsOf(slice).data());
      text.assign(encoder.format().Note(row), slice.extent().note_bytes);
    } else if (!stream.NextEpoch()) {
      break;
    }
  }
  if (bad_rows != nullptr && rank.is_first()) *bad_rows = stream.bad_rows().count;
  return rows;
}

absl::StatusOr<Rows> ReadRows(const Rows& paths, const Reading& reading = {}, int64_t* bad_rows = nullptr) {
  TESSERA_ASSIGN_OR_RETURN(const TextFiles files, InspectFiles(LocalFileSystem(), paths, reading.text));
  std::vector<Rows> own(reading.ranks);
  TESSERA_RETURN_IF_ERROR(OnRanks(reading.ranks, [&](const Rank& rank) {
    TESSERA_ASSIGN_OR_RETURN(own[rank.peers.rank()], ReadOwnRows(rank, files, reading, bad_rows));
    return absl::OkStatus();
  }));
  Rows rows(own[0].size());
  for (const Rows& part : own) {
    for (size_t i = 0; i < rows.size(); ++i) rows[i] += part.at(i);
  }
  return rows;
}

Rows Sorted(Rows rows) {
  std::sort(rows.begin(), rows.end());
  return rows;
}

class ReaderTest : public testing::Test {
 protected:
  Rows Read(const std::string& text, const Reading& reading = {}) const {
    return Value(ReadRows({scratch_.Write("f.csv", text)}, reading));
  }
  std::string ErrorOf(const std::string& text, const Reading& reading = {},
                      const std::string& name = "f.csv") const {
    const absl::Status status = ReadRows({scratch_.Write(name, text)}, reading).status();
    EXPECT_TRUE(absl::IsDataLoss(status)) << status;
    return std::string(status.message());
  }

  Scratch scratch_;
};

TEST_F(ReaderTest, FollowsRfc4180) {
  EXPECT_THAT(Read("a,b\r\n\"x,y\",\"say \"\"hi\"\"\"\r\n\"two\nlines\",\"\"\r\n5\" disk, \" kept \" "),
              ElementsAre("x,y~say \"hi\"", "two\nlines~", "5\" disk~ kept "));
}

TEST_F(ReaderTest, DropsPaddingAndBlankLines) {
  EXPECT_THAT(Read("\n a , b \n\n 1 ,\t2\n \r\n3,\n\n"), ElementsAre("1~2", "3~"));
}

TEST_F(ReaderTest, DetectsTheDelimiter) {
  EXPECT_THAT(Read("a\tb\n1,5\t2\n\t3\n"), ElementsAre("1,5~2", "~3"));
  EXPECT_THAT(Read("\xef\xbb\xbf"
                   "a;b\n1,5;2,5\n"),
              ElementsAre("1,5~2,5"));
}

TEST_F(ReaderTest, SkipsTitlesButNeverAShortFirstRow) {
  EXPECT_THAT(Read("Sales, by month, 2024\n\na,b\n1,2\n"), ElementsAre("1~2"));
  EXPECT_THAT(Read("Sales,,\na,b,c\n1,2,3\n"), ElementsAre("1~2~3"));
  const Reading named{.text = {.column_names = {"a", "b", "c"}}};
  EXPECT_THAT(Read("|1x3 Cross validator\n1, 2, 3\n4, 5, 6\n", named), ElementsAre("1~2~3", "4~5~6"));
  EXPECT_THAT(Read(",,\n1,2,3\n", named), ElementsAre("~~", "1~2~3"));
  EXPECT_THAT(Read("X,Y\n1,a\n"), ElementsAre("1~a"));
  EXPECT_THAT(ErrorOf("1\n4,5,6\n7,8,9\n", named), HasSubstr("line 1"));
  EXPECT_THAT(Read("a,b,c\n1,2,3\n", named), ElementsAre("1~2~3"));
  EXPECT_THAT(ErrorOf("1,2\n4,5,6\n7,8,9\n", named),
              HasSubstr("line 1, column 3 ('c'): the row has 2 cells"));
}

TEST_F(ReaderTest, NamesTheLineOfABadRowWhereverItIsRead) {
  std::string text = "a,b\n\"x\ny\",1\n";
  for (int i = 0; i < 3000; ++i) text += i == 2000 ? "short\n" : "1,2\n";
  for (const char* name : {"f.csv", "f.csv.gz"}) {
    for (const bool shuffle : {false, true}) {
      EXPECT_THAT(ErrorOf(text, {.order = {shuffle}}, name),
                  HasSubstr(std::string(name) + ", line 2004, column 2 ('b')"));
    }
  }
}

TEST_F(ReaderTest, CountsEachSkippedRowOnce) {
  const std::string text = "a,b\n1,2\n1,2,3\n\"1\"x,2\n3,4\n";
  int64_t bad_rows = 0;
  EXPECT_THAT(Value(ReadRows({scratch_.Write("f.csv", text)}, {.stream = {2, 2}}, &bad_rows)),
              ElementsAre("1~2", "3~4", "1~2", "3~4"));
  EXPECT_EQ(bad_rows, 2);
  EXPECT_EQ(
      Value(ReadRows({scratch_.Path("f.csv")}, {.sizes = {4, 100}, .stream = {2, 2}, .ranks = 3}, &bad_rows))
          .size(),
      4U);
  EXPECT_EQ(bad_rows, 2);
  EXPECT_THAT(ErrorOf(text, {.stream = {1, 1}}), HasSubstr("more than 1 bad rows"));
}

TEST_F(ReaderTest, AStrayQuoteNeverSwallowsRowsAsOneBadRow) {
  for (const char* text :
       {"a,b\n\"1,2\n3,4\n5,6\n", "a,b\n1,\"2\n3,4\n5,\"6\n7,8\n", "a,b\n\"1,2\n3,4\"\n5,6\n"}) {
    EXPECT_THAT(ErrorOf(text, {.stream = {1, 100}}), testing::ContainsRegex("line 2.*cannot be skipped"));
  }
}

TEST_F(ReaderTest, RefusesAnUnclosedQuoteInBoundedMemory) {
  std::string text = "a,b\n1,2\n\"3,4\n";
  EXPECT_THAT(ErrorOf(text), HasSubstr("line 3, column 1 ('a'): the quote is never closed"));
  for (int i = 0; i < 20000; ++i) text += "5,6\n";
  for (const bool shuffle : {false, true}) {
    EXPECT_THAT(ErrorOf(text, {.order = {shuffle}}), HasSubstr("line 3: a quote is still open"));
  }
}

TEST_F(ReaderTest, RefusesOverlongRowsAndOtherFormats) {
  EXPECT_THAT(ErrorOf("a,b\n1,2\n1," + std::string(40000, 'x') + "\n"),
              HasSubstr("line 3: the row is longer than"));
  EXPECT_THAT(ErrorOf("PK\x03\x04 and more"), HasSubstr("the zip data is damaged"));
  EXPECT_THAT(ErrorOf(std::string("a,b\n1,\0\n", 8)), HasSubstr("zero byte"));
}

TEST_F(ReaderTest, AStrayCrIsNoLineEnd) {
  EXPECT_THAT(Read("a\r,b\r,c\n1\r,2\r,3\n"), ElementsAre("1~2~3"));
  EXPECT_THAT(Read("a,b\n1,\"x\ry\rz\""), ElementsAre("1~x\ry\rz"));
  EXPECT_THAT(Read("a,b\r1,\"x\ny\nz\"\r3,4\n"), ElementsAre("1~x\ny\nz", "3~4"));
}

TEST_F(ReaderTest, RowsThatStartLikeCommentsAreRows) {
  std::string text;
  for (int i = 0; i < 40; ++i) text += "#ff0000,1\n";
  EXPECT_EQ(Read(text + "red,2\n", {.text = {.column_names = {"a", "b"}}}).size(), 41U);
  EXPECT_EQ(Read("# c,b\n" + text, {.text = {.expected_names = {"b"}}}).size(), 40U);
}

TEST_F(ReaderTest, ACellShowsThatBackslashesEscapeItsQuotes) {
  std::string head = "a,b\n";
  for (int i = 0; i < 9000; ++i) head += "1,x\n";
  const std::vector<std::string> rows = Read(head + R"(2,"a \"b\", \\ c")"
                                                    "\n"
                                                    R"(3,"C:\dir\")"
                                                    "\n"
                                                    R"(4,"x\""y")"
                                                    "\n");
  EXPECT_THAT(std::vector(rows.end() - 3, rows.end()),
              ElementsAre(R"(2~a "b", \ c)", R"(3~C:\dir\)", R"(4~x\"y)"));
  EXPECT_THAT(Read("a,b\n\"5\\\", tall\",1\n\"6\\\"\",2\n"), ElementsAre("5\", tall~1", "6\"~2"));
}

TEST_F(ReaderTest, BarsDivideCellsOnlyWhereTheyDivideTheNames) {
  EXPECT_THAT(Read("a|b\n1,2|x\n3,4|y\n"), ElementsAre("1,2~x", "3,4~y"));
  EXPECT_THAT(Read("tags\nx|y\nc|d\n"), ElementsAre("x|y", "c|d"));
  EXPECT_THAT(Read("1,a|b|c\n2,d|e|f\n", {.text = {.column_names = {"a", "b"}}}),
              ElementsAre("1~a|b|c", "2~d|e|f"));
  EXPECT_THAT(Read("a::b\n\"x::y\" ::1:2\n\n::\"\"\n", {.text = {.separator = "::"}}),
              ElementsAre("x::y~1:2", "~"));
}

TEST_F(ReaderTest, ReadsJoinedZstdFramesAndNoticesDamage) {
  const std::string skippable("\x50\x2a\x4d\x18\x01\0\0\0x", 9);
  std::string joined = skippable + Zstd("a,b\n1,2\n") + Zstd("3,4\n", 23);
  EXPECT_THAT(Read(joined), ElementsAre("1~2", "3~4"));
  EXPECT_THAT(ErrorOf(joined.substr(0, joined.size() - 3)), HasSubstr("cut short"));
  EXPECT_THAT(ErrorOf(joined + Zstd("5,6\n", 24)), HasSubstr("needs a window of over 8.0 MiB"));
  joined[joined.size() - 6] ^= 1;
  EXPECT_THAT(ErrorOf(joined), HasSubstr("damaged"));
}

TEST_F(ReaderTest, ReadsJoinedGzipMembersAndNoticesACutFile) {
  scratch_.Write("1.gz", "a,b\n1,2\n");
  scratch_.Write("2.gz", "3,4\n");
  const std::string joined = scratch_.Read("1.gz") + scratch_.Read("2.gz");
  EXPECT_THAT(Read(joined), ElementsAre("1~2", "3~4"));
  EXPECT_THAT(ErrorOf(joined.substr(0, joined.size() - 3)), HasSubstr("cut short"));
}

// As bgzip writes them. Among so many, headers and checksums fall on every border of the reader's input.
TEST_F(ReaderTest, ReadsManyGzipMembersWithNamesAndExtraFields) {
  std::string joined;
  Rows rows;
  for (int i = 0; i < 4000; ++i) {
    const std::string line = i == 0 ? "a,b\n" : i % 50 == 0 ? "" : std::to_string(i) + ",x\n";
    if (i % 50 != 0) rows.push_back(std::to_string(i) + "~x");
    scratch_.Write("1.gz", line);
    std::string member = scratch_.Read("1.gz");
    member[3] = 4 | 8;
    const std::string extra(i % 61, 'e');
    joined += member.insert(
        10, std::string{static_cast<char>(extra.size()), 0} + extra + std::string(i % 97, 'n') + '\0');
  }
  EXPECT_EQ(Read(joined), rows);
  EXPECT_THAT(ErrorOf(joined + "text that is no member"), HasSubstr("something else follows"));
  EXPECT_THAT(ErrorOf(joined + "\x1f and no header"), HasSubstr("no gzip header starts there"));
  for (const size_t zeros : {1, 4, 40'000}) EXPECT_EQ(Read(joined + std::string(zeros, '\0')), rows);
  EXPECT_THAT(ErrorOf(joined + "\x1f"), HasSubstr("cut short"));
  joined[joined.size() - 6] ^= 1;
  EXPECT_THAT(ErrorOf(joined), HasSubstr("the checksum is wrong"));
}

TEST_F(ReaderTest, ExpandsDirectoriesAndGlobsInOrder) {
  scratch_.Write("d/2.csv.gz", "b,a\n2,2\n");
  scratch_.Write("d/1.csv", "a,b\n1,1\n");
  scratch_.Write("d/3.csv", "");
  scratch_.Write("d/4.csv", "a,b\n");
  scratch_.Write("d/_SUCCESS", "a,b\n9,9\n");
  EXPECT_THAT(Value(ReadRows({scratch_.Path("d")})), ElementsAre("1~1", "2~2"));
  EXPECT_THAT(Value(ReadRows({scratch_.Path("d/*.gz"), scratch_.Path("d/*.csv")})),
              ElementsAre("2~2", "1~1"));
  EXPECT_THAT(ReadRows({scratch_.Path("d/*.tsv")}).status().ToString(), HasSubstr("matches no file"));
}

// A random table as CSV, and its rows as EchoEncoder gives them.
std::pair<std::string, Rows> RandomTable(std::mt19937& random, std::string_view alphabet) {
  std::string text = "a,b,c\n";
  Rows rows(1 + random() % 400);
  const char* line_end = random() % 2 == 0 ? "\n" : "\r\n";
  for (size_t row = 0; row < rows.size(); ++row) {
    text += rows[row] = std::to_string(row);
    for (int column = 1; column < 3; ++column) {
      std::string cell(random() % 20 == 0 ? random() % 700 : random() % 6, ' ');
      std::string quoted = "\"";
      for (char& c : cell) {
        c = alphabet[random() % alphabet.size()];
        quoted.append(c == '"' ? 2 : 1, c);
      }
      const bool needs_quotes = cell.find_first_of("\",\n ") != std::string::npos;
      text += ',';
      text += needs_quotes || random() % 8 == 0 ? quoted + '"' : cell;
      (rows[row] += '~') += cell;
    }
    if (row + 1 < rows.size() || random() % 2 == 0) text += line_end;
  }
  return {text, rows};
}

// In order and shuffled, on one rank and on several, in blocks of a random size.
void ExpectRows(const std::string& path, const Rows& rows, TextOptions options, unsigned seed) {
  std::mt19937 random(seed);
  const Rows paths = {path};
  Reading reading{.text = std::move(options), .sizes = {16 + random() % 600, 6000}};
  ASSERT_EQ(Value(ReadRows(paths, reading)), rows);
  Reading shared = reading;
  shared.ranks = 2 + static_cast<int>(seed % 4);
  shared.threads = 1 + static_cast<int>(seed % 7 % 2);
  ASSERT_EQ(Value(ReadRows(paths, shared)), rows);
  shared.order = reading.order = {true, seed, seed % 4 == 0, seed % 2 == 0};
  const Rows shuffled = Value(ReadRows(paths, reading));
  ASSERT_EQ(Sorted(shuffled), Sorted(rows));
  ASSERT_EQ(Value(ReadRows(paths, shared)), shuffled);
}

TEST_F(ReaderTest, RandomTablesSurviveEveryBorder) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto [text, rows] = RandomTable(random, seed % 3 == 0 ? "xyz" : "xyzxyz\",\n ");
    ExpectRows(scratch_.Write(seed % 5 == 0 ? "f.gz" : "f.csv", text), rows, {.delimiters = ","}, seed);
  }
}

TEST_F(ReaderTest, RandomTablesSurviveEveryEncoding) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    auto [text, rows] = RandomTable(random, "xyzxyz\",\n ");
    const unsigned encoding = random() % 4;
    const auto with_accents = [&](const std::string& plain) {
      return absl::StrReplaceAll(plain, {{"y", "ü"}, {"z", encoding == 0 ? "š" : "😀€"}});
    };
    for (std::string& row : rows) row = with_accents(row);
    text = std::string(encoding == 0 ? "" : kByteOrderMark) + with_accents(text);
    if (random() % 3 == 0) text = absl::StrReplaceAll(text, {{"\r\n", "\r"}, {"\n", "\r"}});
    if (encoding < 3) text = encoding == 0 ? Windows1252(text) : Utf16(text, encoding == 1);
    if (random() % 2 == 0)
      text = Zstd(text.substr(0, text.size() / 3), 10) + Zstd(text.substr(text.size() / 3), 10);
    ExpectRows(scratch_.Write(random() % 4 == 0 && text[0] != '\x28' ? "f.gz" : "f.csv", text), rows,
               {.delimiters = ",", .encoding = "windows-1252"}, seed);
  }
}

TEST_F(ReaderTest, RandomSparseRowsSurviveEveryBorder) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const bool has_fields = random() % 2 == 0;
    std::string text;
    Rows rows(1 + random() % 400);
    for (size_t row = 0; row < rows.size(); ++row) {
      const std::string qid = random() % 2 == 0 ? "" : std::to_string(random() % 9);
      const std::string comment = random() % 2 == 0 ? "" : "a \"b 1:2 #";
      text += std::to_string(row) + (qid.empty() ? "" : " qid:" + qid);
      // The fields 3 and 5 are columns, and 4 is none.
      std::map<uint64_t, Rows> bags;
      for (uint64_t left = (row == 0 ? 1 : 0) + (random() % 20 == 0 ? random() % 200 : random() % 6);
           left > 0; --left) {
        const uint64_t field = has_fields ? 3 + random() % 3 : 4;
        const std::string item = absl::StrFormat("%d:%d", random() % 1000, random() % 9);
        const std::string whole = has_fields ? absl::StrFormat("%d:%s", field, item) : item;
        bags[field].push_back(field == 4 ? whole : item);
        text += " " + whole;
      }
      text += (comment.empty() ? "" : " # " + comment) + (random() % 9 == 0 ? " \r\n# 1 2:3\n\n" : "\n");
      rows[row] = absl::StrFormat("%d~%s~%s~%s", row, qid, comment, absl::StrJoin(bags[4], " "));
      if (has_fields) rows[row] += "~" + absl::StrJoin(bags[3], " ") + "~" + absl::StrJoin(bags[5], " ");
    }
    ExpectRows(scratch_.Write(seed % 5 == 0 ? "f.gz" : "f", text), rows,
               {.expected_names = {"field3", "field5"}}, seed);
  }
}

TEST_F(ReaderTest, RandomParquetRowsSurviveEveryBorder) {
  if (!RequireArrow()) return;
  for (unsigned seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Rows rows = RandomTable(random, "xyzxyz\",\n ").second;
    Rows values;
    for (std::string& row : rows) {
      row += '.';  // Spaces round a value are dropped.
      values.push_back('"' + absl::StrReplaceAll(row, {{"\"", "\\\""}, {"\n", "\\n"}}) + '"');
    }
    const ParquetTestOptions options{
        .rows_per_group = static_cast<int>(1 + random() % (seed % 3 == 0 ? 2 : 400)),
        .dictionary = random() % 2 == 0,
        .page_bytes = 300};
    ExpectRows(
        WriteParquet(scratch_.Path("f"), {{"a", "string", "[" + absl::StrJoin(values, ",") + "]"}}, options),
        rows, {}, seed);
  }
}

// Nothing near a border tells this cell's lines from rows.
TEST_F(ReaderTest, ALongCellOfRowsIsNeverMisread) {
  std::string cell;
  for (int i = 0; i < 3000; ++i) cell += "1,2\n";
  const std::string text = "a,b\n0,\"" + cell + "x\"\n3,4\n";
  EXPECT_THAT(ErrorOf(text, {.order = {true}, .stream = {.max_bad_rows = 10}}),
              HasSubstr("input.quoted_line_breaks=true"));
  EXPECT_THAT(Sorted(Read(text, {.order = {.shuffle = true, .quoted_line_breaks = true}})),
              ElementsAre("0~" + cell + "x", "3~4"));
}

std::string SortedByLabel(int rows) {
  std::string text = "a,b\n";
  for (int i = 0; i < rows; ++i) {
    text += (i < rows * 3 / 4 ? "0," : "1,") + std::to_string(KeyedRandom(0, i)) + "\n";
  }
  return text;
}

TEST_F(ReaderTest, OrderDependsOnTheSeedAndTheEpochButNotOnThreadsOrRanks) {
  const Rows paths = {scratch_.Write("1.csv", SortedByLabel(3000)),
                      scratch_.Write("2.gz", SortedByLabel(1000))};
  const Rows rows = Value(ReadRows(paths, {.order = {true, 1}, .stream = {2}, .threads = 1}));
  EXPECT_EQ(rows, Value(ReadRows(paths, {.order = {true, 1}, .stream = {2}, .threads = 6})));
  EXPECT_EQ(rows, Value(ReadRows(paths, {.order = {true, 1}, .stream = {2}, .threads = 1, .ranks = 3})));
  EXPECT_NE(rows, Value(ReadRows(paths, {.order = {true, 2}, .stream = {2}})));
  ASSERT_EQ(rows.size(), 8000U);
  const Rows first(rows.begin(), rows.begin() + 4000);
  const Rows second(rows.begin() + 4000, rows.end());
  EXPECT_NE(first, second);
  EXPECT_EQ(Sorted(first), Sorted(second));
}

TEST_F(ReaderTest, SmallAndLargeFilesLastTheWholeEpoch) {
  for (const char* name : {"small.csv", "small.gz"}) {
    std::string small = SortedByLabel(3000);
    for (size_t line = small.find('\n'); line + 1 < small.size(); line = small.find('\n', line + 1)) {
      small[line + 1] = 's';
    }
    const Rows rows = Value(ReadRows(
        {scratch_.Write(name, small), scratch_.Write("large.gz", SortedByLabel(27000))}, {.order = {true}}));
    for (auto part = rows.begin(); part != rows.end(); part += 3000) {
      EXPECT_NEAR(std::count_if(part, part + 3000, [](const std::string& row) { return row[0] == 's'; }), 300,
                  60)
          << name;
    }
  }
}

TEST_F(ReaderTest, MixesASortedFileFarLargerThanTheWindow) {
  const std::string text = SortedByLabel(60000);
  for (const std::string name : {"f.csv", "f.gz", "f.zst"}) {
    const Rows rows = Value(ReadRows({scratch_.Write(name, name == "f.zst" ? Zstd(text, 10) : text)},
                                     {.order = {true, 0, false, true}}));
    ASSERT_EQ(rows.size(), 60000U);
    for (auto part = rows.begin(); part != rows.end(); part += 2000) {
      EXPECT_NEAR(std::count_if(part, part + 2000, [](const std::string& row) { return row[0] == '1'; }), 500,
                  130)
          << name;
    }
  }
}

}  // namespace
}  // namespace tessera::engine::test
