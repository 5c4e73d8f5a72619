// InspectFiles: tells each file's format from its start.
#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "engine/base/text.h"
#include "engine/base/utf8.h"
#include "engine/data/delimited_layout.h"
#include "engine/data/file_start.h"
#include "engine/data/json_lines.h"
#include "engine/data/parquet_input.h"
#include "engine/data/sparse_text.h"
#include "engine/data/table_folders.h"
#include "engine/data/text_encoding.h"
#include "engine/data/text_file.h"
#include "engine/data/zeek_layout.h"
#include "engine/io/input_paths.h"
#include "engine/io/pipe.h"
#include "engine/io/read_ahead.h"
#include "engine/io/side_by_side.h"
#include "kernels/formulas/host_device.h"

namespace tessera::engine {
namespace {

constexpr uint64_t kHeadBytes = 2 * FileStart::kPieceBytes;
constexpr size_t kSearchedBytes = 1 << 20;  // For columns that no header lists.

// With the size, since some file systems give all files one inode.
std::string IdentityOf(const FileInfo& info) { return absl::StrFormat("%s:%d", info.identity, info.size); }

// What Spark and its relatives leave beside their output, which a glob would catch.
bool IsMarker(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return name == "_SUCCESS" || name == "_metadata" || name == "_common_metadata" ||
         name.starts_with("_committed_") || name.starts_with("_started_");
}

bool IsData(const std::string& path, const std::string& pattern) {
  const auto is_unfinished = [](const std::string& name) {
    return name.starts_with("_temporary/") || name.find("/_temporary/") != std::string::npos;
  };
  return (path == pattern || !IsMarker(path)) && (!is_unfinished(path) || is_unfinished(pattern + "/"));
}

absl::StatusOr<absl::flat_hash_set<std::string>> IdentitiesOf(FileSystem& file_system,
                                                              std::span<const std::string> patterns) {
  std::vector<std::vector<FoundFile>> found(patterns.size());
  TESSERA_RETURN_IF_ERROR(
      AskSideBySide(patterns.size(), std::ranges::any_of(patterns, IsUrl), [&](size_t i) -> absl::Status {
        TESSERA_ASSIGN_OR_RETURN(const bool is_pipe, IsPipe(file_system, patterns[i]));
        if (is_pipe) return absl::OkStatus();
        TESSERA_ASSIGN_OR_RETURN(found[i], ExpandPath(file_system, patterns[i], patterns.size() > 1));
        return absl::OkStatus();
      }));
  absl::flat_hash_set<std::string> identities;
  for (size_t i = 0; i < patterns.size(); ++i) {
    if (found[i].empty()) identities.insert(NameOfPipe(patterns[i]));
    for (const FoundFile& file : found[i]) identities.insert(IdentityOf(file.info));
  }
  return identities;
}

absl::StatusOr<std::vector<FoundFile>> FindFiles(FileSystem& file_system, const std::string& pattern,
                                                 bool is_one_of_several) {
  TESSERA_ASSIGN_OR_RETURN(std::vector<FoundFile> files, ExpandPath(file_system, pattern, is_one_of_several));
  if (files.empty() || files[0].path == pattern) return files;
  std::vector<std::string> paths;
  paths.reserve(files.size());
  for (const FoundFile& file : files) paths.push_back(file.path);
  TESSERA_RETURN_IF_ERROR(RefuseTables(file_system, paths));
  return files;
}

class Inspection {
 public:
  // `evaluated` has the identities of the files to leave out.
  Inspection(FileSystem& file_system, const TextOptions& options, absl::flat_hash_set<std::string> evaluated)
      : file_system_(file_system),
        options_(options),
        fields_(FieldsNamed(options.expected_names)),
        evaluated_(std::move(evaluated)) {}

  // Growing by doubling would hold the list three times for a moment.
  void Expect(size_t files) {
    all_.files.reserve(files);
    patterns_.reserve(files);
  }

  // `pattern` is what the user gave for `file`, and must outlive this.
  void Add(TextFile file, const std::string& identity, const std::string& pattern) {
    if (!found_.insert(identity).second && !options_.keeps_repeats) {
      if (!evaluated_.contains(identity)) all_.repeated.push_back(file.path);
    } else if (evaluated_.contains(identity)) {
      all_.evaluated.push_back(file.path);
    } else {
      all_.files.push_back(std::move(file));
      patterns_.push_back(&pattern);
    }
  }

  absl::StatusOr<TextFiles> Run() {
    std::vector<TextFile>& files = all_.files;
    ReadAhead ahead;
    for (size_t i = 0; i < files.size(); ++i) {
      // The first file shows what to fetch of the others.
      ahead.Reach(i, i == 0 ? 1 : files.size(), [&](uint64_t later) { return Announce(files[later]); });
      TESSERA_ASSIGN_OR_RETURN(const bool has_lines, Inspect(files[i], *patterns_[i]));
      if (has_lines) std::swap(files[kept_++], files[i]);
    }
    files.resize(kept_);
    return std::move(all_);
  }

