#include "engine/io/local_lock.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <optional>
#include <sstream>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "engine/base/stopwatch.h"
#include "engine/base/watchdog.h"
#include "engine/io/bucket.h"
#include "engine/memory/host.h"

namespace tessera::engine {
namespace {

constexpr int kTicksPerRenewal = 10;
constexpr double kSecondsOfSilence = 10;
// Clocks may differ between hosts, so a status still watches a holder that looks old for this long.
constexpr double kSecondsToWatch = 2.5;
constexpr auto kPause = std::chrono::milliseconds(100);
constexpr size_t kMostReplaced = 8;
constexpr size_t kRecordBytes = 320;

absl::Status Failure(const char* operation, const std::string& path) {
  return RunFailure("cannot %s %s: %s", operation, path, std::generic_category().message(errno));
}

// What the lock's file says.
struct Holder {
  uint64_t token = 0;
  double time = 0;
  std::string boot;
  uint64_t device = 0;  // Of the file, which tells one mount from another.
  uint64_t pid_namespace = 0;
  pid_t pid = 0;  // 0 once it has let go.
  // The tokens of the last holders that were replaced and may yet wake up. Each holder hands them on.
  std::vector<uint64_t> replaced;

  static Holder ThisProcess(int descriptor) {
    struct stat file{};
    struct stat processes{};
    fstat(descriptor, &file);
    stat("/proc/self/ns/pid", &processes);
    const uint64_t token = Bucket::RandomNumber();
    const std::string boot = BootId();
    return {token,    0, boot.empty() ? std::to_string(token) : boot, file.st_dev, processes.st_ino,
            getpid(), {}};
  }
  static std::optional<Holder> Parse(const std::string& record) {
    Holder holder;
    std::istringstream fields(record);
    fields >> holder.token >> holder.time >> holder.boot >> holder.device >> holder.pid_namespace >>
        holder.pid;
    if (!fields || holder.pid < 0) return std::nullopt;
    for (uint64_t token = 0; fields >> token;) holder.replaced.push_back(token);
    return holder;
  }
  // Always of one length, so that it is replaced by one write.
  std::string Record() const {
    return absl::StrFormat("%-*s\n", static_cast<int>(kRecordBytes) - 1,
                           absl::StrFormat("%d %.3f %s %d %d %d %s", token, WallTime(), boot, device,
                                           pid_namespace, pid, absl::StrJoin(replaced, " ")));
  }
};

// NFS shows what another host wrote only to a file that is opened after that host has closed it.
absl::StatusOr<std::string> TryToReadRecord(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return errno == ENOENT ? absl::StatusOr<std::string>("") : Failure("open", path);
  std::string record(kRecordBytes, '\0');
  const ssize_t size = read(descriptor, record.data(), record.size());
  const absl::Status status = size < 0 ? Failure("read", path) : absl::OkStatus();
  close(descriptor);
  TESSERA_RETURN_IF_ERROR(status);
  return record.substr(0, size);
}

// Empty if there is no such file. Any other fault says nothing about the holder.
absl::StatusOr<std::string> ReadRecord(const std::string& path) {
  constexpr int kAttempts = 5;
  for (int attempt = 1;; ++attempt, std::this_thread::sleep_for(kPause)) {
    absl::StatusOr<std::string> record = TryToReadRecord(path);
    if (record.ok() || attempt == kAttempts) return record;
  }
}

// In place, since the kernel's lock goes with the file and not with its name.
bool WriteRecord(const std::string& path, const std::string& record) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < record.size()) return false;  // It would kill.
  const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool is_written = write(descriptor, record.data(), record.size()) == std::ssize(record);
  return close(descriptor) == 0 && is_written;
}

bool IsAlive(pid_t pid) {
  if (kill(pid, 0) != 0 && errno == ESRCH) return false;
  std::string line;
  std::getline(std::ifstream(absl::StrFormat("/proc/%d/stat", pid)), line);
  const size_t name_end = line.rfind(')');
  return name_end == std::string::npos || line.compare(name_end, 3, ") Z") != 0;
}

bool HasEnded(const Holder& holder, const Holder& self) {
  return holder.pid == 0 ||
         (holder.boot == self.boot && holder.pid_namespace == self.pid_namespace && !IsAlive(holder.pid));
}

bool SharesMount(const Holder& holder, const Holder& self) {
  return holder.boot == self.boot && holder.device == self.device;
}

