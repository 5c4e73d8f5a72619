#include "engine/checkpoint/resume.h"

#include <algorithm>

#include "engine/base/text.h"
#include "engine/checkpoint/file_groups.h"
#include "engine/checkpoint/saved_parts.h"
#include "engine/io/read_ahead.h"

namespace tessera::engine {
namespace {

constexpr const char* kRemedy =
    "Use another `job_dir`, with `warm_start` to keep the weights; or `Start::kRestart` to start over";

// Empty if they are the same.
std::string DescribeChange(const Fingerprints& before, const Fingerprints& now, Reporter& reporter) {
  for (int i = 0; i < std::max(before.size(), now.size()); ++i) {
    if (i == now.size()) return before[i].path() + " is no longer among them";
    if (i == before.size()) return now[i].path() + " was not among them";
    if (before[i].size() == now[i].size() && before[i].hash() == now[i].hash()) {
      if (before[i].modified() != now[i].modified()) {
        reporter.Warn({"touched_file",
                       now[i].path() +
                           " was written to since the checkpoint; its size and a sample of it are the same"});
      }
    } else if (before[i].path() != now[i].path()) {
      return now[i].path() + " is in the place of " + before[i].path();
    } else if (before[i].size() != now[i].size()) {
      return absl::StrFormat("%s had %d bytes and has %d", now[i].path(), before[i].size(), now[i].size());
    } else {
      return now[i].path() + " has other contents";
    }
  }
  return "";
}

// A model without ranges extrapolates for want of them, which is no reason for its heirs to.
pb::Job InheritableJob(const pb::Manifest& manifest) {
  pb::Job job = manifest.job();
  if (manifest.lows().empty()) {
    job.mutable_features()->clear_extrapolate();
    job.mutable_label()->clear_extrapolate();
  }
  return job;
}

// Serialized; empty if it is gone.
absl::StatusOr<std::string> FindParentJob(const Rank& rank, const SavedModel& saved) {
  const std::string& path = saved.manifest.job().warm_start();
  const uint64_t hash = saved.manifest.training().parent_hash();
  const absl::StatusOr<SavedModel> parent = OpenSavedModel(rank.file_system, path);
  if (!parent.ok()) {
    if (!absl::IsInvalidArgument(parent.status())) {
      rank.reporter.Warn({"unchecked_warm_start",
                          absl::StrFormat("cannot tell whether %s (`warm_start`) has been trained again: %s",
                                          path, parent.status().message())});
    }
    return "";
  }
  if (HashOfWeights(parent->manifest) == hash) return InheritableJob(parent->manifest).SerializeAsString();
  // A job that started from its own directory has taken its parent's place.
  if (parent->manifest.job().warm_start() == path && parent->manifest.training().parent_hash() == hash)
    return "";
  return BadJob(
      "%s holds a job that started from %s (`warm_start`), which has since been trained again. "
      "`Start::kRestart` starts over from the new model; or use another `job_dir`",
      saved.directory, path);
}

// The pieces of a file that its hash is taken of.
class HashedPieces {
 public:
  HashedPieces(uint64_t file_size, uint64_t most)
      : size_(file_size),
        is_whole_(file_size <= most * kBytes),
        // Far fewer of a large file, since each costs a seek.
        count_(is_whole_ ? CeilDiv(file_size, kBytes) : std::min<uint64_t>(most, 64)) {}

  bool is_whole() const { return is_whole_; }
  uint64_t count() const { return count_; }
  ByteRange operator[](uint64_t i) const {
    const uint64_t offset = is_whole_ ? i * kBytes : (size_ - kBytes) * i / (count_ - 1);
    return {offset, std::min(kBytes, size_ - offset)};
  }

 private:
  static constexpr uint64_t kBytes = 16 << 10;

