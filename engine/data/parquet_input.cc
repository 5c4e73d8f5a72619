#include "engine/data/parquet_input.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <mutex>
#include <set>
#include <utility>

#include "engine/base/utf8.h"
#include "engine/data/column_index.h"
#include "kernels/formulas/host_device.h"

namespace tessera::engine {
namespace {

// So that the list of parts does not grow with the rows.
constexpr size_t kMostParts = 128;

absl::Status Changed(const TextFile& file) {
  return BadData("%s has changed since the job started", file.path);
}

// By the size that it had when it was found, since asking again is a request, and forgets what was fetched.
absl::StatusOr<std::shared_ptr<const ParquetFile>> OpenFooter(FileSystem& file_system, const TextFile& file) {
  if (std::shared_ptr<const ParquetFile> frame = file_system.FrameAt(file.path)) return frame;
  TESSERA_ASSIGN_OR_RETURN(const std::shared_ptr<ReadableFile> bytes, file.OpenBytes(file_system));
  absl::StatusOr<std::unique_ptr<ParquetFile>> footer =
      ParquetFile::Open({file_system, file.path, bytes, file.size});
  if (footer.ok() || file.held.file != nullptr) return footer;
  const FileInfo now = file_system.Stat(file.path).value_or(FileInfo());
  return now.kind == FileInfo::Kind::kFile && now.size != file.size ? Changed(file) : footer.status();
}

// Hive and Spark write awkward characters as %3A.
std::string Unescape(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = 0;
    const bool is_escape = text[i] == '%' && i + 2 < text.size() &&
                           std::from_chars(&text[i + 1], &text[i + 2] + 1, byte, 16).ptr == &text[i + 2] + 1;
    plain += is_escape ? static_cast<char>(byte) : text[i];
    if (is_escape) i += 2;
  }
  return plain;
}

void AddPartitions(std::string_view path, const std::string& pattern, Layout& layout,
                   ParquetSelection& selection) {
  const size_t spelled_out = path.starts_with(pattern) ? pattern.size() : pattern.find_first_of("*?[{");
  for (size_t start = 0, end = 0; (end = path.find('/', start)) != std::string_view::npos; start = end + 1) {
    const std::string_view directory = path.substr(start, end - start);
    const size_t equals = directory.find('=');
    if (equals == 0 || equals == std::string_view::npos) continue;
    std::string key = Unescape(directory.substr(0, equals));
    if (std::find(layout.columns.begin(), layout.columns.end(), key) != layout.columns.end()) continue;
    const std::string_view value = directory.substr(equals + 1);
    layout.columns.push_back(std::move(key));
    layout.kinds.push_back(end <= spelled_out ? ColumnKind::kAside : ColumnKind::kPlain);
    selection.constants.push_back(value == "__HIVE_DEFAULT_PARTITION__" ? "" : Unescape(value));
  }
}

void CutIntoParts(const std::vector<ParquetRowGroup>& groups, ParquetInput& input) {
  const size_t groups_per_part = CeilDiv(groups.size(), kMostParts);
  for (size_t group = 0; group < groups.size(); ++group) {
    if (group % groups_per_part == 0) input.parts.push_back({group, group, input.rows, groups[group].offset});
    ++input.parts.back().end_group;
    input.parts.back().bytes += groups[group].bytes;
    input.parts.back().rows += groups[group].rows;
    input.rows += groups[group].rows;
  }
}

bool StillFits(const ParquetInput& input, const ParquetFile& footer) {
  uint64_t rows = 0;
  for (const ParquetRowGroup& group : footer.row_groups()) rows += group.rows;
  const auto is_readable = [&](size_t column) {
    return column < footer.columns().size() && footer.columns()[column].unreadable.empty();
  };
  return rows == input.rows &&
         (input.parts.empty() || input.parts.back().end_group == footer.row_groups().size()) &&
         std::ranges::all_of(input.selection.columns, is_readable);
}

// The positions of the columns that may be meant by `needed`; all, if one of those is absent.
std::vector<size_t> ChooseColumns(const Layout& layout, const std::set<std::string>& needed) {
  std::vector<size_t> all;
  std::vector<size_t> chosen;
  std::set<std::string> found;
  for (const std::string& name : layout.columns) {
    if (std::string folded = FoldName(name); needed.contains(folded)) {
      chosen.push_back(all.size());
      found.insert(std::move(folded));
    }
    all.push_back(all.size());
  }
  return found.size() == needed.size() ? chosen : all;
}

}  // namespace

