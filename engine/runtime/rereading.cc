#include "engine/runtime/rereading.h"

#include <sys/stat.h>

#include <algorithm>
#include <cmath>

#include "engine/config/engine_settings.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

bool MayShareADisk(const std::string& a, const std::string& b) {
  struct stat first{};
  struct stat second{};
  if (stat(b.c_str(), &second) != 0) return false;  // It is in an object store.
  return stat(a.c_str(), &first) != 0 || first.st_dev == second.st_dev;
}

}  // namespace

std::optional<Rereading> RereadingOf(const pb::Job& job, const BlockSource& source, double rows) {
  const pb::Training& training = job.training();
  const double epochs = training.has_train_steps() ? static_cast<double>(training.train_steps()) /
                                                         std::ceil(rows / training.train_batch_size())
                                                   : static_cast<double>(training.epochs());
  constexpr double kFewestEpochs = 1.25;  // The rows are only an estimate.
  if (rows <= 0 || epochs < kFewestEpochs) return std::nullopt;

  constexpr uint64_t kLikelyCompression = 8;
  const uint64_t block_bytes = BlockSizesOf(job.input()).block_bytes;
  constexpr uint64_t kSpareBlocks = 1024;  // Each piece of a stream ends in a short one.
  Rereading rereading{rows, kSpareBlocks};
  for (const TextFile& file : source.files().files) {
    rereading.blocks += file.size * (file.compressed ? kLikelyCompression : 1) / block_bytes + 2;
  }
  return rereading;
}

DiskOffer DiskOfferOf(const pb::Job& job, const PlanReport& plan) {
  DiskOffer offer{SpillDirectory(job)};
  double reserved = 0;
  for (const PlannedRank& rank : plan.ranks) reserved += static_cast<double>(rank.spill_bytes);
  if (SavesModel(job) && MayShareADisk(offer.directory, job.job_dir())) {
    // The oldest and the best may each need a full save and as much in increments, and one is being written.
    reserved += (job.training().keep_checkpoints() + 4.0) * static_cast<double>(plan.kept_rows->model_bytes);
  }
  offer.reserved_bytes = static_cast<uint64_t>(std::min(reserved, 1e18));
  return offer;
}

}  // namespace tessera::engine
