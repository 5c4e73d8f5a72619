#include "engine/batches/batch_dealer.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "kernels/cpu/prefetch.h"

namespace tessera::engine {
namespace {

// Calls body(slice, rank) for the rows of each rank's share, in order. With `by_size`, half of a row's weight
// is that it is a row and half is its size, which keeps every share within BatchCapacity::ShareOf.
void CutShares(const RowStream::Taken& taken, int ranks, bool by_size,
               absl::FunctionRef<void(const Slice&, int)> body) {
  if (ranks == 1) {
    for (const Slice& slice : taken.slices) body(slice, 0);
    return;
  }
  const auto extra = [&](const Slice& slice) -> uint64_t {
    if (!by_size) return 0;
    const Extent extent = slice.extent();
    return BatchCapacity::ExtraBytes(extent.bag_keys, extent.note_bytes);
  };
  uint64_t all_extra = 0;
  for (const Slice& slice : taken.slices) all_extra += extra(slice);
  const uint64_t for_being_a_row = std::max<uint64_t>(all_extra, 1);
  const auto weight_of = [&](const Slice& slice) {
    return slice.rows() * for_being_a_row + taken.rows * extra(slice);
  };
  const uint64_t share = CeilDiv<uint64_t>(taken.rows * (for_being_a_row + all_extra), ranks);
  uint64_t weight = 0;
  int rank = 0;
  for (Slice rest : taken.slices) {
    while (rest.rows() > 0) {
      while (weight >= (rank + 1) * share) ++rank;
      const auto starts_in_share = [&](uint32_t row) {
        return row < rest.end && weight + weight_of({rest.chunk, rest.begin, row}) < (rank + 1) * share;
      };
      Slice own = rest;
      if (!starts_in_share(rest.end - 1))
        own.end = *std::ranges::partition_point(std::views::iota(rest.begin, rest.end), starts_in_share);
      body(own, rank);
      weight += weight_of(own);
      rest.begin = own.end;
    }
  }
}

// Shares of equal length are better: a GPU replays its graphs for them.
bool EvenSharesFit(const RowStream::Taken& taken, int ranks, const BatchLimits& limits) {
  if (ranks == 1 || limits.format.HasOneSize()) return true;
  std::vector<BatchCapacity> shares(ranks);
  CutShares(taken, ranks, false, [&](const Slice& slice, int rank) {
    shares[rank].bag_keys += slice.extent().bag_keys;
    shares[rank].note_bytes += slice.extent().note_bytes;
  });
  return std::ranges::all_of(shares, [&](const BatchCapacity& share) {
    return share.bag_keys <= limits.share.bag_keys && share.note_bytes <= limits.share.note_bytes;
  });
}

}  // namespace

BatchDealer::BatchDealer(MemoryPlan& plan, const BatchLimits& limits, int ranks) : format_(limits.format) {
  if (ranks > 1) plan.OnHost(kBatchesPurpose, limits.share.MostWords(limits.format), received_);
}

absl::StatusOr<BatchDealer::Dealt> BatchDealer::Deal(ThreadPool& pool, HostCommunicator& peers,
                                                     RowStream& rows, BatchCapacity limit, Batch& batch) {
  TESSERA_ASSIGN_OR_RETURN(const RowStream::Taken taken, rows.Take(limit));
  Dealt dealt{.examples = taken.rows, .was_cut_short = taken.was_cut_short};
  runs_.clear();
  sends_.clear();
  receives_.clear();
  Batch::Place end;
  std::span<uint64_t> unused = received_;
  const bool is_even =
      EvenSharesFit(taken, peers.ranks(), {format_, limit, limit.ShareOf(format_, peers.ranks())});
  CutShares(taken, peers.ranks(), !is_even, [&](const Slice& slice, int rank) {
    const auto count = static_cast<int>(slice.rows());
    const bool is_held = slice.chunk->holder == peers.rank();
    if (rank != peers.rank()) {
      if (rank < peers.rank()) dealt.first_example += count;
      if (is_held) sends_.push_back(Message::Of(rank, rows.RowsOf(slice)));
      return;
    }
    const Extent extent = slice.extent();
    runs_.push_back({is_held ? rows.RowsOf(slice) : unused.first(extent.words), end});
    end = {end.example + count, end.bag_keys + extent.bag_keys, end.note_bytes + extent.note_bytes};
    if (is_held) return;
    receives_.push_back(Message::Of(slice.chunk->holder, runs_.back().words));
    unused = unused.subspan(extent.words);
    dealt.received += count;
  });
  if (peers.ranks() > 1 && dealt.examples > 0) {
    peers.Exchange(sends_, receives_);
    TESSERA_RETURN_IF_ERROR(peers.Join());
  }
  batch.Resize(end);
  Fill(pool, batch);
  rows.Release();
  return dealt;
}

void BatchDealer::Fill(ThreadPool& pool, Batch& batch) {
  constexpr int64_t kWordsPerTask = 32 << 10;
  int64_t words = 1;
  for (const Run& run : runs_) words += std::ssize(run.words);
  const int64_t grain = std::ssize(runs_) * kWordsPerTask / words + 1;
  pool.ParallelRanges(std::ssize(runs_), grain, [&](int64_t begin, int64_t end) {
    filling_time_.Measure([&] {
      for (int64_t i = begin; i < end; ++i) {
        // The runs of a small batch are short, and lie all over the ring.
        constexpr size_t kPrefetchedBytes = 1024;
        const std::span<uint64_t> later = runs_[std::min(i + 2, end - 1)].words;
        cpu::Prefetch(reinterpret_cast<const char*>(later.data()),
                      static_cast<int>(std::min(later.size_bytes(), kPrefetchedBytes)));
        Batch::Place place = runs_[i].first;
        for (std::span<uint64_t> rest = runs_[i].words; !rest.empty();) {
          auto& row = *reinterpret_cast<EncodedRow*>(rest.data());
          batch.Write(place, row);
          rest = rest.subspan(row.bytes / sizeof(uint64_t));
        }
      }
    });
  });
}

}  // namespace tessera::engine
