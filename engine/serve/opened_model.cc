#include "engine/serve/opened_model.h"

#include "engine/base/text.h"
#include "engine/config/engine_settings.h"
#include "engine/config/validate.h"
#include "kernels/cpu/cpu_backend.h"

namespace tessera::engine {

absl::StatusOr<std::unique_ptr<const OpenedModel>> OpenedModel::Open(FileSystem& file_system,
                                                                     const SavedModel& saved,
                                                                     uint64_t memory_limit) {
  auto model = std::make_unique<OpenedModel>();
  model->saved = saved;
  const pb::Job& job = model->saved.manifest.job();
  TESSERA_RETURN_IF_ERROR(ValidateJob(job));
  TESSERA_ASSIGN_OR_RETURN(const IpRangeTables ranges, LoadIpRanges(file_system, model->saved));
  TESSERA_ASSIGN_OR_RETURN(model->spec, ModelSpecOf(job, ranges));

  const pb::Manifest& manifest = model->saved.manifest;
  model->ranges.emplace(model->spec.features).Include(manifest.lows(), manifest.highs());
  SavedParts parts(file_system, model->saved);
  TESSERA_ASSIGN_OR_RETURN(const std::vector<SavedParts::Table> tables, parts.Tables(model->spec));
  for (size_t t = 0; t < tables.size(); ++t) {
    TESSERA_ASSIGN_OR_RETURN(model->tables.emplace_back(),
                             StoredTable::Open(parts, tables[t], model->spec.features.tables[t]));
  }

  model->backend = CreateCpuBackend(model->pool);
  const Network& network = model->network.emplace(model->plan, model->spec, Use::kScoring);
  if (model->HeldBytes() > memory_limit) {
    return DoesNotFit("%s needs %s for its layers and keys, and the limit is %s; raise the limit", saved.path,
                      FormatBytes(model->HeldBytes()), FormatBytes(memory_limit));
  }
  TESSERA_RETURN_IF_ERROR(model->plan.Allocate(*model->backend));
  network.Start(*model->backend);
  for (const DenseWeights* weights : network.weights())
    TESSERA_RETURN_IF_ERROR(parts.ReadTensors(*weights, false));
  model->saved.held.clear();  // The tables hold those that they need.
  return model;
}

uint64_t OpenedModel::HeldBytes() const {
  constexpr uint64_t kFormsOfTheManifest =
      4;  // As text, parsed, as the schema, and as each section's reader.
  uint64_t bytes = plan.Total(Space::kHost) + kFormsOfTheManifest * saved.manifest.SpaceUsedLong();
  for (const StoredTable& table : tables) bytes += table.held_bytes();
  for (const auto& ranges : spec.features.ip_ranges) bytes += ranges->stored().size();
  return bytes;
}

}  // namespace tessera::engine
