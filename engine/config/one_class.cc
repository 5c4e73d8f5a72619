#include "engine/config/one_class.h"

#include "engine/base/text.h"
#include "engine/config/feature_schema.h"
#include "engine/features/feature_encoder.h"

namespace tessera::engine {

absl::Status CheckSeveralClasses(Sampler& sampler, const IpRangeTables& ranges, const pb::Job& job) {
  if (job.model().loss() == pb::Model::SQUARED) return absl::OkStatus();
  TESSERA_ASSIGN_OR_RETURN(const FeatureSchema schema, FeatureSchemaOf(job, ranges));
  TESSERA_ASSIGN_OR_RETURN(const std::unique_ptr<RowEncoder> encoder,
                           CreateFeatureEncoder(schema, sampler.source().files(), {}));
  std::vector<uint64_t> scratch(encoder->format().MaxBytes() / sizeof(uint64_t));
  auto& row = *reinterpret_cast<EncodedRow*>(scratch.data());
  std::optional<float> only;
  std::string spelling;
  // A rare class may be missing from the sample, and the files are then read up to its first row.
  Sampler all = sampler.OfEveryRow();
  for (Sampler* rows : {&sampler, &all}) {
    bool is_settled = false;
    int64_t bad_rows = 0;
    const auto look = [&](const Sampler::Row& sampled) {
      if (encoder->Encode(sampled.layout, sampled.all_cells, {}, row)) {
        is_settled = ++bad_rows > job.input().max_bad_rows();  // Training will name that row.
      } else if (row.weight > 0 && !only) {
        only = row.label;
        spelling = sampled.texts[0];
      } else {
        is_settled = row.weight > 0 && row.label != only;
      }
      if (is_settled) rows->Stop();
    };
    TESSERA_ASSIGN_OR_RETURN(const Sampler::Outcome outcome, rows->Pass({&job.label().column(), 1}, look));
    if (is_settled || outcome.bad_rows.count > job.input().max_bad_rows()) return absl::OkStatus();
  }
  if (!only && job.label().weight_column().empty()) return absl::OkStatus();
  if (!only)
    return BadData("no good row has a weight above 0 in column %s", Quote(job.label().weight_column()));
  return BadData(
      "every good row%s is of the class %s in column %s, and nothing can be learned from one class; check "
      "`label.column` and `input.train_files`",
      job.label().weight_column().empty() ? "" : " with a weight above 0", Quote(spelling),
      Quote(job.label().column()));
}

}  // namespace tessera::engine
