#include "engine/checkpoint/saved_parts.h"

#include <algorithm>
#include <utility>

#include "engine/base/text.h"
#include "engine/checkpoint/export_file.h"
#include "engine/embedding/tables/embedding_tables.h"

namespace tessera::engine {
namespace {

bool HasShape(const pb::Section& section, int row_floats, uint64_t most_rows) {
  return section.key_offset() < section.key_step() && section.rows() <= most_rows &&
         std::cmp_equal(section.row_floats(), row_floats);
}

// The sections must share out all keys: one for each remainder of one step.
bool MakeUpTable(const std::vector<const pb::Section*>& sections, int row_floats, uint64_t most_rows) {
  std::vector<bool> is_taken(sections.size());
  for (const pb::Section* section : sections) {
    if (!HasShape(*section, row_floats, most_rows) || section->key_step() != sections.size() ||
        is_taken[section->key_offset()]) {
      return false;
    }
    is_taken[section->key_offset()] = true;
  }
  return !sections.empty();
}

}  // namespace

absl::StatusOr<SectionReader> SavedParts::Open(const pb::Section& section) {
  if (saved_.exported != nullptr) {
    SectionReader reader(saved_.exported->View(section), saved_.path, section);
    if (reader.file() == nullptr) return reader.Damaged("its tensors are missing, or have another shape");
    return reader;
  }
  const std::string path = JoinPath(saved_.directory, section.file());
  const auto damaged = [&](const char* how) { return SectionReader(nullptr, path, section).Damaged(how); };
  if (section.file().find('/') != std::string::npos) return damaged("it lies outside the model's directory");
  SizedFile& opened = files_[section.file()];
  if (opened.file == nullptr) {
    TESSERA_ASSIGN_OR_RETURN(opened, OpenPieces(file_system_, path));
    if (opened.file == nullptr) return damaged("the file is missing");
  }
  // Callers size their buffers by the rows.
  const uint64_t row_bytes = std::max(section.row_floats(), 1U) * sizeof(float);
  if (section.offset() > opened.size || section.rows() > (opened.size - section.offset()) / row_bytes) {
    return damaged("the file is cut short");
  }
  return SectionReader(opened.file, path, section);
}

absl::Status SavedParts::Mismatch(const std::string& name) const {
  return BadData("%s: the saved %s is missing or does not have the shape that the saved job implies",
                 saved_.path, Quote(name));
}

absl::StatusOr<std::vector<SavedParts::Table>> SavedParts::Tables(const ModelSpec& spec) const {
  const auto by_name = [](const google::protobuf::RepeatedPtrField<pb::Section>& sections) {
    std::map<std::string, Sections> named;
    for (const pb::Section& section : sections) named[section.name()].push_back(&section);
    return named;
  };
  auto full = by_name(saved_.manifest.tables());
  auto increments = by_name(saved_.manifest.increments());
  auto keys = by_name(saved_.manifest.exact_keys());
  const bool is_export = saved_.exported != nullptr;
  const RowPrecision trained = spec.features.has_half_rows ? RowPrecision::kFp16 : RowPrecision::kFp32;
  std::vector<Table> tables;
  for (const TableSpec& table : spec.features.tables) {
    const RowCodec codec{is_export ? saved_.exported->precision() : trained, table.dim, table.wide ? 1 : 0};
    Table& parts = tables.emplace_back(codec, full[table.name], keys[table.name]);
    const int floats =
        is_export ? static_cast<int>(codec.Bytes() / sizeof(float)) : RowFloats(spec, table, Use::kTraining);
    bool fits = MakeUpTable(parts.rows, floats, table.rows) &&
                (table.is_exact() ? MakeUpTable(parts.keys, 1, 2 * table.rows) : parts.keys.empty());
    for (const pb::Section* section : increments[table.name])
      fits &= HasShape(*parts.rows.emplace_back(section), floats, table.rows);
    if (!fits) return Mismatch(table.name);
  }
  return tables;
}

absl::Status SavedParts::ReadTensors(const DenseWeights& weights, bool with_state) {
  const pb::Manifest& manifest = saved_.manifest;
  for (const Tensor& tensor : weights.tensors()) {
    std::vector<float> unused(tensor.columns);  // State is checked even where it is not kept.
    for (int plane = 0; plane < (with_state ? weights.trained_planes() : 1); ++plane) {
      const std::string name = PlaneName(tensor, plane);
      const auto section = std::find_if(manifest.tensors().begin(), manifest.tensors().end(),
                                        [&](const pb::Section& each) { return each.name() == name; });
      if (section == manifest.tensors().end() || std::cmp_not_equal(section->rows(), tensor.rows) ||
          std::cmp_not_equal(section->row_floats(), tensor.columns)) {
        return Mismatch(name);
      }
      TESSERA_ASSIGN_OR_RETURN(SectionReader reader, Open(*section));
      for (int row = 0; row < tensor.rows; ++row) {
        float* values = plane < weights.planes() ? weights.HostView(tensor, plane).Row(row) : unused.data();
        TESSERA_RETURN_IF_ERROR(
            reader.Read({reinterpret_cast<char*>(values), tensor.columns * sizeof(float)}));
      }
      TESSERA_RETURN_IF_ERROR(reader.Verify());
    }
  }
  if (!with_state) weights.ResetState();
  return absl::OkStatus();
}

absl::StatusOr<IpRangeTables> LoadIpRanges(FileSystem& file_system, const SavedModel& saved) {
  const pb::Manifest& manifest = saved.manifest;
  if (manifest.ip_ranges_size() != manifest.job().features().ip_ranges_size()) {
    return BadData("%s: a range table that the saved job names is missing", saved.path);
  }
  SavedParts parts(file_system, saved);
  IpRangeTables tables;
  for (const pb::Section& section : manifest.ip_ranges()) {
    TESSERA_ASSIGN_OR_RETURN(SectionReader reader, parts.Open(section));
    if (section.row_floats() * sizeof(float) != IpRanges::kRecordBytes)
      return reader.Damaged("it has another shape");
    std::string stored(section.rows() * IpRanges::kRecordBytes, '\0');
    TESSERA_RETURN_IF_ERROR(reader.Read(stored));
    TESSERA_RETURN_IF_ERROR(reader.Verify());
    if (!tables.emplace_back(IpRanges::FromStored(std::move(stored))))
      return reader.Damaged("it is out of order");
  }
  return tables;
}

}  // namespace tessera::engine
