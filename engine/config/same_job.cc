#include "engine/config/same_job.h"

#include <algorithm>
#include <random>

#include "engine/base/text.h"
#include "engine/base/wire.h"
#include "engine/features/cell.h"
#include "engine/spec/field_options.h"
#include "engine/spec/job_fields.h"

namespace tessera::engine {
namespace {

std::string First(const Rank& rank) { return rank.peers.watch().Name(0); }

absl::StatusOr<uint64_t> HashEnds(FileSystem& file_system, const TextFile& file) {
  constexpr uint64_t kEndBytes = 1 << 10;
  TESSERA_ASSIGN_OR_RETURN(const auto opened, file.OpenBytes(file_system));
  const uint64_t bytes = std::min(kEndBytes, file.size);
  std::string ends(2 * bytes, '\0');
  TESSERA_RETURN_IF_ERROR(opened->ReadAt(0, std::span(ends).first(bytes)).status());
  TESSERA_RETURN_IF_ERROR(opened->ReadAt(file.size - bytes, std::span(ends).last(bytes)).status());
  return HashBytes(ends);
}

}  // namespace

absl::Status CheckSameText(const Rank& rank, const char* what, const std::string& text) {
  TESSERA_ASSIGN_OR_RETURN(const std::string first, rank.peers.Broadcast(text));
  if (text == first) return absl::OkStatus();
  return BadJob("its %s is %s, but that of %s is %s; every rank needs the same", what, Quote(text),
                First(rank), Quote(first));
}

absl::Status CheckSameJob(const Rank& rank, pb::Job job) {
  if (rank.peers.ranks() == 1) return absl::OkStatus();
  ClearFields(job, pb::PER_RANK);
  TESSERA_ASSIGN_OR_RETURN(const std::string text, rank.peers.Broadcast(job.SerializeAsString()));
  pb::Job first;
  first.ParseFromString(text);
  const std::vector<std::string> differing = DifferingFields(first, job);
  if (differing.empty()) return absl::OkStatus();
  return BadJob("its job differs from that of %s in %s; give every rank the same job file and flags",
                First(rank), QuoteSome(differing));
}

absl::Status CheckSameFiles(const Rank& rank, const TextFiles& files) {
  if (rank.peers.ranks() == 1) return absl::OkStatus();
  WireWriter writer;
  std::vector<uint64_t> hashes;
  for (const TextFile& file : files.files) {
    TESSERA_ASSIGN_OR_RETURN(hashes.emplace_back(), HashEnds(rank.file_system, file));
    writer.Text(file.path).Value(file.size).Value(hashes.back());
  }
  TESSERA_ASSIGN_OR_RETURN(const std::string list, rank.peers.Broadcast(writer.bytes()));
  constexpr const char* kRemedy = "every rank must see the same files, on a shared file system or as copies";
  WireReader reader(list);
  for (size_t i = 0; i < files.files.size() || !reader.at_end(); ++i) {
    const std::string path = reader.Text();
    const auto size = reader.Value<uint64_t>();
    const auto hash = reader.Value<uint64_t>();
    if (i == files.files.size() || files.files[i].path != path) {
      return BadData("its input file number %d is %s, but that of %s is %s; %s", i + 1,
                     i < files.files.size() ? files.files[i].path : "missing", First(rank),
                     path.empty() ? "missing" : path, kRemedy);
    }
    if (files.files[i].size != size) {
      return BadData("%s has %d bytes there, but %d for %s; %s", path, files.files[i].size, size, First(rank),
                     kRemedy);
    }
    if (hashes[i] != hash)
      return BadData("%s has other contents there than for %s; %s", path, First(rank), kRemedy);
  }
  return absl::OkStatus();
}

absl::Status CheckSameDirectory(const Rank& rank, const std::string& directory) {
  if (rank.peers.ranks() == rank.ranks_in_process) return absl::OkStatus();
  FileSystem& file_system = rank.file_system;
  // A new name, of which no host can have cached that it does not exist.
  const std::string own = JoinPath(directory, absl::StrFormat(".probe-%08x", std::random_device()()));
  if (rank.is_first()) TESSERA_RETURN_IF_ERROR(WriteWholeFile(file_system, own, ""));
  const auto look = [&] {
    TESSERA_ASSIGN_OR_RETURN(const std::string probe, rank.peers.Broadcast(own));
    TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(probe));
    if (info.kind == FileInfo::Kind::kMissing) {
      return BadJob("its %s is not the directory that %s sees; put `job_dir` on a file system that all share",
                    directory, First(rank));
    }
    return file_system.Create(own).status();
  };
  absl::Status status = rank.peers.Agree(look());
  if (rank.is_first()) status.Update(file_system.Remove(own));
  return status;
}

absl::Status TakeFirstRanksJob(const Rank& rank, pb::Job& job) {
  const pb::Machine own_machine = job.machine();
  TESSERA_ASSIGN_OR_RETURN(const std::string first, rank.peers.Broadcast(job.SerializeAsString()));
  if (!job.ParseFromString(first)) return RunFailure("the first rank's job is garbled");
  *job.mutable_machine() = own_machine;
  return absl::OkStatus();
}

}  // namespace tessera::engine