 private:
  uint64_t Announce(const TextFile& file) const {
    constexpr uint64_t kSmallFileBytes = 256 << 10;
    if (file.size <= kSmallFileBytes) return AnnounceRange(file_system_, file.path, {0, file.size});
    ByteRange head{0, std::min(file.size, head_bytes_)};
    ByteRange tail =
        footer_bytes_ > 0 ? ParquetTail(file.size, footer_bytes_ + footer_bytes_ / 8) : ByteRange();
    head.Join(tail);
    return AnnounceRange(file_system_, file.path, head) + AnnounceRange(file_system_, file.path, tail);
  }

  // Returns whether it has lines.
  absl::StatusOr<bool> Inspect(TextFile& file, const std::string& pattern) {
    const HeldFile pipe = file.held;
    TESSERA_ASSIGN_OR_RETURN(file.held.file, file.OpenBytes(file_system_));
    TESSERA_ASSIGN_OR_RETURN(const bool is_parquet, file_system_.FrameAt(file.path) != nullptr
                                                        ? true
                                                        : StartsAsParquet(*file.held.file));
    std::optional<Layout> layout;
    if (!is_parquet) {
      TESSERA_ASSIGN_OR_RETURN(layout, InspectText(file));
    }
    file.held = pipe;
    if (is_parquet) {
      TESSERA_ASSIGN_OR_RETURN(layout, InspectParquet(file_system_, pattern, options_.max_row_bytes, file));
      footer_bytes_ = std::max(footer_bytes_, file.parquet->footer_bytes);
    }
    if (!layout) return false;
    if (layout->columns.size() > kMaxColumns) {
      return BadData("%s has over %d columns, which is the limit", file.path, kMaxColumns);
    }
    layout->is_raw = options_.is_raw;
    layout->takes_binary = is_parquet && options_.takes_binary;
    if (const auto odd = std::ranges::find_if_not(layout->columns, IsUtf8);
        odd != layout->columns.end() && !options_.is_raw)
      return BadData("%s: the name %s in its header is not UTF-8; %s", file.path, Quote(*odd),
                     kEncodingRemedy);
    file.layout = all_.AddLayout(*std::move(layout));
    return true;
  }

  // Nothing for a file without lines.
  absl::StatusOr<std::optional<Layout>> InspectText(TextFile& file) {
    FileStart start(file_system_, file, options_);
    TESSERA_RETURN_IF_ERROR(start.Open());
    TESSERA_ASSIGN_OR_RETURN(const std::string_view text, start.Lines(0));
    head_bytes_ = std::clamp(CeilDiv(start.file_position(), kHeadBytes) * kHeadBytes, head_bytes_,
                             ByteRange::kLargestJoined);
    if (text.find_first_not_of(" \t\r\n") == std::string_view::npos) return std::nullopt;
    // What the job says of its files comes first, but a saved model may be given others.
    const bool is_told = options_.syntax.value_or(Syntax::kJsonLines) != Syntax::kJsonLines ||
                         !options_.column_names.empty() || !options_.separator.empty();
    if (StartsAsJsonLines(text, is_told) && options_.syntax != Syntax::kParquet)
      return InspectJson(file, start);
    if (!is_told) TESSERA_RETURN_IF_ERROR(RefuseOtherText(file.path, text));
    if (std::optional<Layout> zeek = FindZeekLayout(text)) return zeek;
    const std::optional<Syntax> sparse = DetectSparseSyntax(text);
    const Syntax syntax = options_.syntax.value_or(options_.column_names.empty() && options_.separator.empty()
                                                       ? sparse.value_or(Syntax::kDelimited)
                                                       : Syntax::kDelimited);
    if (syntax == Syntax::kParquet || syntax == Syntax::kJsonLines) {
      return BadData("%s is not %s; leave out `input.format`, and each file's content decides", file.path,
                     syntax == Syntax::kParquet ? "Parquet" : "JSON Lines");
    }
    if (syntax == Syntax::kLibsvm) return SparseLayout(syntax, {}, HasLabelWeights(text, options_));
    if (syntax == Syntax::kLibffm) return InspectLibffm(file, start);

    std::optional<DelimitedHead> head = FindDelimitedLayout(text, options_);
    if (!head) return std::nullopt;
    if (head->is_ambiguous) {
      return BadData(
          "%s: the rows have a cell more than the header, and both start with a row number and end in a "
          "separator. Add a "
          "separator to the header: at its start if the numbers have no name, and otherwise at its end",
          file.path);
    }
    file.rows_offset += head->rows_offset;
    file.title = head->title;
    if (kept_ == 0) all_.looks_like_criteo = head->looks_like_criteo;
    all_.saw_quoted_line_break |= head->has_quoted_line_break;
    return std::move(head->layout);
  }

