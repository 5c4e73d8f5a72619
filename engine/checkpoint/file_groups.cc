#include "engine/checkpoint/file_groups.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "kernels/formulas/host_device.h"
#include "kernels/formulas/keyed_random.h"

namespace tessera::engine {

google::protobuf::RepeatedPtrField<pb::FileFingerprint> Grouped(
    const google::protobuf::RepeatedPtrField<pb::FileFingerprint>& files) {
  google::protobuf::RepeatedPtrField<pb::FileFingerprint> groups;
  const int size = CeilDiv(files.size(), kMostFingerprints);
  for (int first = 0; first < files.size(); first += size) {
    const int end = std::min(first + size, files.size());
    pb::FileFingerprint& group = *groups.Add();
    group = files[first];
    for (int i = first + 1; i < end; ++i) {
      group.set_size(group.size() + files[i].size());
      group.set_hash(KeyedRandom(KeyedRandom(group.hash(), files[i].size()), files[i].hash()));
      if (files[i].has_modified()) group.set_modified(std::max(group.modified(), files[i].modified()));
    }
    if (end > first + 1)
      group.set_path(absl::StrFormat("%s with the %d files after it", group.path(), end - first - 1));
  }
  return groups;
}

}  // namespace tessera::engine
