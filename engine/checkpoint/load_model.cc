#include "engine/checkpoint/load_model.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <utility>

#include "engine/base/text.h"
#include "engine/checkpoint/manifest.h"
#include "engine/checkpoint/section_io.h"
#include "engine/comm/wire.h"

namespace tessera {
namespace {

// The sections must share out all keys: one for each remainder of one step.
bool MakeUpTable(const std::vector<const pb::Section*>& sections, const ModelSpec& spec,
                 const TableSpec& table) {
  std::vector<bool> is_taken(sections.size());
  for (const pb::Section* section : sections) {
    if (section->key_step() != sections.size() || section->key_offset() >= sections.size() ||
        is_taken[section->key_offset()] || section->rows() > table.rows ||
        std::cmp_not_equal(section->row_floats(), RowFloats(spec, table, Use::kTraining))) {
      return false;
    }
    is_taken[section->key_offset()] = true;
  }
  return !sections.empty();
}

bool MayOverlap(const pb::Section& section, KeyShare share) {
  const uint32_t step = std::gcd(section.key_step(), share.step);
  return share.count > 0 && section.key_offset() % step == share.offset % step;
}

}  // namespace

absl::StatusOr<IpRangeTables> LoadIpRanges(FileSystem& file_system, const std::string& directory,
                                           const pb::Manifest& manifest) {
  if (manifest.ip_ranges_size() != manifest.job().features().ip_ranges_size()) {
    return BadData("%s: a range table that the saved job names is missing", ManifestPath(directory));
  }
  IpRangeTables tables;
  for (const pb::Section& section : manifest.ip_ranges()) {
    TESSERA_ASSIGN_OR_RETURN(SectionReader reader, SectionReader::Open(file_system, directory, section));
    std::string stored(section.rows() * IpRanges::kRecordBytes, '\0');
    TESSERA_RETURN_IF_ERROR(reader.Read(stored));
    TESSERA_RETURN_IF_ERROR(reader.Verify());
    if (!tables.emplace_back(IpRanges::FromStored(std::move(stored))))
      return reader.Damaged("it is out of order");
  }
  return tables;
}

absl::Status ModelLoader::Mismatch(const std::string& name) const {
  return BadData("%s: the saved %s is missing or does not have the shape that the saved job implies",
                 ManifestPath(directory_), Quote(name));
}

// A section whose keys go to several ranks must be read for that. The ranks take its pieces in turn.
absl::Status ModelLoader::CountRows(const TableSpec& spec, SavedTable& table) const {
  constexpr size_t kPieceBytes = 256 << 10;
  HostCommunicator& peers = rank_->peers;
  const uint64_t ranks = peers.ranks();
  table.rows.resize(ranks);
  if (table.sections.size() % ranks == 0) {
    for (const pb::Section* section : table.sections)
      table.rows[section->key_offset() % ranks] += section->rows();
    return absl::OkStatus();
  }
  std::vector<uint64_t> seen(ranks);
  std::string piece;
  uint64_t turn = 0;
  for (const pb::Section* section : table.sections) {
    TESSERA_ASSIGN_OR_RETURN(const SectionReader reader,
                             SectionReader::Open(rank_->file_system, directory_, *section));
    const size_t row_bytes = RowTransfer::StoredBytes(section->row_floats());
    const uint64_t piece_rows = CeilDiv(kPieceBytes, row_bytes);
    for (uint64_t first = 0; first < section->rows(); first += piece_rows) {
      if (std::cmp_not_equal(turn++ % ranks, peers.rank())) continue;
      piece.resize(std::min(piece_rows, section->rows() - first) * row_bytes);
      TESSERA_RETURN_IF_ERROR(reader.Peek(first * row_bytes, piece));
      for (size_t row = 0; row < piece.size(); row += row_bytes) {
        uint64_t key = 0;
        std::memcpy(&key, &piece[row], sizeof(key));
        ++seen[SharedBy(spec, key) % ranks];
      }
    }
  }
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> all,
                           peers.AllGather(WireWriter().List<uint64_t>(seen).bytes()));
  for (const std::string& counts : all) {
    seen = WireReader(counts).List<uint64_t>();
    std::transform(seen.begin(), seen.end(), table.rows.begin(), table.rows.begin(), std::plus());
  }
  return absl::OkStatus();
}

