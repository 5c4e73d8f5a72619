#include "engine/io/lease.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <thread>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "engine/base/stopwatch.h"

namespace tessera::engine {
namespace {

// As parts of the term.
constexpr double kRenewEvery = LeasePace::kRenewEvery;
constexpr double kReliableFor = 0.7;
constexpr double kLookEvery = 0.05;

constexpr size_t kDigits = 16;
constexpr double kLongestTerm = 60;

struct Claim {
  std::string text;  // "renewals term has-held", always of one length.
  int64_t modified = 0;

  std::string Field(size_t index) const {
    const std::vector<std::string> fields = absl::StrSplit(text, ' ');
    return index < fields.size() ? fields[index] : "";
  }
  double Term() const {
    int milliseconds = 0;
    return absl::SimpleAtoi(Field(1), &milliseconds) ? std::min(milliseconds / 1e3, kLongestTerm)
                                                     : kLongestTerm;
  }
  bool HasHeld() const { return Field(2) == "1"; }
};

void Pause(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

// Nothing if it is not there.
absl::StatusOr<std::optional<Claim>> ReadSmall(Bucket& bucket, const std::string& key) {
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, bucket.Stat(key));
  if (info.kind != FileInfo::Kind::kFile) return std::nullopt;
  Claim claim{std::string(std::min<uint64_t>(info.size, 64), '\0'), info.modified};
  if (claim.text.empty()) return claim;
  absl::Status status = bucket.Read({key, info.size, Bucket::RandomNumber()}, 0, claim.text);
  if (status.ok()) return claim;
  TESSERA_ASSIGN_OR_RETURN(const FileInfo again, bucket.Stat(key));
  if (again.kind == FileInfo::Kind::kMissing) return std::nullopt;
  return status;
}

// The keys of all claims to the lock `key`.
absl::StatusOr<std::vector<std::string>> ListClaims(Bucket& bucket, const std::string& key) {
  const size_t name_start = key.rfind('/') + 1;
  const std::string folder = key.substr(0, name_start);
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                           bucket.List(folder.substr(0, std::max<size_t>(name_start, 1) - 1)));
  std::vector<std::string> claims;
  for (const std::string& name : names) {
    std::string claim = folder + name;
    const std::string whole = WithoutDraftSuffix(claim);  // On HDFS, only the draft is there for a moment.
    if (whole.starts_with(key + ".") && whole.size() == key.size() + 1 + kDigits &&
        whole.find_first_not_of("0123456789abcdef", key.size() + 1) == std::string::npos) {
      claims.push_back(std::move(claim));
    }
  }
  return claims;
}

}  // namespace

Lease::Lease(Bucket& bucket, std::string key, double term)
    : bucket_(bucket),
      key_(std::move(key)),
      holder_(absl::StrFormat("%016x\n", Bucket::RandomNumber())),
      begun_(SecondsSinceBoot()),
      pace_(term),
      term_(term) {}

Lease::~Lease() {
  watchdog_.reset();
  Withdraw().IgnoreError();  // Then it runs out.
}

absl::Status Lease::Withdraw() {
  held_until_ = 0;
  return claim_.empty() ? absl::OkStatus() : bucket_.Remove(std::exchange(claim_, ""));
}

// Afterwards the claim is one that nobody can have taken for dead.
absl::Status Lease::RenewClaim() {
  constexpr int kMostTries = 5;
  for (int tries = 0; tries < kMostTries; ++tries) {
    const double start = SecondsSinceBoot();
    const double previous = claim_.empty() ? start : renewed_;
    if (claim_.empty()) claim_ = absl::StrFormat("%s.%016x", key_, Bucket::RandomNumber());
    const double term = pace_.TermAt(start - begun_);
    TESSERA_RETURN_IF_ERROR(bucket_.Put(
        claim_, absl::StrFormat("%016x %06d %d", ++renewals_, static_cast<int>(term * 1e3), has_held_)));
    renewed_ = start;
    const double previous_term = std::exchange(term_, term);
    if (SecondsSinceBoot() - previous < kReliableFor * previous_term) return absl::OkStatus();
    TESSERA_RETURN_IF_ERROR(Withdraw());
  }
  return RunFailure("cannot hold %s: writing it takes over %.2g s, again and again", bucket_.UrlOf(key_),
                    kReliableFor * term_);
}

