#include "engine/io/store_file_system.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_split.h"
#include "engine/io/forwarding_file_system.h"
#include "engine/io/lease.h"
#include "engine/io/read_cache.h"
#include "engine/io/side_by_side.h"
#include "engine/io/store_writers.h"

namespace tessera::engine {
namespace {

// The first term of a lease; see LeasePace.
constexpr double kLeaseSeconds = 10;

std::string FolderOf(const std::string& url) { return url.substr(0, url.rfind('/') + 1); }

// "a{b,c}" stands for "ab" and "ac".
void ExpandBraces(const std::string& pattern, std::vector<std::string>& patterns) {
  const size_t close = pattern.find('}', pattern.find('{'));
  if (close == std::string::npos) return patterns.push_back(pattern);
  const size_t open = pattern.rfind('{', close);
  for (const absl::string_view choice : absl::StrSplit(pattern.substr(open + 1, close - open - 1), ',')) {
    ExpandBraces(pattern.substr(0, open) + std::string(choice) + pattern.substr(close + 1), patterns);
  }
}

class CachedFile final : public ReadableFile {
 public:
  CachedFile(ReadCache& cache, Bucket& bucket, StoredObject object)
      : cache_(cache), bucket_(bucket), object_(std::move(object)) {}

  absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<char> buffer) const override {
    return cache_.Read(bucket_, object_, offset, buffer);
  }

 private:
  ReadCache& cache_;
  Bucket& bucket_;
  const StoredObject object_;
};

class LeaseLock final : public FileLock {
 public:
  explicit LeaseLock(std::shared_ptr<Lease> lease) : lease_(std::move(lease)) {}

 private:
  std::shared_ptr<Lease> lease_;
};

class StoreFileSystem final : public ForwardingFileSystem {
 public:
  StoreFileSystem(double patience, StoreConnector connect)
      : ForwardingFileSystem(LocalFileSystem()), patience_(patience), connect_(std::move(connect)) {}

  absl::StatusOr<FileInfo> Stat(const std::string& path) override {
    if (!IsUrl(path)) return base().Stat(path);
    TESSERA_ASSIGN_OR_RETURN(const Place place, Locate(path));
    TESSERA_ASSIGN_OR_RETURN(FileInfo info, place.bucket->Stat(place.key));
    const std::lock_guard lock(mutex_);
    if (info.kind == FileInfo::Kind::kFile) {
      info.identity = place.url;
      looks_[place.url] = {info.size, Bucket::RandomNumber()};
    } else {
      looks_.erase(place.url);
    }
    return info;
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& directory) override {
    if (!IsUrl(directory)) return base().List(directory);
    TESSERA_ASSIGN_OR_RETURN(const Place place, Locate(directory));
    return place.bucket->List(place.key);
  }

  absl::StatusOr<std::vector<std::string>> Glob(const std::string& pattern) override {
    if (!IsUrl(pattern)) return base().Glob(pattern);
    std::vector<std::string> patterns;
    ExpandBraces(pattern, patterns);
    std::set<std::string> paths;
    TESSERA_RETURN_IF_ERROR(AskSideBySide(patterns.size(), true, [&](size_t i) {
      const std::string& each = patterns[i];
      const size_t slash = each.rfind('/', each.find_first_of("*?["));
      TESSERA_RETURN_IF_ERROR(Locate(each).status());
      return Match(each.substr(0, slash), each.substr(slash + 1), paths);
    }));
    return std::vector(paths.begin(), paths.end());
  }

  absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const std::string& path) override {
    if (!IsUrl(path)) return base().Open(path);
    TESSERA_ASSIGN_OR_RETURN(const Place place, Locate(path));
    std::optional<StoredObject> object = LastLook(place);
    if (!object) {
      TESSERA_RETURN_IF_ERROR(Stat(path).status());
      object = LastLook(place);
    }
    if (!object) return RunFailure("cannot open %s: there is no such object", path);
    return std::make_unique<CachedFile>(cache_, *place.bucket, *object);
  }

