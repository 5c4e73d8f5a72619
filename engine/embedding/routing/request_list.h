#pragma once

#include "engine/embedding/routing/group_buffers.h"
#include "engine/embedding/routing/requests.h"

namespace tessera::engine {

// Requests as Backend::Gather takes them: keys table by table, each with the place of its reply as its
// segment. Grouped, they are what UpdateRows needs to apply the gradients that come back in those places.
struct RequestList {
  void Plan(MemoryPlan& plan, const EmbeddingTables& tables, uint64_t most_keys, bool has_weights) {
    plan.OnBoth(kExchangePurpose, most_keys, keys);
    plan.OnBoth(kExchangePurpose, most_keys, segments);
    if (has_weights) plan.OnBoth(kExchangePurpose, most_keys, weights);
    plan.OnBoth(kExchangePurpose, tables.tables().size() + 1, table_starts);
    if (tables.use() == Use::kTraining)
      groups.Plan(plan, kExchangePurpose, most_keys, has_weights, tables.has_half_rows());
  }

  uint32_t size() const { return table_starts.host.back(); }
  void Upload(Backend& backend) const {
    keys.Upload(backend, Stream::kKeys, size());
    segments.Upload(backend, Stream::kKeys, size());
    if (!weights.host.empty()) weights.Upload(backend, Stream::kKeys, size());
    table_starts.Upload(backend, Stream::kKeys, table_starts.host.size());
  }
  KeyBatch host_view() const { return View(keys.host, table_starts.host, segments.host, weights.host); }
  KeyBatch device_view() const {
    return View(keys.device, table_starts.device, segments.device, weights.device);
  }

  Mirrored<uint64_t> keys;
  Mirrored<uint32_t> segments;
  Mirrored<float> weights;  // Empty if no request has any.
  Mirrored<uint32_t> table_starts;
  GroupBuffers groups;

 private:
  KeyBatch View(std::span<uint64_t> all, std::span<uint32_t> starts, std::span<uint32_t> places,
                std::span<float> factors) const {
    return {1,
            0,
            static_cast<int>(starts.size()) - 1,
            size(),
            all.data(),
            starts.data(),
            places.data(),
            factors.data()};
  }
};

}  // namespace tessera::engine