absl::StatusOr<bool> StartsAsParquet(const ReadableFile& file) {
  std::array<char, 8> bytes{};
  TESSERA_ASSIGN_OR_RETURN(const size_t size, file.ReadAt(0, bytes));
  // What follows is binary, unlike the rest of a header that starts with the column PAR1. PARE is encrypted.
  const std::string_view head(bytes.data(), size);
  const auto is_binary = [](unsigned char c) { return c < ' ' && c != '\t' && c != '\n' && c != '\r'; };
  return (head.starts_with("PAR1") || head.starts_with("PARE")) &&
         std::any_of(head.begin(), head.end(), is_binary);
}

ByteRange ParquetTail(uint64_t size, uint64_t footer_bytes) {
  const uint64_t bytes = std::min(
      size,
      std::max(ParquetFile::kTailBytes, footer_bytes <= 2 * ByteRange::kLargestJoined ? footer_bytes : 0));
  return {size - bytes, bytes};
}

uint64_t AnnounceParquet(FileSystem& file_system, const TextFile& file, std::optional<size_t> part) {
  ByteRange rows{0, file.size};
  if (part) rows = {file.parquet->parts[*part].offset, file.parquet->parts[*part].bytes};
  if (rows.bytes > ByteRange::kLargestJoined) rows = {};  // The stream will ask for only its columns.
  ByteRange tail = ParquetTail(file.size, file.parquet->footer_bytes);
  rows.Join(tail);
  return AnnounceRange(file_system, file.path, tail) + AnnounceRange(file_system, file.path, rows);
}

absl::StatusOr<Layout> InspectParquet(FileSystem& file_system, const std::string& pattern,
                                      size_t max_row_bytes, TextFile& file) {
  TESSERA_ASSIGN_OR_RETURN(const std::shared_ptr<const ParquetFile> footer, OpenFooter(file_system, file));
  Layout layout{.syntax = Syntax::kParquet};
  ParquetInput input{{.max_row_bytes = max_row_bytes}};
  for (int i = 0; i < std::ssize(footer->columns()); ++i) {
    const ParquetColumn& column = footer->columns()[i];
    if (!column.unreadable.empty()) {
      layout.unreadable.emplace(column.name, column.unreadable);
      continue;
    }
    input.selection.columns.push_back(i);
    layout.columns.push_back(column.name);
    constexpr std::array kKinds = {ColumnKind::kPlain, ColumnKind::kList, ColumnKind::kWeighted,
                                   ColumnKind::kVector};
    layout.kinds.push_back(kKinds.at(static_cast<size_t>(column.shape)));
    layout.types.push_back(column.type);
  }
  AddPartitions(file.path, pattern, layout, input.selection);
  CutIntoParts(footer->row_groups(), input);
  input.footer_bytes = footer->footer_bytes();
  file.compressed = true;
  file.stream_bytes = footer->Footprint(input.selection);
  file.parquet = std::make_shared<ParquetInput>(std::move(input));
  return layout;
}

