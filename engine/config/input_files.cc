#include "engine/config/input_files.h"

#include <algorithm>
#include <utility>

#include "engine/data/parquet_input.h"
#include "engine/io/pipe.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

// Only the first rank has `pipe`. It speaks even while the pipe is silent, so that no rank takes it for dead.
absl::StatusOr<HeldFile> CopyPipe(const Rank& rank, const pb::Job& job, const std::string& name,
                                  const Pipe* pipe) {
  const bool shares_a_process = rank.ranks_in_process == rank.peers.ranks();
  std::shared_ptr<LocalFile> copy;
  if (rank.is_first() || !shares_a_process) {
    TESSERA_ASSIGN_OR_RETURN(const std::string directory,
                             DirectoryForCopies(job.machine().spill_dir(), job.job_dir(), name));
    TESSERA_ASSIGN_OR_RETURN(copy, CreatePipeCopy(directory, name));
    rank.reporter.Note({"copying_input", absl::StrFormat("Copying %s to a temporary file on the disk of %s",
                                                         name, directory)});
  }
  constexpr char kMore = '+';
  constexpr char kEnd = '.';
  std::string buffer(rank.is_first() ? 64 << 10 : 0, '\0');
  uint64_t size = 0;
  for (bool has_ended = false; !has_ended;) {
    std::string message;
    if (rank.is_first()) {
      TESSERA_ASSIGN_OR_RETURN(const std::optional<size_t> got, pipe->ReadSome(size, buffer));
      (message = got == 0 ? kEnd : kMore).append(buffer, 0, got.value_or(0));
    }
    TESSERA_ASSIGN_OR_RETURN(message, rank.peers.Broadcast(message));
    has_ended = message[0] == kEnd;
    const uint64_t offset = std::exchange(size, size + message.size() - 1);
    if (copy == nullptr) continue;
    TESSERA_RETURN_IF_ERROR(copy->Write(offset, std::as_bytes(std::span(message).subspan(1))));
    if (size / kSyncCopiesEvery > offset / kSyncCopiesEvery) TESSERA_RETURN_IF_ERROR(copy->Sync());
  }
  TESSERA_ASSIGN_OR_RETURN(const std::vector<int> descriptors,
                           rank.peers.AllGatherValues(copy != nullptr ? copy->descriptor() : -1));
  if (copy == nullptr) {
    TESSERA_ASSIGN_OR_RETURN(copy, SharePipeCopy(descriptors[0], name));
  }
  TESSERA_RETURN_IF_ERROR(rank.peers.Agree(absl::OkStatus()));  // The first rank's stays open until here.
  return HeldFile{copy, size};
}

// As the first rank sees them.
absl::StatusOr<std::vector<std::string>> FindPipes(const Rank& rank, std::span<const std::string> patterns) {
  std::string marks;
  for (const std::string& pattern : rank.is_first() ? patterns : patterns.first(0)) {
    TESSERA_ASSIGN_OR_RETURN(const bool is_pipe, IsPipe(rank.file_system, pattern));
    marks += is_pipe ? 'p' : 'f';
  }
  TESSERA_ASSIGN_OR_RETURN(marks, rank.peers.Broadcast(marks));
  std::vector<std::string> found;
  for (size_t i = 0; i < marks.size(); ++i) {
    if (marks[i] != 'p') continue;
    if (i >= patterns.size())
      return BadJob("it has fewer input files than the first rank; give all the same");
    found.push_back(patterns[i]);
  }
  return found;
}

}  // namespace

absl::StatusOr<TextFiles> InspectInput(const Rank& rank, const pb::Job& job,
                                       std::span<const std::string> patterns, const TextOptions& options,
                                       Passes passes, Pipes& pipes) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> paths, FindPipes(rank, patterns));
  for (const std::string& path : paths) {
    if (pipes.contains(path)) continue;
    std::shared_ptr<Pipe> pipe;
    if (rank.is_first()) {
      TESSERA_ASSIGN_OR_RETURN(
          pipe, Pipe::Open(path, [&reporter = rank.reporter] { return reporter.StopRequested(); }));
    }
    if (passes == Passes::kOne && rank.peers.ranks() == 1 && paths.size() == 1) {
      TESSERA_ASSIGN_OR_RETURN(const bool is_parquet, StartsAsParquet(*pipe));
      std::string mark(ByteStream::kZipMark.size(), '\0');
      TESSERA_RETURN_IF_ERROR(pipe->ReadAt(0, mark).status());
      if (!is_parquet && mark != ByteStream::kZipMark) {  // Those two are read from their ends.
        absl::StatusOr<TextFiles> files =
            InspectFiles(rank.file_system, patterns, options, {{path, {.file = pipe, .is_read_once = true}}});
        pipe->EndStart();
        return files;
      }
    }
    if (pipe != nullptr) pipe->EndStart();
    TESSERA_ASSIGN_OR_RETURN(pipes[path], CopyPipe(rank, job, NameOfPipe(path), pipe.get()));
  }
  return InspectFiles(rank.file_system, patterns, options, pipes);
}

absl::Status SelectJobColumns(FileSystem& file_system, const pb::Job& job, std::vector<std::string> others,
                              TextFiles& files) {
  std::ranges::copy(UsedColumns(job), std::back_inserter(others));
  std::erase(others, "");
  return SelectColumns(file_system, others, files);
}

}  // namespace tessera::engine
