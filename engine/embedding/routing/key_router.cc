#include "engine/embedding/routing/key_router.h"

#include <algorithm>
#include <utility>

namespace tessera::engine {

KeyRouter::KeyRouter(MemoryPlan& plan, const EmbeddingTables& tables, const BatchLimits& limits,
                     const RequestLimits& requests)
    : tables_(tables),
      requests_(requests),
      ranks_(tables.sharding().ranks),
      most_examples_(limits.share.examples) {
  const uint64_t keys = limits.share.Keys(limits.format);
  for (Slot& slot : slots_) {
    plan.OnDevice(kExchangePurpose, keys, slot.directory);
    slot.groups.Plan(plan, kExchangePurpose, keys, limits.format.has_bag_weights, false);
  }
  plan.OnBoth(kExchangePurpose, table_count(), staged_tables_);
  plan.OnBoth(kExchangePurpose, tables.host_view().feature_count, staged_features_);
  plan.OnBoth(kExchangePurpose, tables.host_view().feature_count, routes_);
  plan.OnBoth(kExchangePurpose, (ranks_ + 1) * table_count() + 1, bundles_);
  plan.OnDevice(kExchangePurpose, requests.asked.words + requests.replicas_asked.words, words_);
}

absl::Status KeyRouter::Start(Backend& backend) {
  for (Slot& slot : slots_) slot.first_float.resize(ranks_ + 1);
  const FeatureSchema& features = tables_.spec().features;
  for (size_t t = 0; t < table_count(); ++t) {
    const Table& table = tables_.tables()[t];
    const uint64_t ids = requests_.routes[t].sends_bags()
                             ? most_examples_ * (table.is_shared ? routes_.host.size() : 1)
                             : table.key_count;
    staged_tables_.host[t] = {.first_id = std::exchange(ids_, ids_ + ids),
                              .dim = table.dim,
                              .wide = table.wide,
                              .layout = {.pitch = 1},
                              .feature = table.feature,
                              .input_column = table.input_column,
                              .mean = table.mean,
                              .is_shared = table.is_shared,
                              .is_aligned = table.is_aligned && requests_.are_replies_aligned};
  }
  std::ranges::copy(SparseFeaturesOf(features, staged_tables_.host), staged_features_.host.begin());
  for (int feature = 0; feature < std::ssize(routes_.host); ++feature)
    routes_.host[feature] = requests_.routes[features.SparseFeatureAt(feature).table];
  staged_tables_.Upload(backend, Stream::kCompute, table_count());
  staged_features_.Upload(backend, Stream::kCompute, staged_features_.host.size());
  routes_.Upload(backend, Stream::kCompute, routes_.host.size());
  TESSERA_ASSIGN_OR_RETURN(counted_, backend.CreateEvent());
  return absl::OkStatus();
}

Routing KeyRouter::RoutingOf(size_t slot) const {
  TableSet tables = tables_.device_view();
  tables.tables = staged_tables_.device.data();
  tables.sparse_features = staged_features_.device.data();
  tables.width_classes = WidthClassesOf(staged_tables_.host);
  tables.total_ids = ids_;
  tables.directory = slots_[slot].directory.data();
  tables.values = nullptr;
  return {.tables = tables,
          .routes = routes_.device.data(),
          .ranks = ranks_,
          .bundles = bundles_.device.data(),
          .words = words_.data(),
          .groups = slots_[slot].groups.view()};
}

absl::Status KeyRouter::RouteKeys(Backend& backend, Batch& batch, Use use, std::span<uint64_t> scratch) {
  Slot& slot = slots_[batch.slot()];
  Routing routing = RoutingOf(batch.slot());
  batch.Attach(routing);
  const auto route = [&] { backend.RouteKeys(routing, batch.keys(), scratch); };
  if (use == Use::kTraining) {
    batch.PadKeys();
    backend.LaunchTogether(Stream::kKeys, slot.recording, {batch.examples(), batch.keys().key_count}, route);
  } else {
    route();
  }
  bundles_.Download(backend, Stream::kKeys, bundles_.host.size());
  backend.Record(Stream::kKeys, *counted_);
  TESSERA_RETURN_IF_ERROR(backend.Wait(*counted_));

  for (int owner = 0; owner <= ranks_; ++owner) slot.first_float[owner] = Before(owner).first_reply;
  for (size_t t = 0; t < table_count(); ++t) {
    for (int owner = 0; owner < ranks_ && requests_.routes[t].is_replicated(); ++owner)
      bundles(owner)[t].requests = bundles(owner)[t].keys = bundles(ranks_)[t].requests;
  }
  return absl::OkStatus();
}

}  // namespace tessera::engine