// For a holder whose lock the kernel does not show. `has_locks` is whether it shows any on this mount.
bool IsSurelyGone(const Holder& holder, const Holder& self, bool has_locks) {
  const bool is_in_sight = holder.pid_namespace == self.pid_namespace && holder.pid != self.pid;
  return HasEnded(holder, self) || (!is_in_sight && has_locks && SharesMount(holder, self));
}

enum class Purpose : uint8_t { kStatus, kTakeOver };

// `record` is what the file said last.
absl::StatusOr<bool> IsHeldUnseen(const std::string& path, const Holder& self, bool has_locks,
                                  Purpose purpose, std::string& record) {
  TESSERA_ASSIGN_OR_RETURN(record, ReadRecord(path));
  const std::string first = record;
  const std::optional<Holder> holder = Holder::Parse(first);
  if (!holder) return false;
  const bool looks_fresh = std::abs(WallTime() - holder->time) < kSecondsOfSilence;
  const double seconds = purpose == Purpose::kStatus ? kSecondsToWatch : kSecondsOfSilence;
  for (const Stopwatch watch; watch.seconds() < seconds;) {
    if (IsSurelyGone(*holder, self, has_locks)) return false;
    if (looks_fresh && purpose == Purpose::kStatus) return true;
    std::this_thread::sleep_for(kPause);
    TESSERA_ASSIGN_OR_RETURN(record, ReadRecord(path));
    if (record != first) return Holder::Parse(record).value_or(Holder()).pid != 0;
  }
  return false;
}

// This process's name in a lock's file. Thread-safe.
class Claim {
 public:
  // `locked` is the descriptor that has the kernel's lock, or -1. `last` is the record that it replaces.
  Claim(const std::string& path, Holder self, int locked, std::string last)
      : folder_(path.substr(0, path.rfind('/') + 1)),
        self_(std::move(self)),
        locked_(locked),
        stale_(std::move(last)) {
    std::error_code ignored;
    path_ = std::filesystem::absolute(path, ignored);
    if (const std::optional<Holder> holder = Holder::Parse(stale_)) {
      self_.replaced = holder->replaced;
      if (!HasEnded(*holder, self_)) self_.replaced.insert(self_.replaced.begin(), holder->token);
      self_.replaced.resize(std::min(self_.replaced.size(), kMostReplaced));
    }
    WriteRecord(path_, self_.Record());  // On a full disk, the kernel's lock is all there is.
  }

  bool Covers(const std::string& path) const { return path.starts_with(folder_); }

  absl::Status KnownLoss() const { return is_lost_ ? TakenOver(path_) : absl::OkStatus(); }
  absl::Status Check() {
    for (const std::lock_guard lock(mutex_);; std::this_thread::sleep_for(kPause)) {
      TESSERA_ASSIGN_OR_RETURN(const bool is_ours, IsOurs());
      if (is_ours || is_lost_) return KnownLoss();
    }
  }
  void Renew() {
    const std::lock_guard lock(mutex_);
    if (IsOurs().value_or(false)) WriteRecord(path_, self_.Record());
  }
  // If this fails, the record falls silent.
  void Withdraw() {
    const std::lock_guard lock(mutex_);
    if (IsOurs().value_or(false)) {
      self_.pid = 0;
      std::error_code ignored;
      if (self_.replaced.empty()) {
        std::filesystem::resize_file(path_, 0, ignored);
      } else {
        WriteRecord(path_, self_.Record());
      }
    }
    has_withdrawn_ = true;
  }

 private:
  // The kernel's lock keeps nobody out once another file has taken the name.
  bool HoldsKernelLock() const {
    struct stat held{};
    struct stat named{};
    return locked_ >= 0 && fstat(locked_, &held) == 0 && stat(path_.c_str(), &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
  }

  // The file may also have been emptied, or restored from a copy. So the lock is lost only to a holder that
  // says that it replaced this one, or that is seen to write. False too while that is still being watched
  // for.
  absl::StatusOr<bool> IsOurs() {
    if (is_lost_) return false;
    if (has_withdrawn_) return true;  // For a Check that was under way.
    TESSERA_ASSIGN_OR_RETURN(const std::string record, ReadRecord(path_));
    const std::optional<Holder> other = Holder::Parse(record);
    const std::optional<Holder> watched = Holder::Parse(watched_);
    const bool has_changed = std::exchange(watched_, record) != record;
    if (has_changed) since_change_ = {};
    if (!other || other->token == self_.token || record == stale_) return true;
    if (SharesMount(*other, self_) && HoldsKernelLock()) return true;
    is_lost_ = std::ranges::count(other->replaced, self_.token) > 0 ||
               (has_changed && watched && watched->token == other->token);
    return !is_lost_ && (HasEnded(*other, self_) || since_change_.seconds() >= kSecondsOfSilence);
  }

  const std::string folder_;
  Holder self_;
  const int locked_;
  const std::string stale_;
  std::string path_;
  std::mutex mutex_;
  std::string watched_;  // The record that was read last.
  Stopwatch since_change_;
  bool has_withdrawn_ = false;
  std::atomic<bool> is_lost_ = false;
};

struct Claims {
  // It is never destroyed, since a lock may last into the process's exit.
  static Claims& OfProcess() {
    static auto& claims = *new Claims();
    return claims;
  }