absl::StatusOr<ModelLoader> ModelLoader::Open(const Rank& rank, const std::string& directory,
                                              const pb::Manifest& manifest, const ModelSpec& spec) {
  ModelLoader loader(rank, directory, manifest);
  std::map<std::string, std::vector<const pb::Section*>> by_name;
  for (const pb::Section& section : manifest.tables()) by_name[section.name()].push_back(&section);
  for (const TableSpec& table : spec.features.tables) {
    SavedTable& saved = loader.tables_.emplace_back(by_name[table.name]);
    if (!MakeUpTable(saved.sections, spec, table)) return loader.Mismatch(table.name);
    TESSERA_RETURN_IF_ERROR(loader.CountRows(table, saved));
  }
  return loader;
}

uint64_t ModelLoader::RowsIn(size_t table, KeyShare share) const {
  const std::vector<uint64_t>& rows = tables_[table].rows;
  return share.step > 1 ? rows[share.offset] : std::accumulate(rows.begin(), rows.end(), uint64_t{0});
}

absl::Status ModelLoader::ReadTensors(const DenseWeights& weights) const {
  const pb::Manifest& manifest = *manifest_;
  for (const Tensor& tensor : weights.tensors()) {
    std::vector<float> unused(tensor.columns);  // State is checked even where it is not kept.
    for (int plane = 0; plane < weights.trained_planes(); ++plane) {
      const std::string name = PlaneName(tensor, plane);
      const auto section = std::find_if(manifest.tensors().begin(), manifest.tensors().end(),
                                        [&](const pb::Section& each) { return each.name() == name; });
      if (section == manifest.tensors().end() || std::cmp_not_equal(section->rows(), tensor.rows) ||
          std::cmp_not_equal(section->row_floats(), tensor.columns)) {
        return Mismatch(name);
      }
      TESSERA_ASSIGN_OR_RETURN(SectionReader reader,
                               SectionReader::Open(rank_->file_system, directory_, *section));
      for (int row = 0; row < tensor.rows; ++row) {
        float* values = plane < weights.planes() ? weights.HostView(tensor, plane).Row(row) : unused.data();
        TESSERA_RETURN_IF_ERROR(
            reader.Read({reinterpret_cast<char*>(values), tensor.columns * sizeof(float)}));
      }
      TESSERA_RETURN_IF_ERROR(reader.Verify());
    }
  }
  return absl::OkStatus();
}

absl::Status ModelLoader::Load(Backend& backend, Model& model, const RowTransfer& transfer) const {
  std::map<std::string, std::shared_ptr<const ReadableFile>> files;  // Caches keep one of each open.
  for (int table = 0; table < std::ssize(tables_); ++table) {
    uint64_t room = model.tables().capacity(table);
    for (const pb::Section* section : tables_[table].sections) {
      if (!MayOverlap(*section, model.tables().ShareOf(table))) continue;
      TESSERA_ASSIGN_OR_RETURN(SectionReader reader,
                               SectionReader::Open(rank_->file_system, directory_, *section));
      const RowTransfer::Stored stored{static_cast<int>(section->row_floats()),
                                       section->key_offset(),
                                       section->key_step(),
                                       {files.try_emplace(reader.path(), reader.file()).first->second,
                                        reader.path(), section->offset() + sizeof(uint64_t),
                                        RowTransfer::StoredBytes(section->row_floats()), section->rows()}};
      TESSERA_ASSIGN_OR_RETURN(const bool is_sound,
                               transfer.Import(backend, model.tables(), table, stored, room,
                                               [&](std::span<char> buffer) { return reader.Read(buffer); }));
      TESSERA_RETURN_IF_ERROR(is_sound ? reader.Verify() : reader.Damaged("its keys are out of order"));
    }
  }
  for (const DenseWeights* weights : model.dense_weights()) {
    TESSERA_RETURN_IF_ERROR(ReadTensors(*weights));
    weights->Upload(backend);
  }
  return backend.Finish();
}

}  // namespace tessera
