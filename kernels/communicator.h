// The transport seam: how a step's data moves between the devices of a job's ranks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tessera {

// Longer data travels in several messages, so that no transport meets its limits or buffers a whole table.
inline constexpr size_t kMaxMessageBytes = size_t{64} << 20;

// Bytes to send to a rank, or room for those that it sends. Both sides know the size, and skip an empty one.
struct Message {
  int peer = 0;
  std::span<std::byte> bytes;

  template <typename T>
  static Message Of(int peer, std::span<T> values) {
    return {peer, std::as_writable_bytes(values)};
  }
};

// Calls `body` on each piece of `values` that one message carries.
template <typename T, typename Body>
void ForEachPiece(std::span<T> values, const Body& body) {
  constexpr size_t kPiece = kMaxMessageBytes / sizeof(T);
  for (size_t first = 0; first < values.size(); first += kPiece) {
    body(values.subspan(first, std::min(kPiece, values.size() - first)));
  }
}

// Whether what a rank waits for has happened, or why it never will.
using Poll = absl::FunctionRef<absl::StatusOr<bool>()>;
// Polls until the answer is yes, and gives up when another rank fails or falls silent.
using Waiter = std::function<absl::Status(Poll)>;

// Every rank makes the same calls in the same order, from one thread. An operation starts behind the work
// that the compute stream has so far, and runs beside later work; its memory is in use until Join. The first
// failure is kept, and returned by every later Join.
class Communicator {
 public:
  // Floats for SetScratch, with which AllReduce can have `floats` under way.
  static constexpr size_t ScratchFloats(size_t floats, int ranks) {
    return ranks == 1 ? 0 : std::min(floats, kMaxMessageBytes / sizeof(float)) + size_t{64} * ranks;
  }

  virtual ~Communicator() = default;

  // Messages between two ranks match in order. A rank may send to itself.
  virtual void Exchange(std::span<const Message> sends, std::span<const Message> receives) = 0;
  // The same behind the work of the key stream, whose later work waits for it. It needs no Join.
  virtual absl::Status ExchangeKeys(std::span<const Message> sends, std::span<const Message> receives) {
    Exchange(sends, receives);
    return Join();
  }
  // Replaces `values` by their sums over the ranks, with the same bits on each.
  virtual void AllReduce(std::span<float> values) = 0;
  // Holds back later work on the compute stream until all operations have ended.
  virtual absl::Status Join() = 0;

  // Device memory for adding in the order of the ranks. The host needs it; NCCL without it picks an order.
  virtual void SetScratch(std::span<float> scratch) = 0;
  // NCCL sets itself up for a size of message when it first meets it, which can wait for other ranks'
  // kernels. This allreduces, and exchanges with every rank, at all sizes up to those of these buffers, which
  // it overwrites.
  virtual void WarmUp(std::span<float> /*reduced*/, std::span<float> /*exchanged*/) {}
};

}  // namespace tessera
