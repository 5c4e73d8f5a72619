#include "engine/export/export_model.h"

#include <algorithm>
#include <filesystem>

#include "engine/base/text.h"
#include "engine/checkpoint/export_file.h"
#include "engine/checkpoint/model_reader.h"
#include "engine/export/feature_settings.h"
#include "engine/io/output_file.h"
#include "engine/io/pieces.h"
#include "engine/memory/host.h"
#include "engine/monitor/output_guard.h"
#include "engine/serve/opened_model.h"

namespace tessera::engine {
namespace {

class Checksum {
 public:
  Checksum() { XXH3_64bits_reset(&state_); }
  void Add(std::string_view bytes) { XXH3_64bits_update(&state_, bytes.data(), bytes.size()); }
  uint64_t value() const { return XXH3_64bits_digest(&state_); }

 private:
  XXH3_state_t state_{};
};

// The header comes first, and has every size and checksum. So a table is read once for those, and then once
// for each of its tensors.
class Exporter {
 public:
  Exporter(const OpenedModel& model, RowPrecision precision) : model_(model), precision_(precision) {
    manifest_.set_format_version(kModelFormatVersion);
    manifest_.set_step(model.saved.manifest.step());
    if (model.saved.manifest.is_unfinished()) manifest_.set_is_unfinished(true);
    *manifest_.mutable_lows() = model.saved.manifest.lows();
    *manifest_.mutable_highs() = model.saved.manifest.highs();
    pb::Job& job = *manifest_.mutable_job() = model.saved.manifest.job();
    // Where it was trained is nothing to those who serve it.
    job.clear_job_dir();
    job.clear_machine();
    job.clear_warm_start();
    job.mutable_input()->clear_train_files();
    job.mutable_input()->clear_eval_files();
    for (std::string& path : *job.mutable_features()->mutable_ip_ranges()) path.erase(0, path.rfind('/') + 1);
  }

  absl::Status Survey() {
    for (size_t t = 0; t < model_.tables.size(); ++t) TESSERA_RETURN_IF_ERROR(AddTable(t));
    for (const DenseWeights* weights : model_.network->weights()) {
      for (const Tensor& tensor : weights->tensors()) AddLayer(tensor.name, weights->HostView(tensor, 0));
    }
    const IpRangeTables& ranges = model_.spec.features.ip_ranges;
    for (size_t i = 0; i < ranges.size(); ++i) AddRanges(RangesName(i), ranges[i]->stored());
    // Wider types first, so that every tensor is aligned.
    std::ranges::sort(pieces_, std::greater(), [](const Piece& piece) {
      return std::pair(SafeTensor{.type = piece.tensor.type}.RowBytes(), std::string_view(piece.tensor.name));
    });
    return absl::OkStatus();
  }

  absl::Status Write(SectionWriter& writer) const {
    SafetensorsHeader header{ExportFile::Metadata(precision_, PrintManifest(manifest_))};
    for (const Piece& piece : pieces_) header.tensors.push_back(piece.tensor);
    TESSERA_RETURN_IF_ERROR(writer.Append(PrintSafetensorsHeader(header)));
    for (const Piece& piece : pieces_) {
      TESSERA_RETURN_IF_ERROR(piece.produce([&](std::string_view bytes) { return writer.Append(bytes); }));
    }
    return absl::OkStatus();
  }

 private:
  using Sink = absl::FunctionRef<absl::Status(std::string_view)>;
  struct Piece {
    SafeTensor tensor;
    std::function<absl::Status(Sink)> produce;
  };

  static void Describe(pb::Section& section, const std::string& name, const std::string& tensor,
                       uint64_t rows, size_t row_bytes, uint64_t checksum) {
    section.set_name(name);
    section.set_file(tensor);
    section.set_rows(rows);
    section.set_row_floats(row_bytes / sizeof(float));
    section.set_checksum(checksum);
  }

  RowCodec CodecOf(size_t table) const {
    RowCodec codec = model_.tables[table].codec();
    codec.precision = precision_;
    return codec;
  }