  uint64_t size_;
  bool is_whole_;
  uint64_t count_;
};

}  // namespace

absl::StatusOr<Fingerprints> FingerprintFiles(FileSystem& file_system, const TextFiles& files) {
  const uint64_t most_pieces = std::clamp<uint64_t>(2048 / files.files.size(), 2, 2048);
  uint64_t next = 0;  // The first piece that is not announced. Each file has `most_pieces` numbers.
  const auto announce = [&](uint64_t number) -> uint64_t {
    const TextFile& file = files.files[number / most_pieces];
    const HashedPieces pieces(file.size, most_pieces);
    uint64_t i = number % most_pieces;
    if (number < next || i >= pieces.count()) return 0;
    ByteRange range = pieces[i];
    for (next = number + 1; ++i < pieces.count(); ++next) {
      ByteRange later = pieces[i];
      range.Join(later);
      if (later.bytes > 0) break;
    }
    return AnnounceRange(file_system, file.path, range);
  };
  ReadAhead ahead;
  Fingerprints prints;
  std::string piece;
  for (const TextFile& file : files.files) {
    TESSERA_ASSIGN_OR_RETURN(const auto opened, file.OpenBytes(file_system));
    const HashedPieces pieces(file.size, most_pieces);
    uint64_t hash = 0;
    for (uint64_t i = 0; i < pieces.count(); ++i) {
      ahead.Reach(prints.size() * most_pieces + i, files.files.size() * most_pieces, announce);
      piece.resize(pieces[i].bytes);
      TESSERA_RETURN_IF_ERROR(opened->ReadAt(pieces[i].offset, piece).status());
      hash = KeyedRandom(hash, HashBytes(piece));
    }
    pb::FileFingerprint& print = *prints.Add();
    print.set_path(file.path);
    print.set_size(file.size);
    print.set_hash(hash);
    if (!pieces.is_whole() && file.held.file == nullptr) print.set_modified(file.modified);
  }
  return prints;
}

absl::Status CheckSameData(const SavedModel& saved, const Fingerprints& files, Reporter& reporter) {
  const pb::Manifest& manifest = saved.manifest;
  if (!manifest.has_training())
    return BadJob("%s does not say where its training stopped. %s", saved.path, kRemedy);
  if (const std::string change = DescribeChange(Grouped(manifest.training().files()), files, reporter);
      !change.empty()) {
    return BadJob("%s holds a job whose training files have changed: %s. %s", saved.directory, change,
                  kRemedy);
  }
  return absl::OkStatus();
}

absl::Status CheckUnchanged(const SavedModel& saved, const std::vector<std::string>& changed) {
  if (changed.empty()) return absl::OkStatus();
  return BadJob("%s holds the model of a job that differs in %s. %s", saved.directory, QuoteSome(changed),
                kRemedy);
}

absl::Status CheckSameRanges(const SavedModel& saved, const IpRangeTables& ranges) {
  const auto is_stored_as = [](const auto& table, const pb::Section& section) {
    return HashBytes(table->stored()) == section.checksum();
  };
  const auto& sections = saved.manifest.ip_ranges();
  return std::equal(ranges.begin(), ranges.end(), sections.begin(), sections.end(), is_stored_as)
             ? absl::OkStatus()
             : CheckUnchanged(saved, {"features.ip_ranges"});
}

// Every step moves the dense weights, and only they are stored alike by any number of ranks and saves.
uint64_t HashOfWeights(const pb::Manifest& manifest) {
  auto hash = static_cast<uint64_t>(manifest.step());
  for (const pb::Section& tensor : manifest.tensors()) {
    hash = KeyedRandom(hash, tensor.checksum());
  }
  return hash;
}

absl::StatusOr<std::optional<BaseJob>> CheckParent(const Rank& rank, const SavedModel& saved) {
  if (!saved.manifest.training().has_parent_hash()) return std::nullopt;
  const absl::StatusOr<std::string> found = rank.is_first() ? FindParentJob(rank, saved) : "";
  TESSERA_RETURN_IF_ERROR(rank.peers.FirstFailure(found.status()));
  TESSERA_ASSIGN_OR_RETURN(const std::string bytes, rank.peers.Broadcast(*found));
  if (bytes.empty()) return std::nullopt;
  BaseJob parent{saved.manifest.job().warm_start()};
  if (!parent.job.ParseFromString(bytes)) return RunFailure("the first rank's job is garbled");
  return parent;
}

absl::StatusOr<BaseJob> BaseJobOf(FileSystem& file_system, const SavedModel& saved) {
  TESSERA_ASSIGN_OR_RETURN(IpRangeTables ranges, LoadIpRanges(file_system, saved));
  return BaseJob{saved.directory, InheritableJob(saved.manifest), std::move(ranges)};
}

}  // namespace tessera::engine