  void WillRead(const std::string& path, uint64_t offset, size_t bytes) override {
    if (!IsUrl(path)) return;
    const absl::StatusOr<Place> place = Locate(path);
    const std::optional<StoredObject> object = place.ok() ? LastLook(*place) : std::nullopt;
    if (object) cache_.Prefetch(*place->bucket, *object, offset, bytes);
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path) override {
    if (!IsUrl(path)) return base().Create(path);
    TESSERA_ASSIGN_OR_RETURN(const Place place, Locate(path));
    if (place.key.empty() || path.ends_with('/'))
      return BadJob("cannot create %s: that names a folder", path);
    TESSERA_RETURN_IF_ERROR(TryWriting(place));
    return CreateObject(TargetAt(place));
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> Extend(const std::string& path) override {
    if (!IsUrl(path)) return base().Extend(path);
    TESSERA_ASSIGN_OR_RETURN(const Place place, Locate(path));
    return ExtendObject(TargetAt(place), extending_);
  }

  absl::StatusOr<std::unique_ptr<FileLock>> Lock(const std::string& path) override {
    if (!IsUrl(path)) return base().Lock(path);
    TESSERA_ASSIGN_OR_RETURN(const Place place, Locate(path));
    TESSERA_ASSIGN_OR_RETURN(
        const std::shared_ptr<Lease> lease,
        Lease::Acquire(*place.bucket, place.key, std::clamp(patience_, 1.0, kLeaseSeconds)));
    if (lease == nullptr) return nullptr;
    const std::lock_guard lock(mutex_);
    leases_[FolderOf(place.url)] = lease;
    return std::make_unique<LeaseLock>(lease);
  }

  absl::StatusOr<bool> IsLocked(const std::string& path) override {
    if (!IsUrl(path)) return base().IsLocked(path);
    TESSERA_ASSIGN_OR_RETURN(const Place place, Locate(path));
    return Lease::IsHeld(*place.bucket, place.key);
  }

  // A store's folders come with their first object.
  absl::Status CreateDirectories(const std::string& path) override {
    return IsUrl(path) ? Locate(path).status() : base().CreateDirectories(path);
  }

  absl::Status Remove(const std::string& path) override {
    if (!IsUrl(path)) return base().Remove(path);
    TESSERA_ASSIGN_OR_RETURN(const Place place, Locate(path));
    return place.bucket->Remove(place.key, TargetAt(place).guard);
  }

  StoreUse UseOfStores() const override {
    const std::lock_guard lock(mutex_);
    return {!buckets_.empty(), !writable_.empty(),
            std::ranges::any_of(buckets_, [](const auto& entry) { return entry.second.IsAwaited(); })};
  }

 private:
  struct Place {
    Bucket* bucket;
    std::string key;
    std::string url;  // The same however it was spelled.
  };
  struct Look {
    uint64_t size;
    uint64_t number;
  };

  absl::StatusOr<Place> Locate(const std::string& path) {
    TESSERA_ASSIGN_OR_RETURN(const StoreUrl url, StoreUrl::Parse(path));
    const std::lock_guard lock(mutex_);
    return Place{&buckets_.try_emplace(url.Of(""), url, patience_, connect_).first->second, url.key,
                 url.Of(url.key)};
  }

  // Readers open a file for each block, which must not cost a request.
  std::optional<StoredObject> LastLook(const Place& place) const {
    const std::lock_guard lock(mutex_);
    const auto look = looks_.find(place.url);
    if (look == looks_.end()) return std::nullopt;
    return StoredObject{place.key, look->second.size, look->second.number};
  }

  absl::Status Match(const std::string& folder, const std::string& pattern, std::set<std::string>& paths) {
    const size_t slash = pattern.find('/');
    const std::string first = pattern.substr(0, slash);
    std::vector<std::string> names = {first};
    if (first.find_first_of("*?[") != std::string::npos || slash == std::string::npos) {
      TESSERA_ASSIGN_OR_RETURN(names, List(folder));
    }
    std::erase_if(names, [&](const std::string& name) {
      return fnmatch(first.c_str(), name.c_str(), FNM_PERIOD) != 0;
    });
    if (slash == std::string::npos || slash + 1 == pattern.size()) {
      const std::lock_guard lock(mutex_);  // Several threads add to `paths`.
      for (const std::string& name : names) paths.insert(JoinPath(folder, name));
      return absl::OkStatus();
    }
    return AskSideBySide(names.size(), true, [&](size_t i) {
      return Match(JoinPath(folder, names[i]), pattern.substr(slash + 1), paths);
    });
  }

  // Nothing changes in a folder whose lease this has lost.
  StoreTarget TargetAt(const Place& place) {
    return {*place.bucket, place.key, [this, url = place.url] {
              std::vector<std::shared_ptr<Lease>> leases;
              {
                const std::lock_guard lock(mutex_);
                looks_.erase(url);
                for (const auto& [folder, lease] : leases_) {
                  if (url.starts_with(folder)) leases.push_back(lease.lock());
                }
              }
              for (const std::shared_ptr<Lease>& lease : leases) {
                if (lease != nullptr) TESSERA_RETURN_IF_ERROR(lease->Check());
              }
              return absl::OkStatus();
            }};
  }

  // An object is sent at its end, which may be hours away. So the first in each folder is preceded by a
  // trial.
  absl::Status TryWriting(const Place& place) {
    {
      const std::lock_guard lock(mutex_);
      const auto holds_it = [&](const auto& entry) { return place.url.starts_with(entry.first); };
      if (std::ranges::any_of(leases_, holds_it)) writable_.insert(FolderOf(place.url));
      if (writable_.contains(FolderOf(place.url))) return absl::OkStatus();
    }
    const std::string trial = absl::StrFormat("%s.probe-%016x", FolderOf(place.key), Bucket::RandomNumber());
    TESSERA_RETURN_IF_ERROR(place.bucket->Put(trial, ""));
    place.bucket->Remove(trial).IgnoreError();  // That is a permission which results do not need.
    const std::lock_guard lock(mutex_);
    writable_.insert(FolderOf(place.url));
    return absl::OkStatus();
  }

  const double patience_;
  const StoreConnector connect_;
  mutable std::mutex mutex_;
  // All by URL.
  std::map<std::string, Bucket> buckets_;
  std::map<std::string, Look> looks_;
  std::map<std::string, std::weak_ptr<Lease>> leases_;
  std::set<std::string> writable_;
  std::mutex extending_;
  ReadCache cache_;
};

}  // namespace