  // A record is a key and a packed row.
  absl::Status ForEachRecord(size_t table, Sink sink) const {
    const StoredTable& stored = model_.tables[table];
    const RowCodec codec = CodecOf(table);
    std::vector<float> weights(codec.dim + codec.wide);
    std::string record(sizeof(uint64_t) + codec.Bytes(), '\0');
    return stored.ForEachRow([&](uint64_t key, const char* row) {
      std::memcpy(record.data(), &key, sizeof(key));
      stored.codec().Unpack(row, weights.data());
      if (codec.Pack(weights.data(), &record[sizeof(key)])) return sink(record);
      return BadJob("table %s has weights beyond the range of %s; export it as fp32",
                    Quote(model_.spec.features.tables[table].name), PrecisionName(precision_));
    });
  }

  absl::Status AddTable(size_t table) {
    uint64_t rows = 0;
    Checksum of_records;
    Checksum of_keys;  // As a checkpoint lists those that have rows.
    TESSERA_RETURN_IF_ERROR(ForEachRecord(table, [&](std::string_view record) {
      ++rows;
      of_records.Add(record);
      of_keys.Add(record.substr(0, sizeof(uint64_t)));
      of_keys.Add({"\0\0\0\0", 4});
      return absl::OkStatus();
    }));
    const TableSpec& spec = model_.spec.features.tables[table];
    const std::vector<TableField> fields = TableFields(TablePrefix(table), CodecOf(table), rows);
    Describe(*manifest_.add_tables(), spec.name, TablePrefix(table), rows, CodecOf(table).Bytes(),
             of_records.value());
    if (spec.is_exact()) {
      Describe(*manifest_.add_exact_keys(), spec.name, fields[0].tensor.name, rows, sizeof(uint32_t),
               of_keys.value());
    }
    for (const TableField& field : fields) {
      pieces_.push_back(
          {field.tensor, [this, table, offset = field.offset, bytes = field.tensor.RowBytes()](Sink sink) {
             return ForEachRecord(
                 table, [&](std::string_view record) { return sink(record.substr(offset, bytes)); });
           }});
    }
    return absl::OkStatus();
  }

  void AddLayer(const std::string& name, Matrix<const float> weights) {
    const auto row = [weights](int index) {
      return std::string_view(reinterpret_cast<const char*>(weights.Row(index)),
                              weights.columns * sizeof(float));
    };
    Checksum checksum;
    for (int i = 0; i < weights.rows; ++i) checksum.Add(row(i));
    Describe(*manifest_.add_tensors(), name, name, weights.rows, row(0).size(), checksum.value());
    pieces_.push_back(
        {{name, "F32", {static_cast<uint64_t>(weights.rows), static_cast<uint64_t>(weights.columns)}},
         [row, rows = weights.rows](Sink sink) {
           for (int i = 0; i < rows; ++i) TESSERA_RETURN_IF_ERROR(sink(row(i)));
           return absl::OkStatus();
         }});
  }

  void AddRanges(const std::string& name, std::string_view stored) {
    const uint64_t rows = stored.size() / IpRanges::kRecordBytes;
    Describe(*manifest_.add_ip_ranges(), name, name, rows, IpRanges::kRecordBytes, HashBytes(stored));
    pieces_.push_back({{name, "U32", {rows, IpRanges::kRecordBytes / sizeof(uint32_t)}},
                       [stored](Sink sink) { return sink(stored); }});
  }

  const OpenedModel& model_;
  const RowPrecision precision_;
  pb::Manifest manifest_;
  std::vector<Piece> pieces_;
};

// Only an earlier export may be replaced.
absl::Status CheckDestination(FileSystem& file_system, const std::string& directory) {
  if (directory.empty()) return BadJob("the export needs a place; give `directory`");
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(directory));
  if (info.kind == FileInfo::Kind::kMissing) return absl::OkStatus();
  if (info.kind != FileInfo::Kind::kDirectory) return BadJob("%s is not a directory", directory);
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> manifests, ListManifests(file_system, directory));
  if (!manifests.empty())
    return BadJob("%s holds a job's checkpoints; export to a directory of its own", directory);
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, file_system.List(directory));
  if (std::ranges::binary_search(names, std::string(kExportWeightsName))) {
    absl::Status earlier = ExportFile::Open(file_system, JoinPath(directory, kExportWeightsName)).status();
    if (earlier.ok() || absl::IsInternal(earlier)) return earlier;
  }
  for (const std::string& name : names) {
    if (name != kExportWeightsName && name != kExportFeaturesName) continue;
    return BadJob(
        "%s is not part of a whole export, and this one would replace it. Move it, or use another directory",
        JoinPath(directory, name));
  }
  return absl::OkStatus();
}

