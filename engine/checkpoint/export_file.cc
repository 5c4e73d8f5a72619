#include "engine/checkpoint/export_file.h"

#include <algorithm>
#include <array>

#include "engine/base/reason.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/checkpoint/manifest.h"

namespace tessera::engine {
namespace {

constexpr const char* kVersionKey = "tessera_export_version";
constexpr const char* kVersion = "1";

// Records that are put together from fields, each of which has its own range of a file. Bytes that no field
// has are 0.
class InterleavedFile final : public ReadableFile {
 public:
  struct Field {
    uint64_t file_offset;
    uint64_t record_offset;
    uint64_t bytes;
  };

  InterleavedFile(std::shared_ptr<const ReadableFile> file, std::vector<Field> fields, uint64_t record_bytes,
                  uint64_t records)
      : file_(std::move(file)),
        fields_(std::move(fields)),
        record_bytes_(record_bytes),
        size_(records * record_bytes) {}

  absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<char> buffer) const override {
    if (offset >= size_) return 0;
    buffer = buffer.first(std::min<uint64_t>(buffer.size(), size_ - offset));
    std::fill(buffer.begin(), buffer.end(), 0);
    std::array<char, 16 << 10> piece;
    for (const Field& field : fields_) {
      const uint64_t end = BytesBefore(field, offset + buffer.size());
      for (uint64_t first = BytesBefore(field, offset); first < end; first += piece.size()) {
        const size_t size = std::min<uint64_t>(piece.size(), end - first);
        TESSERA_ASSIGN_OR_RETURN(const size_t found,
                                 file_->ReadAt(field.file_offset + first, {piece.data(), size}));
        if (found < size) return 0;
        for (uint64_t done = 0; done < size;) {
          const uint64_t within = (first + done) % field.bytes;
          const uint64_t place = (first + done) / field.bytes * record_bytes_ + field.record_offset + within;
          const uint64_t count = std::min(field.bytes - within, size - done);
          std::memcpy(&buffer[place - offset], &piece[std::exchange(done, done + count)], count);
        }
      }
    }
    return buffer.size();
  }

 private:
  uint64_t BytesBefore(const Field& field, uint64_t offset) const {
    return offset / record_bytes_ * field.bytes +
           std::clamp(offset % record_bytes_, field.record_offset, field.record_offset + field.bytes) -
           field.record_offset;
  }

  const std::shared_ptr<const ReadableFile> file_;
  const std::vector<Field> fields_;
  const uint64_t record_bytes_;
  const uint64_t size_;
};

}  // namespace

const char* PrecisionName(RowPrecision precision) {
  constexpr std::array kNames = {"fp32", "fp16", "int8"};
  return kNames.at(static_cast<size_t>(precision));
}

std::vector<TableField> TableFields(const std::string& prefix, const RowCodec& codec, uint64_t rows) {
  constexpr std::array kTypes = {"F32", "F16", "I8"};
  constexpr size_t kKeyBytes = sizeof(uint64_t);
  std::vector<TableField> fields = {{{prefix + "/keys", "U64", {rows}}, 0}};
  if (codec.dim > 0) {
    const char* type = kTypes.at(static_cast<size_t>(codec.precision));
    fields.push_back({{prefix + "/embeddings", type, {rows, static_cast<uint64_t>(codec.dim)}}, kKeyBytes});
  }
  if (codec.has_scale())
    fields.push_back({{prefix + "/scales", "F32", {rows}}, kKeyBytes + codec.ScaleOffset()});
  if (codec.wide != 0) fields.push_back({{prefix + "/wide", "F32", {rows}}, kKeyBytes + codec.WideOffset()});
  return fields;
}

std::map<std::string, std::string> ExportFile::Metadata(RowPrecision precision,
                                                        const std::string& manifest_text) {
  return {{kVersionKey, kVersion}, {"precision", PrecisionName(precision)}, {"manifest", manifest_text}};
}

absl::StatusOr<std::shared_ptr<const ExportFile>> ExportFile::Open(FileSystem& file_system,
                                                                   const std::string& path) {
  auto result = std::make_shared<ExportFile>();
  TESSERA_ASSIGN_OR_RETURN(const SizedFile opened, OpenPieces(file_system, path));
  if (opened.file == nullptr) return RunFailure("cannot open %s: there is no such file", path);
  result->file_ = opened.file;
  TESSERA_ASSIGN_OR_RETURN(SafetensorsHeader header, ReadSafetensorsHeader(*result->file_, path));
  if (!header.metadata.contains(kVersionKey)) return BadData("%s was not written by `tessera export`", path);
  if (header.metadata[kVersionKey] != kVersion) {
    return WithReason(Reason::kNewerFormat,
                      BadData("%s has export version %s, and this release reads version %s; %s", path,
                              Quote(header.metadata[kVersionKey]), kVersion, kTooNewRemedy));
  }
  for (const SafeTensor& tensor : header.tensors) result->tensors_[tensor.name] = tensor;
  result->manifest_text_ = std::move(header.metadata["manifest"]);
  for (const RowPrecision precision : {RowPrecision::kFp32, RowPrecision::kFp16, RowPrecision::kInt8}) {
    result->precision_ = precision;
    if (header.metadata["precision"] == PrecisionName(precision)) return result;
  }
  return WithReason(Reason::kNewerFormat,
                    BadData("%s has the precision %s, which this release does not know; %s", path,
                            Quote(header.metadata["precision"]), kTooNewRemedy));
}

const SafeTensor* ExportFile::Find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

std::shared_ptr<const ReadableFile> ExportFile::View(const pb::Section& section) const {
  const uint64_t row_bytes = section.row_floats() * sizeof(float);
  uint64_t record_bytes = sizeof(uint64_t) + row_bytes;
  std::vector<TableField> wanted;
  if (const SafeTensor* whole = Find(section.file()); whole == nullptr) {
    const SafeTensor* embeddings = Find(section.file() + "/embeddings");
    const uint64_t dim = embeddings != nullptr && embeddings->shape.size() == 2 ? embeddings->shape[1] : 0;
    const RowCodec codec{precision_, static_cast<uint16_t>(dim),
                         Find(section.file() + "/wide") != nullptr ? 1 : 0};
    if (codec.Bytes() != row_bytes) return nullptr;
    wanted = TableFields(section.file(), codec, section.rows());
  } else if (whole->type == "U64") {  // The keys of an exact table, which all have rows.
    wanted = {{{whole->name, whole->type, {section.rows()}}}};
  } else {
    record_bytes = row_bytes;
    wanted = {{{whole->name, whole->type == "U32" ? "U32" : "F32", {section.rows(), section.row_floats()}}}};
  }
  std::vector<InterleavedFile::Field> fields;
  for (const TableField& field : wanted) {
    const SafeTensor* found = Find(field.tensor.name);
    if (found == nullptr || found->type != field.tensor.type || found->shape != field.tensor.shape)
      return nullptr;
    fields.push_back({found->offset, field.offset, found->RowBytes()});
  }
  return std::make_shared<InterleavedFile>(file_, std::move(fields), record_bytes, section.rows());
}

}  // namespace tessera::engine