  absl::StatusOr<std::optional<Layout>> InspectJson(const TextFile& file, FileStart& start) {
    const bool finds_keys = options_.finds_fields && kept_ == 0;
    const std::vector<std::string>& wanted =
        options_.finds_fields && !finds_keys ? all_.layouts[0].columns : options_.sparse_names;
    Layout layout;
    std::vector<std::string> absent;
    for (size_t bytes = kept_ == 0 && !file.held.is_read_once ? kSearchedBytes : 0;; bytes = kSearchedBytes) {
      TESSERA_ASSIGN_OR_RETURN(const std::string_view text, start.Lines(bytes));
      layout = FindJsonLayout(text, finds_keys ? options_.expected_names : wanted);
      if (layout.columns.empty() && !IsUtf8(text))
        return BadData("%s is not UTF-8; %s", file.path, kEncodingRemedy);
      if (layout.columns.empty())
        return BadData("%s starts as JSON Lines, but no line there is one whole object with a value",
                       file.path);
      absl::flat_hash_set<std::string> present;
      for (const std::string& name : layout.columns) present.insert(FoldName(name));
      absent.clear();
      for (const std::string& name : wanted) {
        if (!finds_keys && !present.contains(FoldName(name)) && !layout.unreadable.contains(name))
          absent.push_back(name);
      }
      if (absent.empty() || bytes == kSearchedBytes) break;
    }
    if (absent.size() == wanted.size()) return layout;  // It is some other file.
    layout.columns.insert(layout.columns.end(), absent.begin(), absent.end());
    layout.kinds.resize(layout.columns.size());
    layout.absent = std::move(absent);
    return layout;
  }

  absl::StatusOr<std::optional<Layout>> InspectLibffm(const TextFile& file, FileStart& start) {
    if (options_.finds_fields && kept_ == 0) {
      TESSERA_ASSIGN_OR_RETURN(const std::string_view text, start.Lines(kSearchedBytes));
      AddFields(text, fields_);
    } else if (fields_.empty()) {
      return BadData(
          "%s is libffm, but the job has no field columns; give it files in the format of its first "
          "training file",
          file.path);
    }
    return SparseLayout(Syntax::kLibffm, fields_);
  }

  FileSystem& file_system_;
  const TextOptions& options_;
  std::set<uint64_t> fields_;
  absl::flat_hash_set<std::string> evaluated_;  // Identities, like those found.
  absl::flat_hash_set<std::string> found_;
  TextFiles all_;
  std::vector<const std::string*> patterns_;  // Of each file.
  size_t kept_ = 0;                           // Files that have been inspected and have lines.
  // The most that any file has needed so far.
  uint64_t head_bytes_ = kHeadBytes;
  uint64_t footer_bytes_ = 0;
};

}  // namespace

absl::StatusOr<TextFiles> InspectFiles(FileSystem& file_system, std::span<const std::string> patterns,
                                       const TextOptions& options,
                                       const std::map<std::string, HeldFile>& pipes) {
  TESSERA_ASSIGN_OR_RETURN(absl::flat_hash_set<std::string> evaluated,
                           IdentitiesOf(file_system, options.evaluated));
  Inspection inspection(file_system, options, std::move(evaluated));
  std::vector<std::optional<std::vector<FoundFile>>> found(patterns.size());
  // It is told after the faults of the earlier patterns' files.
  const absl::Status failure =
      AskSideBySide(patterns.size(), std::ranges::any_of(patterns, IsUrl), [&](size_t i) -> absl::Status {
        TESSERA_ASSIGN_OR_RETURN(found[i], pipes.contains(patterns[i])
                                               ? std::vector<FoundFile>()
                                               : FindFiles(file_system, patterns[i], patterns.size() > 1));
        return absl::OkStatus();
      });
  found.erase(std::ranges::find_if(found, [](const auto& files) { return !files; }), found.end());
  size_t count = pipes.size();
  for (const auto& files : found) count += files->size();
  inspection.Expect(count);

  std::vector<std::string> named;
  size_t passed_over = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    const std::string& pattern = patterns[i];
    std::vector<FoundFile> files = *std::move(found[i]);
    if (const auto pipe = pipes.find(pattern); pipe != pipes.end()) {
      const std::string name = NameOfPipe(pattern);
      inspection.Add({.path = name, .size = pipe->second.size, .held = pipe->second}, name, pattern);
    } else if (files.empty()) {
      if (++passed_over == patterns.size()) return NoFileMatches(patterns[0]);
    } else if (files[0].path == pattern) {
      named.push_back(pattern);
    }
    for (FoundFile& file : files) {
      if (!IsData(file.path, pattern)) continue;
      inspection.Add({.path = std::move(file.path), .size = file.info.size, .modified = file.info.modified},
                     IdentityOf(file.info), pattern);
    }
  }
  TESSERA_ASSIGN_OR_RETURN(TextFiles files, inspection.Run());
  TESSERA_RETURN_IF_ERROR(failure);
  // A shell makes a list of a glob. One file alone is surely the one that is meant.
  if (named.size() > 1) TESSERA_RETURN_IF_ERROR(RefuseTables(file_system, named));
  return files;
}

}  // namespace tessera::engine
