// What is known of input files before their rows are read: their formats, their columns and where rows start.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/data/record_splitter.h"
#include "engine/io/byte_stream.h"
#include "engine/io/file_system.h"

namespace tessera::engine {

inline constexpr int kMaxColumns = 1 << 16;

// label, I1 to I13, C1 to C26.
std::vector<std::string> CriteoColumnNames();

enum class Syntax : uint8_t { kDelimited, kLibsvm, kLibffm, kParquet, kJsonLines, kExamples };

// What a file itself says of a column.
enum class ColumnKind : uint8_t {
  kPlain,
  kAside,     // No feature, unless the job names it.
  kList,      // Of typed values: a bag or a vector.
  kVector,    // Of Spark ML, dense or sparse.
  kWeighted,  // A bag whose ids have weights.
  kCopy,      // Of another column of Parquet, for a writer alone.
};

struct TextOptions {
  // The delimiters to choose from, the first winning a tie.
  std::string delimiters = ",\t;\x01|";
  std::string separator;  // It comes before them, unless it is empty.
  bool quoting = true;
  bool has_backslashes = false;  // As in Dialect.
  // For files without a header.
  std::vector<std::string> column_names;
  // Which of them such a file may lack.
  std::vector<std::string> optional_names;
  // Names that tell a header from the title lines above it, and the libffm fields that are columns.
  std::vector<std::string> expected_names;
  // Columns that the first lines of JSON Lines may lack, since a missing value often has no key.
  std::vector<std::string> sparse_names;
  size_t max_row_bytes = 1 << 20;
  std::string encoding;          // For iconv. Empty for UTF-8.
  bool is_raw = false;           // As in Layout.
  bool takes_binary = true;      // Whether Parquet's binary columns need not be UTF-8.
  bool has_weights = false;      // Whether the job reads the weights of libsvm's labels.
  std::optional<Syntax> syntax;  // Without it, the first lines decide.
  // Whether the fields at the start of the first libffm file become columns too, and the keys of the first
  // JSON Lines are all that there are.
  bool finds_fields = false;
  // The evaluation files, as the user gave them. They are left out, under whatever path they are found.
  std::vector<std::string> evaluated;
  // Whether a file that is found twice is also read twice.
  bool keeps_repeats = false;
};

// What the files of one layout share.
struct Layout {
  Dialect dialect;
  std::vector<std::string> columns;
  Syntax syntax = Syntax::kDelimited;
  std::vector<ColumnKind> kinds;                  // Empty if all are plain.
  std::vector<ValueType> types;                   // Empty if all are text.
  std::map<std::string, std::string> unreadable;  // Further columns, and their types.
  std::vector<uint64_t> fields;                   // Of libffm: those that are columns, ascending.
  bool has_trailing_delimiter = false;  // In the rows but not in the header. A last column stands for it.
  bool is_raw = false;                  // See Input.encoding in job.proto.
  bool takes_binary = false;            // As in TextOptions.
  bool has_label_weights = false;       // Of libsvm, in a last column.
  std::vector<std::string> header;      // Its cells. Files that were joined repeat it.
  bool has_comments = false;            // Among the rows.
  std::vector<std::string> blanks;      // Cells that stand for an empty one.
  std::vector<std::string> absent;      // Of JSON Lines: the columns that its first lines lack.