std::unique_ptr<FileSystem> OpenFileSystem(double patience, StoreConnector connect) {
  return std::make_unique<StoreFileSystem>(patience, std::move(connect));
}

uint64_t StoreFootprint(const FileSystem& file_system, const std::string& job_directory, int ranks,
                        int threads) {
  const StoreUse use = file_system.UseOfStores();
  if (!use.has_begun && !IsUrl(job_directory)) return 0;
  // From measured runs, with a margin. Libraries that are already loaded count as the program.
  constexpr uint64_t kLoadedBytes = 32 << 20;
  constexpr uint64_t kGrowthBytes = 8 << 20;
  constexpr uint64_t kBytesPerConnection = 512 << 10;
  constexpr uint64_t kJavaBytes = kJavaHeapBytes + (128 << 20);  // With its compiled code and its threads.
  const bool has_java = HasStartedJava() || job_directory.starts_with("hdfs://");
  // Each rank's checkpoint and the metrics; or else the predictions.
  const int writers = IsUrl(job_directory) ? ranks + 1 : static_cast<int>(use.has_written);
  return (use.has_begun ? 0 : kLoadedBytes) + kGrowthBytes + ReadCache::kBytes +
         kBytesPerConnection * (ReadCache::kThreads + ranks * threads + writers) +
         kStoreWriterBytes * writers + (has_java ? kJavaBytes : 0);
}

}  // namespace tessera::engine
