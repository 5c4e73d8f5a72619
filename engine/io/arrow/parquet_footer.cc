#include "engine/io/arrow/parquet_footer.h"

#include <parquet/file_reader.h>

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "engine/io/arrow/bounded_pool.h"
#include "engine/io/arrow/parquet_source.h"

namespace tessera::engine {
namespace {

// Writers close a page or a dictionary once it has passed 1 MiB, unless told otherwise.
constexpr double kUsualPageBytes = 1.25 * (1 << 20);
constexpr int64_t kLargestFooterBytes = 256 << 20;

struct ChunkBytes {
  double held = 0;
  double page = 0;
  double passing = 0;  // While a page is read.
};

// The footer has no sizes of pages, and their headers would take a request each. So this goes by their
// number, and where a writer leaves that out, takes the chunk for a single page.
ChunkBytes BytesToRead(const parquet::ColumnChunkMetaData& chunk) {
  const auto stored = static_cast<double>(chunk.total_compressed_size());
  const double plain = std::max(stored, static_cast<double>(chunk.total_uncompressed_size()));
  double pages = 0;
  for (const parquet::PageEncodingStats& stats : chunk.encoding_stats()) {
    if (stats.page_type != parquet::PageType::DICTIONARY_PAGE) pages += stats.count;
  }
  pages = std::max(pages, 1.0);
  const auto uses = [&](auto... encodings) {
    return ((std::ranges::count(chunk.encodings(), encodings) > 0) || ...);
  };

  double dictionary = 0;
  if (uses(parquet::Encoding::PLAIN_DICTIONARY, parquet::Encoding::RLE_DICTIONARY)) {
    const auto start = static_cast<double>(chunk.has_dictionary_page() ? chunk.dictionary_page_offset() : 0);
    const double packed = static_cast<double>(chunk.data_page_offset()) - start;
    // It gains at most what the whole chunk gains by being unpacked.
    dictionary = start > 0 && packed > 0
                     ? std::min(packed + plain - stored,
                                std::max(kUsualPageBytes, 4 * packed * plain / std::max(stored, 1.0)))
                     : std::max(kUsualPageBytes, plain / pages);
    dictionary = std::min(dictionary, plain);
  }
  const double page = std::min(plain, std::max({kUsualPageBytes, 2 * plain / pages, dictionary}));

  // A string of a dictionary takes 20 bytes beside itself, where the page has 4. Any entry's hash takes 9.
  const auto values = static_cast<double>(chunk.num_values());
  const bool is_bytes =
      chunk.type() == parquet::Type::BYTE_ARRAY || chunk.type() == parquet::Type::FIXED_LEN_BYTE_ARRAY;
  double decoded = dictionary + (is_bytes ? std::min(3 * dictionary, 20 * values) : 0);
  decoded += 9 * std::min(dictionary / 4, values);
  if (uses(parquet::Encoding::DELTA_BYTE_ARRAY, parquet::Encoding::DELTA_LENGTH_BYTE_ARRAY)) {
    decoded += page + 16 * values / pages;
  }
  constexpr double kSmallBuffers = 32 << 10;
  const double window = chunk.compression() == parquet::Compression::BROTLI ? 2 * page : 0;
  return {ParquetFooter::kReadAheadBytes + page + decoded + kSmallBuffers, page,
          std::min(page, stored) + window};
}

uint64_t StartOf(const parquet::ColumnChunkMetaData& chunk) {
  const int64_t dictionary = chunk.has_dictionary_page() ? chunk.dictionary_page_offset() : 0;
  return dictionary > 0 ? std::min(dictionary, chunk.data_page_offset()) : chunk.data_page_offset();
}

}  // namespace

absl::Status ParquetFooter::Damaged(const std::string& place, std::string_view cause) const {
  std::string shown(cause.substr(0, 300));
  std::ranges::replace_if(shown, [](char c) { return !absl::ascii_isprint(c); }, ' ');
  return BadData("%s%s: the Parquet data is damaged or cut short (%s); write or copy the file again", path,
                 place, absl::StripAsciiWhitespace(shown));
}

absl::StatusOr<std::shared_ptr<const ParquetFooter>> ParquetFooter::Read(const ParquetFile::Source& opened) {
  const std::string& path = opened.path;
  auto footer =
      std::make_shared<ParquetFooter>(ParquetFooter{&opened.file_system, path, opened.size, opened.bytes});

  BoundedPool pool(kLargestFooterBytes);
  const auto source = std::make_shared<ParquetSource>(*footer->file, footer->size, pool);
  try {
    footer->metadata = parquet::ParquetFileReader::Open(source)->metadata();
    footer->schema = FlattenSchema(*footer->metadata->schema());
    uint64_t rows = 0;
    for (int g = 0; g < footer->metadata->num_row_groups(); ++g) {
      const std::unique_ptr<parquet::RowGroupMetaData> group = footer->metadata->RowGroup(g);
      if (group->num_rows() < 0 || group->num_columns() != footer->metadata->num_columns()) {
        return footer->Damaged("", "a row group does not fit the schema");
      }
      ParquetRowGroup& entry = footer->groups.emplace_back(group->num_rows());
      rows += entry.rows;
      for (int c = 0; c < group->num_columns(); ++c) {
        const std::unique_ptr<parquet::ColumnChunkMetaData> chunk = group->ColumnChunk(c);
        if (!chunk->file_path().empty()) {
          return BadData("%s only describes other Parquet files; give those, or their directory", path);
        }
        const auto bytes = static_cast<uint64_t>(chunk->total_compressed_size());
        if (bytes > footer->size) return footer->Damaged("", "a column is larger than the file");
        entry.bytes += bytes;
        entry.offset = c == 0 ? StartOf(*chunk) : std::min(entry.offset, StartOf(*chunk));
      }
    }
    if (std::cmp_not_equal(rows, footer->metadata->num_rows())) {
      return footer->Damaged("", "the rows of its groups do not add up");
    }
  } catch (const std::exception& error) {
    TESSERA_RETURN_IF_ERROR(source->failure());
    if (std::string_view(error.what()).find("crypt") != std::string_view::npos) {
      return BadData("%s is encrypted Parquet, which cannot be read; write it without encryption", path);
    }
    return footer->Damaged("", error.what());
  }
  return footer;
}

uint64_t ParquetFooter::HeldBytes() const {
  constexpr uint64_t kBytesPerChunk = 1536;
  return 2 * static_cast<uint64_t>(metadata->size()) +
         kBytesPerChunk * metadata->num_columns() * (groups.size() + 1);
}

uint64_t ParquetFooter::PageBytes(const std::vector<int>& columns, size_t group) const {
  const std::unique_ptr<parquet::RowGroupMetaData> chunks = metadata->RowGroup(static_cast<int>(group));
  ChunkBytes all;
  double most_passing = 0;
  for (const int column : columns) {
    for (const int leaf : schema.leaves[column]) {
      const ChunkBytes bytes = BytesToRead(*chunks->ColumnChunk(leaf));
      all = {all.held + bytes.held, std::max(all.page, bytes.page), all.passing + bytes.passing};
      most_passing = std::max(most_passing, bytes.passing);
    }
  }
  // At least a page, which also leaves space for one that is larger than the others.
  const double passing = std::max(all.page, std::min(all.passing, kMostThreads * most_passing));
  return static_cast<uint64_t>(std::clamp(all.held + passing, 0.0, 0x1p50));
}

std::vector<ByteRange> ParquetFooter::FirstReads(const std::vector<int>& columns, size_t group) const {
  const std::unique_ptr<parquet::RowGroupMetaData> chunks = metadata->RowGroup(static_cast<int>(group));
  std::vector<ByteRange> reads;
  size_t last = 0;
  for (const int column : columns) {
    const std::unique_ptr<parquet::ColumnChunkMetaData> chunk = chunks->ColumnChunk(schema.leaves[column][0]);
    reads.push_back(
        {StartOf(*chunk), static_cast<uint64_t>(std::min(chunk->total_compressed_size(), kReadAheadBytes))});
    if (reads.size() > 1) reads[last].Join(reads.back());
    if (reads.back().bytes > 0) last = reads.size() - 1;
  }
  return reads;
}

}  // namespace tessera::engine
