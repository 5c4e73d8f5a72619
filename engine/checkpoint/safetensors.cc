#include "engine/checkpoint/safetensors.h"

#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "engine/base/status.h"
#include "engine/base/text.h"

namespace tessera::engine {
namespace {

constexpr const char* kMetadata = "__metadata__";

// Stops at a size that no file has, rather than wrap round.
uint64_t Product(uint64_t a, uint64_t b) {
  constexpr uint64_t kMost = uint64_t{1} << 60;
  return b != 0 && a > kMost / b ? kMost : a * b;
}

uint64_t BytesOf(const SafeTensor& tensor) {
  return Product(tensor.RowBytes(), tensor.shape.empty() ? 1 : tensor.shape[0]);
}

}  // namespace

uint64_t SafeTensor::RowBytes() const {
  uint64_t bits = 0;
  if (type.empty() || !absl::SimpleAtoi(type.substr(1), &bits)) return 0;
  uint64_t bytes = bits / 8;
  for (size_t i = 1; i < shape.size(); ++i) bytes = Product(bytes, shape[i]);
  return bytes;
}

std::string PrintSafetensorsHeader(const SafetensorsHeader& header) {
  nlohmann::json json = {{kMetadata, header.metadata}};
  uint64_t end = 0;
  for (const SafeTensor& tensor : header.tensors) {
    const uint64_t begin = std::exchange(end, end + BytesOf(tensor));
    json[tensor.name] = {{"dtype", tensor.type}, {"shape", tensor.shape}, {"data_offsets", {begin, end}}};
  }
  std::string text = json.dump();
  text.append(-text.size() % 8, ' ');
  const uint64_t size = text.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + text;
}

absl::StatusOr<SafetensorsHeader> ReadSafetensorsHeader(const ReadableFile& file,
                                                        const std::string& path) try {
  const auto holds = [&](uint64_t bytes) -> absl::Status {
    char last = 0;
    TESSERA_ASSIGN_OR_RETURN(const size_t found, file.ReadAt(bytes - 1, {&last, 1}));
    return found == 1 ? absl::OkStatus()
                      : BadData("%s is cut short: it should have at least %d bytes", path, bytes);
  };
  constexpr uint64_t kLargestHeader = 100'000'000;  // The format's own limit.
  uint64_t size = 0;
  TESSERA_RETURN_IF_ERROR(file.ReadAt(0, {reinterpret_cast<char*>(&size), sizeof(size)}).status());
  if (size > kLargestHeader) return BadData("%s is damaged, or is not a safetensors file", path);
  const uint64_t start = sizeof(size) + size;
  TESSERA_RETURN_IF_ERROR(holds(start));
  std::string text(size, ' ');
  TESSERA_RETURN_IF_ERROR(file.ReadAt(sizeof(size), text).status());

  const nlohmann::json json = nlohmann::json::parse(text);
  SafetensorsHeader header;
  uint64_t most = 0;
  for (const auto& [name, entry] : json.items()) {
    if (name == kMetadata) {
      entry.get_to(header.metadata);
      continue;
    }
    const auto [begin, end] = entry.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
    const SafeTensor& tensor =
        header.tensors.emplace_back(name, entry.at("dtype"), entry.at("shape"), start + begin);
    if (end < begin || end >> 59 != 0 || end - begin != BytesOf(tensor)) {
      return BadData("%s is damaged: the tensor %s does not have the size of its shape", path, Quote(name));
    }
    most = std::max(most, end);
  }
  TESSERA_RETURN_IF_ERROR(holds(start + most));
  return header;
} catch (const nlohmann::json::exception&) {
  return BadData("%s is damaged, or is not a safetensors file: its header cannot be read", path);
}

}  // namespace tessera::engine
