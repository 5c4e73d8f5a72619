// Writes and reads the checksummed sections of a model's data file.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "engine/features/cell.h"
#include "engine/io/file_system.h"
#include "proto/checkpoint.pb.h"

namespace tessera::engine {

// A table's sections are made of records: a 64-bit key, and then a row.
inline size_t RecordBytes(size_t row_floats) { return sizeof(uint64_t) + row_floats * sizeof(float); }
inline uint64_t KeyAt(const char* record) {
  uint64_t key = 0;
  std::memcpy(&key, record, sizeof(key));
  return key;
}

class SectionWriter {
 public:
  // `name` is what the sections call the file.
  SectionWriter(std::unique_ptr<WritableFile> file, std::string name);

  absl::Status Append(std::string_view bytes);
  // Describes what was appended since the last call.
  pb::Section EndSection(const std::string& name, int row_floats, size_t row_bytes);
  absl::Status Commit();
  uint64_t size() const { return size_; }

 private:
  std::unique_ptr<WritableFile> file_;
  std::string name_;
  std::string pending_;
  uint64_t section_start_ = 0;
  uint64_t size_ = 0;
  XXH3_state_t checksum_{};
};

class SectionReader {
 public:
  // `section` must outlive the reader, whose copies read on independently.
  SectionReader(std::shared_ptr<const ReadableFile> file, std::string path, const pb::Section& section);

  absl::Status Read(std::span<char> buffer);
  // Reads from `offset` in the section, unchecked, and leaves Read where it is.
  absl::Status Peek(uint64_t offset, std::span<char> buffer) const;
  const pb::Section& section() const { return *section_; }
  const std::string& path() const { return path_; }
  std::shared_ptr<const ReadableFile> file() const { return file_; }
  // After the last Read.
  absl::Status Verify() const;
  absl::Status Damaged(const char* how) const;

 private:
  std::shared_ptr<const ReadableFile> file_;
  std::string path_;
  const pb::Section* section_ = nullptr;
  uint64_t position_ = 0;
  XXH3_state_t checksum_{};
};

// Reads a section's records from the first to the last.
class RecordReader {
 public:
  enum class Order : uint8_t { kAny, kAscending };

  // `buffer` has room for a record or more.
  RecordReader(SectionReader start, Order order, std::span<char> buffer);

  // False behind the last, once the checksum has been found right.
  absl::StatusOr<bool> Next();
  uint64_t key() const { return KeyAt(unread_.data()); }
  const char* row() const { return unread_.data() + sizeof(uint64_t); }

  absl::Status ForEach(absl::FunctionRef<absl::Status(uint64_t key, const char* row)> visit);

 private:
  SectionReader reader_;
  Order order_;
  std::span<char> buffer_;
  std::span<char> unread_;  // Of the buffer, from the present record on.
  size_t record_bytes_;
  uint64_t rows_left_;
  uint64_t least_key_ = 0;
};

}  // namespace tessera::engine