absl::StatusOr<bool> Lease::Compete() {
  struct Sighting {
    std::string text;
    double since = 0;
  };
  std::map<std::string, Sighting> rivals;
  while (true) {
    if (claim_.empty() || SecondsSinceBoot() - renewed_ > kRenewEvery * term_) {
      TESSERA_RETURN_IF_ERROR(RenewClaim());
    }
    TESSERA_ASSIGN_OR_RETURN(std::vector<std::string> claims, ListClaims(bucket_, key_));
    if (has_held_) {
      TESSERA_ASSIGN_OR_RETURN(const std::optional<Claim> last, ReadSmall(bucket_, key_));
      if (!last || last->text != holder_) return false;
    }
    const bool is_listed = std::erase(claims, claim_) == 1;
    const bool is_fresh = SecondsSinceBoot() - renewed_ < kReliableFor * term_;
    if (is_fresh && !is_listed) {
      return RunFailure("cannot hold %s: the store does not list what was just written, or it was removed",
                        bucket_.UrlOf(key_));
    }
    if (is_fresh && claims.empty()) return true;

    for (const std::string& rival : claims) {
      const double before = SecondsSinceBoot();
      TESSERA_ASSIGN_OR_RETURN(const std::optional<Claim> claim, ReadSmall(bucket_, rival));
      if (!claim) continue;
      Sighting& seen = rivals[rival];
      if (seen.since > 0 && seen.text == claim->text) {
        if (before - seen.since >= claim->Term()) TESSERA_RETURN_IF_ERROR(bucket_.Remove(rival));
        continue;
      }
      // Of two that are alive, the one that has held the lease stays, or else the one with the lower number.
      if (seen.since > 0 && !has_held_ && (claim->HasHeld() || rival < claim_)) return false;
      seen = {claim->text, SecondsSinceBoot()};
    }
    Pause(kLookEvery * term_);
  }
}

absl::Status Lease::Renew() {
  if (!is_lost_ && held_until_ > 0) TESSERA_RETURN_IF_ERROR(RenewClaim());
  if (!is_lost_ && held_until_ == 0) {
    TESSERA_ASSIGN_OR_RETURN(const bool is_alone, Compete());
    is_lost_ = !is_alone;
  }
  if (!is_lost_) {
    held_until_ = renewed_ + kReliableFor * term_;
    return absl::OkStatus();
  }
  Withdraw().IgnoreError();
  return TakenOver(bucket_.UrlOf(key_));
}

absl::Status Lease::Check() {
  while (SecondsSinceBoot() >= held_until_) {
    const std::lock_guard lock(mutex_);
    if (SecondsSinceBoot() >= held_until_) TESSERA_RETURN_IF_ERROR(Renew());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Lease>> Lease::Acquire(Bucket& bucket, const std::string& key, double term) {
  std::unique_ptr<Lease> lease(new Lease(bucket, key, term));
  // A trial, for the permissions.
  TESSERA_RETURN_IF_ERROR(lease->RenewClaim());
  TESSERA_RETURN_IF_ERROR(ReadSmall(bucket, lease->claim_).status());
  TESSERA_RETURN_IF_ERROR(lease->Withdraw());

  const absl::Status status = bucket.Await([&] {
    TESSERA_RETURN_IF_ERROR(lease->Check());
    return bucket.Put(key, lease->holder_, [&] { return lease->Check(); });
  });
  if (lease->is_lost_) return nullptr;
  TESSERA_RETURN_IF_ERROR(status);
  lease->has_held_ = true;
  lease->watchdog_.emplace([self = lease.get()] {
    const std::lock_guard lock(self->mutex_);
    // A failure shows when the lease is next checked.
    if (self->pace_.TakeTurn(SecondsSinceBoot() - self->begun_)) self->Renew().IgnoreError();
  });
  return lease;
}

absl::StatusOr<bool> Lease::IsHeld(Bucket& bucket, const std::string& key) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> claims, ListClaims(bucket, key));
  for (const std::string& name : claims) {
    TESSERA_ASSIGN_OR_RETURN(const std::optional<Claim> claim, ReadSmall(bucket, name));
    if (!claim) continue;
    if (std::abs(WallTime() - static_cast<double>(claim->modified)) < claim->Term()) return true;
    // The store's clock and ours may differ, so wait for a renewal.
    Pause(kRenewEvery * claim->Term() + std::min(2.0, kRenewEvery * claim->Term()));
    TESSERA_ASSIGN_OR_RETURN(const std::optional<Claim> later, ReadSmall(bucket, name));
    if (later && later->text != claim->text) return true;
  }
  return false;
}

}  // namespace tessera::engine
