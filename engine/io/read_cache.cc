#include "engine/io/read_cache.h"

#include <algorithm>
#include <cstring>

namespace tessera::engine {
namespace {

constexpr size_t kSmallestFetch = 64 << 10;
constexpr size_t kLargestFetch = 2 << 20;
constexpr size_t kMostExtents = 512;

}  // namespace

ReadCache::~ReadCache() {
  {
    const std::lock_guard lock(mutex_);
    is_ending_ = true;
  }
  wished_.notify_all();
}

ReadCache::Extent* ReadCache::Find(const StoredObject& object, uint64_t offset) {
  const auto found = std::find_if(extents_.rbegin(), extents_.rend(), [&](const Extent& extent) {
    return extent.object.look == object.look && offset >= extent.offset &&
           offset - extent.offset < extent.size;
  });
  return found == extents_.rend() ? nullptr : &*found;
}

ReadCache::Extent* ReadCache::Reserve(Bucket& bucket, const StoredObject& object, uint64_t offset,
                                      size_t bytes) {
  if (ring_ == nullptr)
    ring_ = std::make_unique_for_overwrite<char[]>(kBytes);  // NOLINT(modernize-avoid-c-arrays)
  const size_t size = std::min<uint64_t>(bytes, object.size - offset);
  const uint64_t place = end_ % kBytes + size > kBytes ? end_ - end_ % kBytes + kBytes : end_;
  while (!extents_.empty() &&
         (extents_.front().place + kBytes < place + size || extents_.size() == kMostExtents)) {
    if (!extents_.front().is_ready) return nullptr;
    extents_.pop_front();
  }
  end_ = place + size;
  return &extents_.emplace_back(Extent{&bucket, object, offset, size, place});
}

absl::Status ReadCache::Fetch(Extent& extent, std::unique_lock<std::mutex>& lock) {
  const std::span<char> bytes(BytesOf(extent), extent.size);
  lock.unlock();
  absl::Status status = extent.bucket->Read(extent.object, extent.offset, bytes);
  lock.lock();
  if (!status.ok()) extent.size = 0;
  extent.is_ready = true;
  fetched_.notify_all();
  return status;
}

absl::StatusOr<size_t> ReadCache::Read(Bucket& bucket, const StoredObject& object, uint64_t offset,
                                       std::span<char> buffer) {
  const size_t wanted = std::min<uint64_t>(buffer.size(), object.size - std::min(object.size, offset));
  std::unique_lock lock(mutex_);
  for (size_t done = 0; done < wanted;) {
    const uint64_t at = offset + done;
    const std::span<char> rest = buffer.subspan(done, wanted - done);
    Extent* extent = Find(object, at);
    if (extent != nullptr && !extent->is_ready) {
      fetched_.wait(lock);
      continue;
    }
    if (extent == nullptr) {
      const Extent* const before = at == 0 ? nullptr : Find(object, at - 1);
      const size_t ahead = before == nullptr ? 0 : std::min(2 * before->size, kLargestFetch);
      if (rest.size() < kLargestFetch)
        extent = Reserve(bucket, object, at, std::max({rest.size(), ahead, kSmallestFetch}));
      if (extent == nullptr) {
        lock.unlock();
        TESSERA_RETURN_IF_ERROR(bucket.Read(object, at, rest));
        return wanted;
      }
      TESSERA_RETURN_IF_ERROR(Fetch(*extent, lock));
    }
    const size_t size = std::min<uint64_t>(rest.size(), extent->offset + extent->size - at);
    std::memcpy(rest.data(), BytesOf(*extent) + (at - extent->offset), size);
    done += size;
  }
  return wanted;
}

void ReadCache::KeepLonger(const Extent& extent) {
  const bool is_old =
      end_ - extent.place > kBytes / 2 || (extents_.size() > kMostExtents / 2 &&
                                           extent.place < extents_[extents_.size() - kMostExtents / 2].place);
  if (!extent.is_ready || !is_old) return;
  // Making room may drop it, but leaves its bytes.
  const Extent old = extent;  // NOLINT(performance-unnecessary-copy-initialization)
  Extent* const copy = Reserve(*old.bucket, old.object, old.offset, old.size);
  if (copy == nullptr) return;
  std::memmove(BytesOf(*copy), BytesOf(old), old.size);
  copy->is_ready = true;
}

void ReadCache::Prefetch(Bucket& bucket, const StoredObject& object, uint64_t offset, size_t bytes) {
  if (offset >= object.size || bytes == 0 || bytes > kLargestFetch) return;
  const std::lock_guard lock(mutex_);
  const Extent* const known = Find(object, offset);
  if (known != nullptr && known->offset + known->size >= std::min(offset + bytes, object.size))
    return KeepLonger(*known);
  Extent* const extent = Reserve(bucket, object, offset, bytes);
  if (extent == nullptr) return;
  wishes_.push_back(extent);
  if (threads_.size() < kThreads) threads_.emplace_back([this] { Work(); });
  wished_.notify_one();
}

void ReadCache::Work() {
  std::unique_lock lock(mutex_);
  while (true) {
    wished_.wait(lock, [this] { return is_ending_ || !wishes_.empty(); });
    if (is_ending_) return;
    Extent& extent = *wishes_.front();
    wishes_.pop_front();
    Fetch(extent, lock).IgnoreError();  // The read that wants it will meet the failure itself.
  }
}

}  // namespace tessera::engine
