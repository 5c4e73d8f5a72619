#pragma once

#include <memory>

#include "engine/embedding/routing/group_buffers.h"
#include "engine/embedding/routing/requests.h"

namespace tessera::engine {

// Requests as Backend::Gather takes them: keys table by table, each with the place of its reply as its
// segment. Grouped, they are what UpdateRows needs to apply the gradients that come back in those places.
struct RequestList {
  // Only caches need the keys on the host.
  void Plan(MemoryPlan& plan, const EmbeddingTables& tables, uint64_t most_keys, bool has_weights,
            bool has_caches) {
    has_caches ? plan.OnBoth(kExchangePurpose, most_keys, keys)
               : plan.OnDevice(kExchangePurpose, most_keys, keys.device);
    plan.OnDevice(kExchangePurpose, most_keys, segments);
    if (has_weights) plan.OnDevice(kExchangePurpose, most_keys, weights);
    plan.OnBoth(kExchangePurpose, tables.tables().size() + 1, table_starts);
    plan.OnBoth(kExchangePurpose, tables.tables().size() * tables.sharding().ranks, bundles);
    if (tables.use() == Use::kTraining)
      groups.Plan(plan, kExchangePurpose, most_keys, has_weights, tables.has_half_rows());
  }

  uint32_t size() const { return table_starts.host.back(); }
  // Once the host has set the bundles and the starts: uploads them, for the device to fill the rest.
  RequestListing Upload(Backend& backend, const Routing& routing, const uint32_t* words) {
    bundles.Upload(backend, Stream::kKeys, bundles.host.size());
    table_starts.Upload(backend, Stream::kKeys, table_starts.host.size());
    padded_size =
        backend.kind() == DeviceKind::kCpu ? size() : PaddedCount(padded_size, size(), segments.size());
    const Bundle& last = bundles.host.back();
    return {routing,
            bundles.device.data(),
            last.first_request + last.requests,
            words,
            size(),
            keys.device.data(),
            segments.data(),
            weights.data()};
  }
  KeyBatch host_view() const {
    return {1, 0, TableCount(), size(), keys.host.data(), table_starts.host.data()};
  }
  KeyBatch device_view(uint32_t count) const {
    return {1,
            0,
            TableCount(),
            count,
            keys.device.data(),
            table_starts.device.data(),
            segments.data(),
            weights.data()};
  }
  int TableCount() const { return static_cast<int>(table_starts.host.size()) - 1; }

  Mirrored<Bundle> bundles;
  Mirrored<uint32_t> table_starts;
  Mirrored<uint64_t> keys;
  std::span<uint32_t> segments;
  std::span<float> weights;  // Empty if no request has any.
  GroupBuffers groups;
  uint32_t padded_size = 0;
  std::unique_ptr<Recording> grouping;
  std::unique_ptr<Recording> updating;
};

}  // namespace tessera::engine
