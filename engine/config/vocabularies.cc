#include "engine/config/vocabularies.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "engine/config/feature_schema.h"
#include "engine/config/shared_tables.h"
#include "engine/features/feature_encoder.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

bool MayBeHashed(const pb::Column& column) { return HasCategories(column) && !column.has_identity_rows(); }
bool MayBeHashed(const pb::Cross& /*cross*/) { return true; }

template <typename Visit>
void ForEachPlainlyHashed(pb::Job& job, const Visit& visit) {
  const auto walk = [&](auto& list) {
    for (auto& own : list) {
      if (MayBeHashed(own) && own.encoding() == pb::PLAIN) visit(own);
    }
  };
  walk(*job.mutable_columns());
  walk(*job.mutable_crosses());
}

std::string TableNameOf(const pb::Column& column) {
  return SharesTable(column) ? column.shared_table() : column.name();
}
std::string TableNameOf(const pb::Cross& cross) { return CrossName(cross); }

// How often each value of a table occurs. Common ones come early, so it may stop taking new ones.
class Tally {
 public:
  explicit Tally(size_t size) : size_(size) {}

  void Add(uint64_t hash) {
    constexpr size_t kCandidates = 3;
    if (counts_.size() < kCandidates * size_ || counts_.contains(hash)) ++counts_[hash];
  }
  uint64_t Bytes() const { return 2 * counts_.capacity() * sizeof(std::pair<uint64_t, int64_t>); }
  // The commonest first, so that their entries in the table's directory are neighbours.
  Vocabulary Commonest() const {
    std::vector<std::pair<int64_t, uint64_t>> ranked;
    ranked.reserve(counts_.size());
    for (const auto& [hash, count] : counts_) ranked.emplace_back(-count, hash);
    std::ranges::sort(ranked);
    std::vector<uint64_t> hashes(std::min(size_, ranked.size()));
    for (size_t i = 0; i < hashes.size(); ++i) hashes[i] = ranked[i].second;
    return Vocabulary(std::move(hashes));
  }

 private:
  size_t size_;
  absl::flat_hash_map<uint64_t, int64_t> counts_;
};

// Runs the encoder itself, so that a value is counted under the very hash that training will look up.
absl::Status CountValues(Sampler& sampler, FeatureSchema schema, const std::string& label,
                         std::map<std::string, Tally>& tallies) {
  std::vector<Tally*> tally_of_table(schema.tables.size());
  const auto watch = [&](auto& feature) {
    const auto found =
        feature.table < 0 ? tallies.end() : tallies.find(schema.TableOfFeature(feature.table).name);
    if (found == tallies.end()) return;
    tally_of_table[schema.SparseFeatureAt(feature.table).table] = &found->second;
    feature.keys = {.size = UINT64_MAX};  // The key is then the hash less 1.
  };
  for (const auto& column : schema.columns) watch(*column);
  std::ranges::for_each(schema.crosses, watch);
  TESSERA_ASSIGN_OR_RETURN(
      const std::unique_ptr<RowEncoder> encoder,
      CreateFeatureEncoder(schema, sampler.source().files(), {EncoderOptions::Labels::kNone}));
  const RowFormat& format = encoder->format();
  std::vector<uint64_t> scratch(format.MaxBytes() / sizeof(uint64_t));
  auto& row = *reinterpret_cast<EncodedRow*>(scratch.data());
  const auto count = [&](const Sampler::Row& sampled) {
    if (encoder->Encode(sampled.layout, sampled.all_cells, sampled.source, row)) return;
    const uint64_t* keys = RowFormat::SingleKeys(row);
    for (int sparse_feature = 0; sparse_feature < schema.SparseFeatureCount(); ++sparse_feature) {
      if (sparse_feature == format.single_tables) keys = format.BagKeys(row);
      const uint32_t size = sparse_feature < format.single_tables
                                ? 1
                                : format.BagSizes(row)[sparse_feature - format.single_tables];
      Tally* const tally = tally_of_table[schema.SparseFeatureAt(sparse_feature).table];
      for (uint32_t i = 0; tally != nullptr && i < size; ++i) tally->Add(keys[i] + 1);
      keys += size;
    }
  };
  return sampler.Pass({&label, 1}, count).status();
}

}  // namespace

// Together they must stay small: every manifest has them, and the encoder's lookups should stay in cache.
void ChooseVocabularySizes(pb::Job& job) {
  if (job.features().has_hash_buckets()) return;
  const auto is_open = [](const auto& own) { return !own.has_hash_buckets() && !own.has_vocabulary_size(); };
  int tables = 0;
  ForEachPlainlyHashed(job, [&](const auto& own) { tables += is_open(own) ? 1 : 0; });
  constexpr int kAllValues = 1 << 17;
  ForEachPlainlyHashed(job, [&](auto& own) {
    if (is_open(own)) own.set_vocabulary_size(std::clamp(kAllValues / tables, 128, 1 << 14));
  });
}

absl::StatusOr<uint64_t> DrawVocabularies(Sampler& sampler, const IpRangeTables& ranges, pb::Job& job) {
  std::map<std::string, Tally> tallies;
  ForEachPlainlyHashed(job, [&](const auto& own) {
    if (own.vocabulary_size() > 0 && !own.has_vocabulary())
      tallies.emplace(TableNameOf(own), own.vocabulary_size());
  });
  if (tallies.empty()) return 0;
  TESSERA_ASSIGN_OR_RETURN(FeatureSchema schema, FeatureSchemaOf(job, ranges));
  // A job that finds its own length makes many passes, and can afford one to know all of its values.
  Sampler all = sampler.OfEveryRow();
  TESSERA_RETURN_IF_ERROR(
      CountValues(job.training().refit() ? all : sampler, std::move(schema), job.label().column(), tallies));
  ForEachPlainlyHashed(job, [&](auto& own) {
    const auto found = tallies.find(TableNameOf(own));
    if (found == tallies.end()) return;
    const Vocabulary vocabulary = found->second.Commonest();
    own.set_vocabulary(vocabulary.ToText());
    own.set_vocabulary_size(static_cast<int>(vocabulary.size()));
  });
  uint64_t bytes = 0;
  for (const auto& [name, tally] : tallies) bytes += tally.Bytes();
  return bytes;
}

void ClearVocabularies(pb::Job& job) {
  ForEachPlainlyHashed(job, [](auto& own) { own.clear_vocabulary(); });
}

uint64_t VocabularyBytes(const pb::Job& job) {
  uint64_t bytes = 0;
  for (const pb::Column& column : job.columns()) bytes += column.vocabulary().size();
  for (const pb::Cross& cross : job.crosses()) bytes += cross.vocabulary().size();
  return bytes;
}

}  // namespace tessera::engine
