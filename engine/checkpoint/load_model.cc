#include "engine/checkpoint/load_model.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "engine/base/wire.h"

namespace tessera::engine {
namespace {

constexpr size_t kPieceBytes = 256 << 10;

absl::Status CheckSection(SavedParts& parts, const pb::Section& section, size_t key_bytes) {
  TESSERA_ASSIGN_OR_RETURN(SectionReader reader, parts.Open(section));
  uint64_t left = section.rows() * (key_bytes + section.row_floats() * sizeof(float));
  for (std::vector<char> piece; left > 0; left -= piece.size()) {
    piece.resize(std::min<uint64_t>(left, kPieceBytes));
    TESSERA_RETURN_IF_ERROR(reader.Read(piece));
  }
  return reader.Verify();
}

bool HaveSameState(const ModelSpec& a, const ModelSpec& b) {
  const auto kinds = [](const ModelSpec& spec) {
    return std::array{spec.wide_optimizer.rule.kind, spec.embedding_optimizer.rule.kind,
                      spec.dense_optimizer.rule.kind};
  };
  return kinds(a) == kinds(b);
}

bool MayOverlap(const pb::Section& section, KeyShare share) {
  const uint32_t step = std::gcd(section.key_step(), share.step);
  return share.count > 0 && section.key_offset() % step == share.offset % step;
}

}  // namespace

absl::StatusOr<std::optional<std::string>> FindDamage(const Rank& rank, const SavedModel& saved) {
  const pb::Manifest& manifest = saved.manifest;
  SavedParts parts(rank.file_system, saved);
  absl::Status damage;
  int turn = 0;
  for (const auto* sections : {&manifest.tables(), &manifest.increments(), &manifest.exact_keys(),
                               &manifest.tensors(), &manifest.ip_ranges()}) {
    const size_t key_bytes =
        sections == &manifest.tensors() || sections == &manifest.ip_ranges() ? 0 : sizeof(uint64_t);
    for (const pb::Section& section : *sections) {
      if (turn++ % rank.peers.ranks() != rank.peers.rank() || !damage.ok()) continue;
      damage = CheckSection(parts, section, key_bytes);
    }
  }
  // A read that fails today may work tomorrow, and is no reason to give up a checkpoint.
  if (!absl::IsDataLoss(damage)) TESSERA_RETURN_IF_ERROR(damage);
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> all,
                           rank.peers.AllGather(WireWriter().Status(damage).bytes()));
  damage = absl::OkStatus();
  for (const std::string& each : all) damage.Update(WireReader(each).Status());
  return damage.ok() ? std::nullopt : std::optional(std::string(damage.message()));
}

// A section whose keys go to several ranks must be read for that. The ranks take its pieces in turn.
absl::Status ModelLoader::CountRows(const TableSpec& spec, SavedTable& table) const {
  HostCommunicator& peers = rank_->peers;
  const uint64_t ranks = peers.ranks();
  table.counts.resize(ranks);
  std::vector<uint64_t> seen(ranks);
  std::string piece;
  uint64_t turn = 0;
  const auto read = [&](const pb::Section* section) -> absl::Status {
    TESSERA_ASSIGN_OR_RETURN(const SectionReader reader, parts_->Open(*section));
    const size_t row_bytes = RecordBytes(section->row_floats());
    const uint64_t piece_rows = CeilDiv(kPieceBytes, row_bytes);
    for (uint64_t first = 0; first < section->rows(); first += piece_rows) {
      if (std::cmp_not_equal(turn++ % ranks, peers.rank())) continue;
      piece.resize(std::min(piece_rows, section->rows() - first) * row_bytes);
      TESSERA_RETURN_IF_ERROR(reader.Peek(first * row_bytes, piece));
      for (size_t row = 0; row < piece.size(); row += row_bytes)
        ++seen[SharedBy(spec, KeyAt(&piece[row])) % ranks];
    }
    return absl::OkStatus();
  };
  bool has_read = false;
  absl::Status status;
  for (const pb::Section* section : spec.is_exact() ? table.keys : table.rows) {
    if (section->key_step() % ranks == 0) {
      table.counts[section->key_offset() % ranks] += section->rows();
    } else if (section->rows() > 0) {
      has_read = true;
      if (status.ok()) status = read(section);
    }
  }
  if (!has_read) return absl::OkStatus();
  TESSERA_RETURN_IF_ERROR(peers.FirstFailure(status));
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> all,
                           peers.AllGather(WireWriter().List<uint64_t>(seen).bytes()));
  for (const std::string& counts : all) {
    seen = WireReader(counts).List<uint64_t>();
    std::transform(seen.begin(), seen.end(), table.counts.begin(), table.counts.begin(), std::plus());
  }
  return absl::OkStatus();
}

absl::Status ModelLoader::CountRows() {
  for (size_t t = 0; t < tables_.size(); ++t)
    TESSERA_RETURN_IF_ERROR(CountRows(spec_->features.tables[t], tables_[t]));
  return absl::OkStatus();
}

absl::StatusOr<ModelLoader> ModelLoader::Open(const Rank& rank, const SavedModel& saved,
                                              const ModelSpec& spec) {
  ModelLoader loader(rank, saved, spec);
  TESSERA_ASSIGN_OR_RETURN(const std::vector<SavedParts::Table> tables, loader.parts_->Tables(spec));
  for (const SavedParts::Table& table : tables) loader.tables_.push_back({table});
  return loader;
}

uint64_t ModelLoader::RowsIn(size_t table, KeyShare share) const {
  const std::vector<uint64_t>& rows = tables_[table].counts;
  return share.step > 1 ? rows[share.offset] : std::accumulate(rows.begin(), rows.end(), uint64_t{0});
}

absl::Status ModelLoader::Load(Backend& backend, Model& model, const RowTransfer& transfer) const {
  const bool has_same_state = saved_->exported == nullptr && HaveSameState(*spec_, model.spec());
  EmbeddingTables& tables = model.tables();
  for (int table = 0; table < std::ssize(tables_); ++table) {
    const KeyShare share = tables.ShareOf(table);
    // Only damage can exceed it, which scoring finds only at the end of the section.
    uint64_t rows_left = tables.use() == Use::kTraining ? UINT64_MAX : RowsIn(table, share);
    if (!tables_[table].keys.empty()) rows_left = std::min<uint64_t>(rows_left, share.count);
    for (const auto* sections : {&tables_[table].keys, &tables_[table].rows}) {
      for (const pb::Section* section : *sections) {
        if (!MayOverlap(*section, share)) continue;
        TESSERA_ASSIGN_OR_RETURN(const SectionReader stored, parts_->Open(*section));
        TESSERA_RETURN_IF_ERROR(sections == &tables_[table].keys
                                    ? transfer.ImportKeys(tables, table, stored, rows_left)
                                    : transfer.Import(backend, tables, table, stored, tables_[table].codec,
                                                      has_same_state, rows_left));
      }
    }
  }
  for (const DenseWeights* weights : model.dense_weights()) {
    TESSERA_RETURN_IF_ERROR(parts_->ReadTensors(*weights, has_same_state));
    weights->Upload(backend);
  }
  model.ranges().Include(saved_->manifest.lows(), saved_->manifest.highs());
  return backend.Finish();
}

}  // namespace tessera::engine
