#include "engine/data/text_file.h"

#include <algorithm>

#include "engine/base/text.h"
#include "engine/data/json_lines.h"
#include "engine/data/parquet_input.h"
#include "engine/data/text_encoding.h"

namespace tessera::engine {

absl::StatusOr<std::shared_ptr<ReadableFile>> TextFile::OpenBytes(FileSystem& file_system) const {
  if (held.file != nullptr) return held.file;
  return file_system.Open(path);
}

absl::StatusOr<std::unique_ptr<ByteStream>> TextFile::OpenText(FileSystem& file_system) const {
  TESSERA_ASSIGN_OR_RETURN(std::shared_ptr<ReadableFile> bytes, OpenBytes(file_system));
  TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<ByteStream> stream, ByteStream::Open(std::move(bytes), path));
  return DecodeText(std::move(stream), *this);
}

const TextFile& TextFiles::FirstFileOf(int layout) const {
  return *std::find_if(files.begin(), files.end(),
                       [&](const TextFile& file) { return file.layout == layout; });
}

size_t TextFiles::ParquetColumns() const {
  size_t most = 0;
  for (const Layout& layout : layouts) {
    if (layout.syntax == Syntax::kParquet) most = std::max({most, layout.columns.size(), size_t{1}});
  }
  return most;
}

int TextFiles::MostColumns() const {
  size_t most = 1;
  for (const Layout& layout : layouts) most = std::max(most, layout.columns.size());
  return static_cast<int>(most);
}

uint64_t TextFiles::SplitterBytes(size_t max_row_bytes) const {
  const bool has_json = std::ranges::count(layouts, Syntax::kJsonLines, &Layout::syntax) > 0;
  return has_json ? kJsonBytesPerByte * max_row_bytes + size_t{64} * MostColumns() : 0;
}

uint64_t TextFile::extent() const { return parquet != nullptr ? parquet->ExtentOf(parquet->rows) : size; }

uint64_t TextFiles::MostRows() const {
  uint64_t rows = 0;
  for (const TextFile& file : files) {
    const Layout& layout = LayoutOf(file);
    if (file.parquet != nullptr) {
      rows += file.parquet->rows;
    } else if (file.compressed || file.held.is_read_once) {
      return UINT64_MAX;
    } else {
      rows += file.size / (layout.syntax == Syntax::kDelimited ? layout.columns.size() : 2) + 1;
    }
  }
  return rows;
}

uint64_t TextFiles::Footprint() const {
  constexpr uint64_t kBytesPerAllocation = 32;
  uint64_t bytes = 0;
  for (const TextFile& file : files) {
    bytes += sizeof(file) + file.path.size() + file.title.size() + 2 * kBytesPerAllocation;
    if (file.parquet == nullptr) continue;
    const ParquetInput& input = *file.parquet;
    bytes += sizeof(input) + input.parts.capacity() * sizeof(ParquetInput::Part) +
             input.selection.columns.capacity() * sizeof(int) + 4 * kBytesPerAllocation;
    for (const std::string& constant : input.selection.constants)
      bytes += 2 * sizeof(std::string) + constant.size();
  }
  return bytes;
}

int TextFiles::AddLayout(Layout layout) {
  const auto number = std::find(layouts.begin(), layouts.end(), layout) - layouts.begin();
  if (number == std::ssize(layouts)) layouts.push_back(std::move(layout));
  return static_cast<int>(number);
}

std::vector<std::string> DescribeTitles(const TextFiles& files) {
  constexpr size_t kMost = 4;
  std::vector<std::string> sentences;
  for (const TextFile& file : files.files) {
    if (!file.title.empty() && sentences.size() < kMost) {
      sentences.push_back(file.path + ": skipped the title " + file.title);
    }
  }
  return sentences;
}

std::vector<std::string> DescribeAbsentColumns(const TextFiles& files) {
  constexpr size_t kMost = 4;
  std::vector<std::string> sentences;
  for (int layout = 0; layout < std::ssize(files.layouts) && sentences.size() < kMost; ++layout) {
    if (files.layouts[layout].absent.empty()) continue;
    sentences.push_back(absl::StrFormat(
        "%s: no line at its start has the key %s; where a line lacks one, the value is missing",
        files.FirstFileOf(layout).path, QuoteSome(files.layouts[layout].absent)));
  }
  return sentences;
}

std::string DescribePlace(FileSystem& file_system, const TextFile& file, uint64_t place) {
  if (file.counts_places()) {
    return absl::StrFormat("%s, %s %d", file.path, file.parquet != nullptr ? "row" : "line", place + 1);
  }
  const auto stream = file.OpenText(file_system);
  std::vector<char> buffer(64 << 10);
  uint64_t line = 1;
  for (uint64_t left = place; left > 0;) {
    const auto size = stream.ok()
                          ? (*stream)->Read(std::span(buffer).first(std::min<uint64_t>(left, buffer.size())))
                          : stream.status();
    if (!size.ok() || *size == 0) return absl::StrFormat("%s, byte %d", file.path, place);
    line += CountLineFeeds({buffer.data(), *size});
    left -= *size;
  }
  return absl::StrFormat("%s, line %d", file.path, line);
}

}  // namespace tessera::engine
