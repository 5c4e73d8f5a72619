#pragma once

#include <span>
#include <vector>

#include "engine/embedding/tables/embedding_tables.h"

namespace tessera::engine {

// Replaces a batch's 64-bit keys of exact tables by the numbers of their rows, which the ranks that own the
// keys hand out. From there on, an exact table is a split one like any other.
class ExactTranslator {
 public:
  // `tables` must outlive it.
  ExactTranslator(MemoryPlan& plan, EmbeddingTables& tables, const BatchLimits& limits);
  ExactTranslator(const ExactTranslator&) = delete;
  ExactTranslator& operator=(const ExactTranslator&) = delete;

  bool empty() const { return exact_.empty(); }
  // Every rank calls it. A key without a row becomes kNoKey, behind the others of its bag.
  absl::Status Translate(const Worker& worker, Batch& batch, Use use);

 private:
  // Ids, rank after rank, and for each rank table after table.
  struct Side {
    void Plan(MemoryPlan& plan, uint64_t ids, size_t lists);
    void SetStarts();

    std::span<uint64_t> keys;
    std::span<uint32_t> rows;
    std::span<uint32_t> counts;  // [ranks, tables]
    std::span<uint32_t> starts;  // The same, and the end.
  };

  int OwnerOf(size_t index, uint64_t key) const;
  template <typename Body>
  void ForEachExactBag(ThreadPool& pool, const KeyBatch& batch, const Body& body);
  template <typename T>
  absl::Status Exchange(HostCommunicator& hosts, const Side& from, const Side& to,
                        std::span<T> Side::* values) const;
  using Questions = std::span<KeyMap::Question>;
  void Answer(ThreadPool& pool, Use use, absl::FunctionRef<size_t(size_t index)> most,
              absl::FunctionRef<Questions(size_t index, Questions)> ask,
              absl::FunctionRef<void(size_t index, Questions)> tell);
  absl::Status AskOwners(const Worker& worker, Use use);
  void TranslateAlone(ThreadPool& pool, Batch& batch, Use use);

  EmbeddingTables& tables_;
  const int ranks_;
  std::vector<int> exact_;
  std::vector<Partitions> partitions_;
  Side asked_;
  Side served_;
  std::span<KeyMap::Question> questions_;
};

}  // namespace tessera::engine
