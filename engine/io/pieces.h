// A file that is too large for an object of its store goes on in further objects, its pieces.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "engine/io/file_system.h"

namespace tessera::engine {

// "a.csv" goes on in "a.csv.piece-1", and "model-000001.rank0.bin" in "model-000001.rank0.1.bin".
std::string PieceName(const std::string& name, int piece);

// No piece appears before the Commit, and the first appears last. `must_be_joined` is for a file whose
// readers would take that one for the whole: if there are more, the Commit ends with an error that names
// them.
absl::StatusOr<std::unique_ptr<WritableFile>> CreateInPieces(FileSystem& file_system, const std::string& path,
                                                             bool must_be_joined = false);

struct SizedFile {
  std::shared_ptr<const ReadableFile> file;  // Null if it is missing.
  uint64_t size = 0;
};

// Also where they have been copied to a disk. Pieces of an earlier file may follow the end.
absl::StatusOr<SizedFile> OpenPieces(FileSystem& file_system, const std::string& path);

}  // namespace tessera::engine