absl::Status CheckKeepsFinishedModel(FileSystem& file_system, const SavedModel& saved,
                                     const std::string& directory) {
  if (!saved.manifest.is_unfinished()) return absl::OkStatus();
  const absl::StatusOr<SavedModel> earlier = OpenManifest(file_system, directory);
  if (absl::IsInternal(earlier.status())) return earlier.status();
  if (!earlier.ok() || earlier->manifest.is_unfinished()) return absl::OkStatus();
  return BadJob(
      "the training of %s has not finished, and %s holds a finished model; let the job finish, or export to "
      "another directory",
      saved.directory, directory);
}

// The local folders that creating `directory` makes, innermost first.
std::vector<std::string> MissingFolders(const std::string& directory) {
  std::vector<std::string> missing;
  std::error_code error;
  for (std::filesystem::path path = IsUrl(directory) ? "" : directory;
       path.has_relative_path() && !std::filesystem::exists(path, error); path = path.parent_path())
    missing.push_back(path);
  return missing;
}

// A killed export leaves drafts only on a file system where every file must have a name.
absl::Status RemoveDrafts(FileSystem& file_system, const std::string& directory) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, file_system.List(directory));
  for (const std::string& name : names) {
    const std::string whole = WithoutDraftSuffix(name);
    if (whole != name && (whole == kExportWeightsName || whole == kExportFeaturesName))
      TESSERA_RETURN_IF_ERROR(file_system.Remove(JoinPath(directory, name)));
  }
  return absl::OkStatus();
}

// Both files are whole before either takes its place.
absl::Status Write(FileSystem& file_system, const SavedModel& saved, const std::string& directory,
                   RowPrecision precision) {
  for (const char* name : {kExportWeightsName, kExportFeaturesName})
    TESSERA_RETURN_IF_ERROR(CheckIsNotOfModel(file_system, JoinPath(directory, name), saved));
  TESSERA_RETURN_IF_ERROR(CheckKeepsFinishedModel(file_system, saved, directory));
  TESSERA_ASSIGN_OR_RETURN(const auto model, OpenedModel::Open(file_system, saved, AvailableHostBytes()));
  Exporter exporter(*model, precision);
  TESSERA_RETURN_IF_ERROR(exporter.Survey());
  TESSERA_RETURN_IF_ERROR(file_system.CreateDirectories(directory));
  TESSERA_RETURN_IF_ERROR(RemoveDrafts(file_system, directory));
  TESSERA_ASSIGN_OR_RETURN(auto weights,
                           CreateInPieces(file_system, JoinPath(directory, kExportWeightsName)));
  SectionWriter writer(std::move(weights), kExportWeightsName);
  TESSERA_ASSIGN_OR_RETURN(const auto features, file_system.Create(JoinPath(directory, kExportFeaturesName)));
  TESSERA_RETURN_IF_ERROR(
      features->Append(FeatureSettingsJson(model->spec, *model->ranges, saved.manifest.step(), precision)));
  TESSERA_RETURN_IF_ERROR(exporter.Write(writer));
  TESSERA_RETURN_IF_ERROR(writer.Commit());
  return features->Commit();
}

}  // namespace

absl::Status ExportModel(FileSystem& file_system, const std::string& path, const std::string& directory,
                         RowPrecision precision) {
  TESSERA_RETURN_IF_ERROR(CheckDestination(file_system, directory));
  const std::vector<std::string> missing = MissingFolders(directory);
  absl::Status status = ReadModel(file_system, path, [&](const SavedModel& saved) {
    return Write(file_system, saved, directory, precision);
  });
  if (!status.ok()) std::ranges::for_each(missing, RemoveIfEmpty);
  return status;
}

}  // namespace tessera::engine