  ColumnKind KindOf(size_t column) const { return kinds.empty() ? ColumnKind::kPlain : kinds[column]; }
  ValueType TypeOf(size_t column) const { return column < types.size() ? types[column] : ValueType::kText; }
  bool has_typed_cells() const { return is_packed() || syntax == Syntax::kJsonLines; }
  // Whether its blocks hold typed cells rather than text.
  bool is_packed() const { return syntax == Syntax::kParquet || syntax == Syntax::kExamples; }
  bool operator==(const Layout&) const = default;
};

// A pipe, which cannot be opened again by its name.
struct HeldFile {
  std::shared_ptr<ReadableFile> file;
  uint64_t size = 0;
  bool is_read_once = false;  // Otherwise `file` is a copy. Its size is then unknown.
};

struct ParquetInput;

struct TextFile {
  std::string path;
  uint64_t size = 0;
  bool compressed = false;   // Its size says nothing of its rows.
  int layout = 0;            // In TextFiles::layouts.
  uint64_t rows_offset = 0;  // In the text.
  std::string title;         // The first line skipped above the header or the rows, if any.
  std::string encoding;      // As in TextOptions.
  bool ends_lines_in_cr = false;
  size_t stream_bytes = ByteStream::kFootprint;  // The most memory that a stream of its text holds.
  HeldFile held;
  std::shared_ptr<const ParquetInput> parquet;
  int64_t modified = 0;  // As in FileInfo.

  // Whether its text is not its bytes, or cannot be entered at random for another reason.
  bool must_stream() const {
    return compressed || !encoding.empty() || ends_lines_in_cr || held.is_read_once;
  }
  // A place in a file is an offset in its text, from which the line is worked out when a message needs it.
  // Where that cannot be done, the reader counts lines or rows as it goes, and a place is such a count.
  bool counts_places() const { return held.is_read_once || parquet != nullptr; }

  // Its size, or for Parquet what its rows stand for.
  uint64_t extent() const;

  absl::StatusOr<std::shared_ptr<ReadableFile>> OpenBytes(FileSystem& file_system) const;
  // Decompressed and decoded, from its start. Not for Parquet.
  absl::StatusOr<std::unique_ptr<ByteStream>> OpenText(FileSystem& file_system) const;
};

struct TextFiles {
  std::vector<TextFile> files;  // Without those that are empty.
  std::vector<Layout> layouts;
  bool saw_quoted_line_break = false;
  bool looks_like_criteo = false;  // The first file's first line does.
  // The paths that were left out: as evaluation files, and as files that had been found before.
  std::vector<std::string> evaluated;
  std::vector<std::string> repeated;
  // Of a job whose caller brings the examples: a sample of them, packed. Only the first rank's has rows.
  std::shared_ptr<std::string> examples;
  size_t example_count = 0;

  // Stands for examples in memory. `name` is for messages.
  static TextFiles OfExamples(std::string name, std::vector<std::string> columns) {
    return {.files = {{.path = std::move(name)}},
            .layouts = {{.columns = std::move(columns), .syntax = Syntax::kExamples}},
            .examples = std::make_shared<std::string>()};
  }

  const Layout& LayoutOf(const TextFile& file) const { return layouts[file.layout]; }
  const TextFile& FirstFileOf(int layout) const;
  // The most of any Parquet file; 0 without one.
  size_t ParquetColumns() const;
  int MostColumns() const;
  // What splitting a block takes beside its text and its cells.
  uint64_t SplitterBytes(size_t max_row_bytes) const;
  // A bound; UINT64_MAX if there is none.
  uint64_t MostRows() const;
  // The memory that this list takes.
  uint64_t Footprint() const;
  // The number of `layout`, which is added if it is new.
  int AddLayout(Layout layout);
};

// Expands `patterns`, and reads the first lines of every file. `pipes` has those of them that are pipes.
absl::StatusOr<TextFiles> InspectFiles(FileSystem& file_system, std::span<const std::string> patterns,
                                       const TextOptions& options,
                                       const std::map<std::string, HeldFile>& pipes = {});

// A sentence for each of the first few files whose title was skipped.
std::vector<std::string> DescribeTitles(const TextFiles& files);
// One for each of the first few layouts that lack a column at their start.
std::vector<std::string> DescribeAbsentColumns(const TextFiles& files);

// "path, line 12", or for Parquet "path, row 12". It may read the file up to `place`, since rows read at
// random know no line numbers.
std::string DescribePlace(FileSystem& file_system, const TextFile& file, uint64_t place);

}  // namespace tessera::engine