  std::vector<std::shared_ptr<Claim>> Covering(const std::string& path) {
    const std::lock_guard lock(mutex);
    std::vector<std::shared_ptr<Claim>> found = all;
    std::erase_if(found, [&](const std::shared_ptr<Claim>& claim) { return !claim->Covers(path); });
    return found;
  }

  std::mutex mutex;
  std::vector<std::shared_ptr<Claim>> all;
};

// A lock of the open file rather than of the process, so that two jobs in one process keep each other out.
class LocalLock final : public FileLock {
 public:
  explicit LocalLock(int descriptor) : descriptor_(descriptor) {}
  ~LocalLock() override {
    watchdog_.reset();
    if (claim_ != nullptr) {
      claim_->Withdraw();
      const std::lock_guard lock(Claims::OfProcess().mutex);
      std::erase(Claims::OfProcess().all, claim_);
    }
    close(descriptor_);
  }

  void Hold(std::shared_ptr<Claim> claim) {
    claim_ = std::move(claim);
    watchdog_.emplace([this, ticks = 0]() mutable {
      ticks = (ticks + 1) % kTicksPerRenewal;
      if (ticks == 0) claim_->Renew();
    });
    const std::lock_guard lock(Claims::OfProcess().mutex);
    Claims::OfProcess().all.push_back(claim_);
  }

 private:
  int descriptor_;
  std::shared_ptr<Claim> claim_;
  std::optional<Watchdog> watchdog_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<FileLock>> LockLocalFile(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) return Failure("create", path);
  auto lock = std::make_unique<LocalLock>(descriptor);
  struct flock whole{.l_type = F_WRLCK};
  bool has_locks = true;
  // A process that was just killed takes a moment to let go.
  for (int attempt = 1; has_locks && fcntl(descriptor, F_OFD_SETLK, &whole) != 0; ++attempt) {
    has_locks = errno == EAGAIN || errno == EACCES;
    if (attempt == 10) return nullptr;
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
  }
  Holder self = Holder::ThisProcess(descriptor);
  std::string last;
  TESSERA_ASSIGN_OR_RETURN(const bool is_held, IsHeldUnseen(path, self, has_locks, Purpose::kTakeOver, last));
  if (is_held) return nullptr;
  lock->Hold(std::make_shared<Claim>(path, std::move(self), has_locks ? descriptor : -1, std::move(last)));
  return lock;
}

absl::StatusOr<bool> IsLocalFileLocked(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return errno == ENOENT ? absl::StatusOr<bool>(false) : Failure("open", path);
  struct flock whole{.l_type = F_RDLCK};
  const bool has_locks = fcntl(descriptor, F_OFD_GETLK, &whole) == 0;
  const Holder self = Holder::ThisProcess(descriptor);
  close(descriptor);
  if (has_locks && whole.l_type != F_UNLCK) return true;
  std::string last;
  return IsHeldUnseen(path, self, has_locks, Purpose::kStatus, last);
}

absl::Status CheckLocalLocks(const std::string& path) {
  for (const std::shared_ptr<Claim>& claim : Claims::OfProcess().Covering(path))
    TESSERA_RETURN_IF_ERROR(claim->Check());
  return absl::OkStatus();
}

absl::Status KnownLossOfLocalLock(const std::string& path) {
  for (const std::shared_ptr<Claim>& claim : Claims::OfProcess().Covering(path))
    TESSERA_RETURN_IF_ERROR(claim->KnownLoss());
  return absl::OkStatus();
}

}  // namespace tessera::engine
