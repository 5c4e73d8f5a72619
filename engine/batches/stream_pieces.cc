#include "engine/batches/stream_pieces.h"

#include <algorithm>
#include <utility>

#include "engine/data/parquet_input.h"

namespace tessera::engine {

absl::StatusOr<BlockStream> StreamPiece::Open(FileSystem& file_system, const TextFiles& files,
                                              BlockSizes sizes, std::span<char> buffer) const {
  if (start) {
    TESSERA_ASSIGN_OR_RETURN(std::optional<BlockStream> fork, start->Fork());
    if (fork) return *std::move(fork);
  }
  TESSERA_ASSIGN_OR_RETURN(
      BlockStream stream,
      BlockStream::Open(file_system, *file, files.LayoutOf(*file).dialect, sizes, part, hashes));
  for (uint64_t i = 0; i < skipped_blocks; ++i) TESSERA_RETURN_IF_ERROR(stream.Next(buffer).status());
  return stream;
}

int DefaultLanes(const TextFiles& files) {
  int most = 32;
  for (const TextFile& file : files.files) {
    if (file.parquet != nullptr) {
      most = std::min(most, file.parquet->selection.columns.size() > 16 ? 4 : 8);
    } else if (file.stream_bytes > 1 << 20) {
      most = std::min(most, file.stream_bytes > 16 << 20 ? 2 : 8);
    }
  }
  return most;
}

absl::StatusOr<std::vector<StreamPiece>> CutStreams(FileSystem& file_system, const TextFiles& files,
                                                    BlockSizes sizes, std::span<const StreamPiece> streams,
                                                    int count, std::span<char> buffer) {
  uint64_t all = 0;
  for (const StreamPiece& whole : streams) all += whole.weight();
  std::vector<StreamPiece> pieces;
  for (const StreamPiece& whole : streams) {
    pieces.push_back(whole);
    const uint64_t cuts = Scaled(whole.bytes, all, count);
    if (cuts < 2) continue;
    TESSERA_ASSIGN_OR_RETURN(BlockStream stream, whole.Open(file_system, files, sizes, buffer));
    uint64_t blocks = 0;
    for (uint64_t next = 1; next < cuts;) {
      TESSERA_ASSIGN_OR_RETURN(const TextBlock block, stream.Next(buffer));
      if (block.text.empty()) break;
      ++blocks;
      if (stream.file_position() < Scaled(next, cuts, whole.bytes)) continue;
      StreamPiece rest = whole;
      rest.bytes -= std::min(whole.bytes, stream.file_position());
      rest.skipped_blocks = blocks;
      TESSERA_ASSIGN_OR_RETURN(std::optional<BlockStream> fork, stream.Fork());
      if (fork) rest.start = std::make_shared<BlockStream>(*std::move(fork));
      pieces.back().bytes -= rest.bytes;
      pieces.back().blocks = blocks - pieces.back().skipped_blocks;
      pieces.push_back(std::move(rest));
      ++next;
    }
  }
  return pieces;
}

// A piece goes where its middle lies, and so does a lane, so that sizes which differ a little change nothing.
std::vector<Lane> FormLanes(std::span<const StreamPiece> pieces, int most) {
  uint64_t all = 0;
  for (const StreamPiece& piece : pieces) all += piece.weight();
  std::vector<Lane> lanes;
  uint64_t before = 0;
  uint64_t last_place = UINT64_MAX;
  for (size_t i = 0; i < pieces.size(); before += pieces[i++].weight()) {
    const uint64_t place =
        std::cmp_less_equal(pieces.size(), most) ? i : Scaled(before + pieces[i].weight() / 2, all, most);
    if (std::exchange(last_place, place) != place)
      lanes.push_back({.first = i, .before = before, .all = all});
    ++lanes.back().count;
    lanes.back().weight += pieces[i].weight();
  }
  return lanes;
}

}  // namespace tessera::engine
