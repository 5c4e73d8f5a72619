#include "engine/checkpoint/section_io.h"

#include <algorithm>

#include "engine/base/text.h"
#include "kernels/sparse_operands.h"

namespace tessera::engine {

SectionWriter::SectionWriter(std::unique_ptr<WritableFile> file, std::string name)
    : file_(std::move(file)), name_(std::move(name)) {
  XXH3_64bits_reset(&checksum_);
}

absl::Status SectionWriter::Append(std::string_view bytes) {
  constexpr size_t kSmallestWrite = 64 << 10;
  XXH3_64bits_update(&checksum_, bytes.data(), bytes.size());
  size_ += bytes.size();
  if (pending_.size() + bytes.size() < kSmallestWrite) {
    pending_ += bytes;
    return absl::OkStatus();
  }
  TESSERA_RETURN_IF_ERROR(file_->Append(pending_));
  pending_.clear();
  return file_->Append(bytes);
}

pb::Section SectionWriter::EndSection(const std::string& name, int row_floats, size_t row_bytes) {
  pb::Section section;
  section.set_name(name);
  section.set_file(name_);
  section.set_offset(section_start_);
  section.set_rows((size_ - section_start_) / row_bytes);
  section.set_row_floats(row_floats);
  section.set_checksum(XXH3_64bits_digest(&checksum_));
  section_start_ = size_;
  XXH3_64bits_reset(&checksum_);
  return section;
}

absl::Status SectionWriter::Commit() {
  TESSERA_RETURN_IF_ERROR(file_->Append(pending_));
  return file_->Commit();
}

SectionReader::SectionReader(std::shared_ptr<const ReadableFile> file, std::string path,
                             const pb::Section& section)
    : file_(std::move(file)), path_(std::move(path)), section_(&section) {
  XXH3_64bits_reset(&checksum_);
}

absl::Status SectionReader::Peek(uint64_t offset, std::span<char> buffer) const {
  TESSERA_ASSIGN_OR_RETURN(const size_t size, file_->ReadAt(section_->offset() + offset, buffer));
  return size < buffer.size() ? Damaged("the file is cut short") : absl::OkStatus();
}

absl::Status SectionReader::Read(std::span<char> buffer) {
  TESSERA_RETURN_IF_ERROR(Peek(position_, buffer));
  position_ += buffer.size();
  XXH3_64bits_update(&checksum_, buffer.data(), buffer.size());
  return absl::OkStatus();
}

absl::Status SectionReader::Verify() const {
  return XXH3_64bits_digest(&checksum_) == section_->checksum() ? absl::OkStatus()
                                                                : Damaged("its checksum is wrong");
}

absl::Status SectionReader::Damaged(const char* how) const {
  return BadData("%s: cannot load %s: %s", path_, Quote(section_->name()), how);
}

RecordReader::RecordReader(SectionReader start, Order order, std::span<char> buffer)
    : reader_(std::move(start)),
      order_(order),
      buffer_(buffer),
      record_bytes_(RecordBytes(reader_.section().row_floats())),
      rows_left_(reader_.section().rows()) {}

absl::StatusOr<bool> RecordReader::Next() {
  if (unread_.size() > record_bytes_) {
    unread_ = unread_.subspan(record_bytes_);
  } else if (rows_left_ > 0) {
    const uint64_t rows = std::min<uint64_t>(rows_left_, buffer_.size() / record_bytes_);
    rows_left_ -= rows;
    unread_ = buffer_.first(rows * record_bytes_);
    TESSERA_RETURN_IF_ERROR(reader_.Read(unread_));
  } else {
    TESSERA_RETURN_IF_ERROR(reader_.Verify());
    return false;
  }
  if (order_ == Order::kAny) return true;
  if (key() < least_key_ || key() == kNoKey) return reader_.Damaged("its keys are out of order");
  least_key_ = key() + 1;
  return true;
}

absl::Status RecordReader::ForEach(absl::FunctionRef<absl::Status(uint64_t key, const char* row)> visit) {
  while (true) {
    const absl::StatusOr<bool> has_record = Next();
    if (!has_record.value_or(false)) return has_record.status();
    TESSERA_RETURN_IF_ERROR(visit(key(), row()));
  }
}

}  // namespace tessera::engine