absl::Status SelectColumns(FileSystem& file_system, std::span<const std::string> needed, TextFiles& files) {
  if (std::ranges::count(files.layouts, Syntax::kParquet, &Layout::syntax) == 0) return absl::OkStatus();
  std::set<std::string> folded;
  for (const std::string& name : needed) folded.insert(FoldName(name));
  std::vector<std::vector<size_t>> choices;
  for (Layout& layout : files.layouts) {
    const std::vector<size_t>& chosen = choices.emplace_back(ChooseColumns(layout, folded));
    if (layout.syntax != Syntax::kParquet) continue;
    const Layout all = layout;
    layout.columns.clear();
    layout.kinds.clear();
    layout.types.clear();
    for (const size_t position : chosen) {
      layout.columns.push_back(all.columns[position]);
      layout.kinds.push_back(all.kinds[position]);
      layout.types.push_back(all.TypeOf(position));
    }
  }
  const auto loses_columns = [&](const TextFile& file) {
    return file.parquet != nullptr &&
           choices[file.layout].size() <
               file.parquet->selection.columns.size() + file.parquet->selection.constants.size();
  };
  const auto announce = [&](uint64_t number) -> uint64_t {
    const TextFile& file = files.files[number];
    return loses_columns(file)
               ? AnnounceRange(file_system, file.path, ParquetTail(file.size, file.parquet->footer_bytes))
               : 0;
  };
  ReadAhead ahead;
  for (TextFile& file : files.files) {
    if (!loses_columns(file)) continue;
    ahead.Reach(&file - files.files.data(), files.files.size(), announce);
    const ParquetSelection& before = file.parquet->selection;
    ParquetInput input = *file.parquet;
    input.selection.columns.clear();
    input.selection.constants.clear();
    for (const size_t position : choices[file.layout]) {
      if (position < before.columns.size()) {
        input.selection.columns.push_back(before.columns[position]);
      } else {
        input.selection.constants.push_back(before.constants[position - before.columns.size()]);
      }
    }
    TESSERA_ASSIGN_OR_RETURN(const std::shared_ptr<const ParquetFile> footer, OpenFooter(file_system, file));
    file.stream_bytes = footer->Footprint(input.selection);
    file.parquet = std::make_shared<ParquetInput>(std::move(input));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::optional<ParquetCopy>>> AddCopies(FileSystem& file_system,
                                                                  std::span<const std::string> named,
                                                                  CopyForm form, TextFiles& files) {
  std::vector<std::optional<ParquetCopy>> copies(named.size());
  const auto is_parquet = [&](const TextFile& file) {
    return file.parquet != nullptr && file_system.FrameAt(file.path) == nullptr;
  };
  if (named.empty() || !std::ranges::all_of(files.files, is_parquet)) return copies;
  // No job can name these.
  for (size_t i = 0; i < named.size(); ++i) copies[i] = {std::string(1, '\0') + named[i]};
  std::vector<std::vector<size_t>> positions(files.layouts.size());
  for (int layout = 0; layout < std::ssize(files.layouts); ++layout) {
    ColumnIndex index(files, layout);
    for (const std::string& name : named) {
      TESSERA_ASSIGN_OR_RETURN(positions[layout].emplace_back(), index.Find(name));
    }
  }
  // The file's selection, with the copies that still stand.
  const auto select = [&](const TextFile& file) {
    ParquetSelection selection = file.parquet->selection;
    selection.copy_form = form;
    for (size_t i = 0; i < named.size(); ++i) {
      if (!copies[i]) continue;
      selection.columns.push_back(file.parquet->selection.columns[positions[file.layout][i]]);
      ++selection.copies;
    }
    return selection;
  };
  const auto announce = [&](uint64_t number) {
    const TextFile& file = files.files[number];
    return AnnounceRange(file_system, file.path, ParquetTail(file.size, file.parquet->footer_bytes));
  };
  ReadAhead ahead;
  for (TextFile& file : files.files) {
    ahead.Reach(&file - files.files.data(), files.files.size(), announce);
    TESSERA_ASSIGN_OR_RETURN(const std::shared_ptr<const ParquetFile> footer, OpenFooter(file_system, file));
    if (!StillFits(*file.parquet, *footer)) return Changed(file);
    const std::vector<int>& columns = file.parquet->selection.columns;
    for (size_t i = 0; i < named.size(); ++i) {
      std::optional<ParquetCopy>& copy = copies[i];
      if (positions[file.layout][i] >= columns.size()) copy.reset();  // It comes from a directory's name.
      if (!copy) continue;
      const std::shared_ptr<const ParquetType> type = footer->TypeOf(columns[positions[file.layout][i]]);
      if (copy->type == nullptr) copy->type = type;
      if (form == CopyForm::kStored && !type->Equals(*copy->type)) copy.reset();
    }
    file.stream_bytes = footer->Footprint(select(file));
  }
  for (TextFile& file : files.files) {
    auto input = std::make_shared<ParquetInput>(*file.parquet);
    input->selection = select(file);
    file.parquet = std::move(input);
  }
  for (int number = 0; number < std::ssize(files.layouts); ++number) {
    Layout& layout = files.layouts[number];
    const ptrdiff_t constants = std::ssize(files.FirstFileOf(number).parquet->selection.constants);
    layout.types.resize(layout.columns.size());
    for (const std::optional<ParquetCopy>& copy : copies) {
      if (!copy) continue;
      layout.columns.insert(layout.columns.end() - constants, copy->column);
      layout.kinds.insert(layout.kinds.end() - constants, ColumnKind::kCopy);
      layout.types.insert(layout.types.end() - constants, ValueType::kText);
    }
  }
  return copies;
}

absl::StatusOr<std::shared_ptr<ParquetRows>> OpenParquetRows(FileSystem& file_system, const TextFile& file,
                                                             std::optional<size_t> part,
                                                             std::span<const CellHash> hashes) {
  const ParquetInput& input = *file.parquet;
  static std::mutex mutex;
  std::unique_lock lock(mutex);
  std::shared_ptr<const ParquetFile> footer = input.open_file.lock();
  if (footer == nullptr) {
    lock.unlock();  // Each stream is planned with a footer, so two may read it at once.
    TESSERA_ASSIGN_OR_RETURN(footer, OpenFooter(file_system, file));
    if (!StillFits(input, *footer)) return Changed(file);
    lock.lock();
    input.open_file = footer;
  }
  lock.unlock();
  ParquetSelection selection = input.selection;
  selection.hashes.assign(hashes.begin(), hashes.end());
  if (part) {
    selection.first_group = input.parts[*part].first_group;
    selection.end_group = input.parts[*part].end_group;
  }
  const auto keeps_file_open = [footer](ParquetRows* rows) mutable {  // For further streams.
    delete rows;
    footer.reset();
  };
  return std::shared_ptr<ParquetRows>(footer->Read(selection).release(), keeps_file_open);
}

}  // namespace tessera::engine
